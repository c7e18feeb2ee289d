// The JSON of views.rs: the messages of the admin API, and what it makes of them.
import type * as api from "./messages";

export type * from "./messages";

export interface Views {
  inbox: Inbox;
  names: api.Names;
  status: api.StatusResponse;
  sessions: api.SessionList;
  access: api.AccessGrid & { sign_ins: api.OauthSignIn[] };
  calls: api.CallTimeline;
  board: api.TaskBoard;
  task: api.TaskReport;
  mail: api.ListMailResponse;
  memory: api.MemoryMatches;
  entry: api.EntryReport;
}

export interface Inbox {
  calls: ShownCall[];
  changes: ShownChange[];
  sign_ins: api.OauthRequest[];
  cards: api.ArpCard[];
  requests: api.ArpRequest[];
  /** Those with a question, in review, or with a branch to merge. */
  tasks: api.Task[];
  /** A restricted one has no value. */
  facts: api.FactProposal[];
  /** A restricted one has no text. */
  rules: api.RuleProposal[];
  unread_mail: number;
}

export type Excerpt = { text: string; is_cut: boolean };
export type ShownCall = Omit<api.HeldCall, "arguments_json"> & { arguments: Excerpt };
export type ShownChange = Omit<api.ToolChange, "diff"> & { diff: Excerpt };
export type Entry = api.MemoryFact | api.MemoryNote;
