// The JSON of views.rs and actions.rs: the messages of the admin API, and what they make of them.
import type * as api from "./messages";

export type * from "./messages";

export interface Views {
  frame: Frame;
  inbox: { items: Waiting[]; total: number; errors: string[] };
  status: api.StatusResponse;
  log: api.LogText;
  sessions: api.SessionList & { total: number };
  marks: api.MarkList;
  access: api.AccessGrid;
  standing: api.StandingPage;
  sign_ins: { sign_ins: api.OauthSignIn[]; total: number };
  calls: api.CallTimeline;
  captures: api.CapturedCalls;
  board: api.TaskBoard;
  task: api.TaskReport;
  changes: Changes;
  lanes: { runner: boolean; lanes: Lane[]; skipped: Record<string, string> };
  runs: api.RunPage;
  run_log: { lines: string[]; earlier: number; is_cut: boolean };
  mail: api.MailPage;
  memory: api.MemoryMatches;
  entry: api.EntryReport;
}

export interface Frame {
  names: api.Names;
  /** How many items the inbox has of each kind. */
  waiting: Record<string, number>;
  edits: { files: { name: string; diff: Diff; error: string | null }[]; version: string };
}

/** A restricted fact has no value, and a restricted rule no text. */
export type Waiting = { id: string } & (
  | { kind: "call"; call: api.HeldCall; arguments: Argument[] }
  | { kind: "sign_in"; request: api.OauthRequest }
  | { kind: "join"; join: api.JoinProposal }
  | { kind: "request"; card: api.ArpCard; body: string | null }
  | { kind: "tool_change"; change: api.ToolChange; diff: Diff }
  | { kind: "question" | "review" | "merge"; task: api.Task }
  | { kind: "fact"; fact: api.FactProposal }
  | { kind: "rule"; rule: api.RuleProposal; diff: Diff | null }
);

/** It has a digest while there is a branch to merge. */
export interface Changes {
  diff: Diff | null;
  digest?: string;
  branch?: api.TaskWorktree;
  has_uncommitted?: boolean;
  error?: string;
}

export interface Lane {
  lane: string;
  held_back: string | null;
  is_paused: boolean;
  runs_today: number;
  cost_usd_today: number;
  tokens_today: number;
  running: Running[];
}

export type Running = { task: string; title: string; started: string };
export type Diff = { runs: { sign: "+" | "-" | " "; pieces: [string, boolean][] }[]; is_cut: boolean };
export type Argument = { name: string; text: string; is_string: boolean; is_cut: boolean };
export type ShownCapture = { call: api.CapturedCall; arguments: Argument[] };
export type Entry = api.MemoryFact | api.MemoryNote;
export type Action = { action: string } & Record<string, unknown>;
export type Answer = {
  warning?: string | null;
  text?: string | null;
  is_error?: boolean;
  key?: string;
  call?: api.HeldCall;
};
