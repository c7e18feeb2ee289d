// The JSON of views.rs, as far as the page reads it.

export interface Views {
  inbox: Inbox;
  names: { operator: string; agents: string[]; connectors: string[] };
  status: Status;
  access: { agents: Agent[]; connectors: ConnectorRows[]; sign_ins: SignIn[] };
  calls: Timeline;
  board: Board;
  task: TaskReport;
  mail: { messages: Message[]; next_cursor: number };
  memory: { facts: Fact[]; notes: Note[]; total_facts: number; total_notes: number; is_all_searched: boolean };
  entry: { fact: Fact | null; note: Note | null; changes: MemoryChange[]; is_covered: boolean };
}

export interface Excerpt {
  text: string;
  is_cut: boolean;
}

export interface Inbox {
  calls: HeldCall[];
  changes: ToolChange[];
  sign_ins: SignInRequest[];
  cards: Card[];
  requests: { request_id: string; body: string }[];
  unread_mail: number;
}

export interface HeldCall {
  id: string;
  agent: string;
  connector: string;
  tool: string;
  arguments: Excerpt;
  workspace: string | null;
  since: string;
  expires: string;
}

export interface ToolChange {
  id: string;
  connector: string;
  tool: string;
  kind: string;
  held: boolean;
  diff: Excerpt;
  agents: string[];
}

export interface SignInRequest {
  id: string;
  agent: string;
  client_name: string;
  publisher: string | null;
  redirect_host: string;
  redirect_is_local: boolean;
  connectors: string[];
  address: string | null;
  requested: string;
  expires: string;
}

export interface Card {
  id: number;
  kind: string;
  ref_id: string;
  summary: string;
  created_at: string;
}

export interface Status {
  version: string;
  urls: string[];
  agents: number;
  connectors: Connector[];
  changed_files: string[];
  problems: string[];
}

export interface Connector {
  name: string;
  state: string;
  pid: number | null;
  restarts: number;
  inflight: number;
  since: string | null;
  tools: number;
  memory_bytes: number;
  error: string | null;
  stderr: string[];
  warnings: string[];
  builtin: boolean;
}

export interface Agent {
  name: string;
  state: string;
  problem: string | null;
}

export type Access = "allow" | "rule" | "ask" | "loan" | "deny" | "none";

export interface ConnectorRows {
  name: string;
  builtin: boolean;
  tools: ToolRow[];
}

export interface ToolRow {
  name: string;
  description: string;
  access: Access[];
}

export interface SignIn {
  agent: string;
  client_id: string;
  client_name: string;
  last_refresh: string;
}

export interface Totals {
  calls: number;
  errors: number;
  denied: number;
  p50_ms: number;
  p95_ms: number;
}

export interface Timeline {
  steps: Totals[];
  start: number;
  step_seconds: number;
  totals: Totals;
  latest: string[];
  latest_failed: string[];
  partial: boolean;
}

export interface AuditLine {
  ts: string;
  agent: string;
  server: string;
  tool: string;
  via?: string;
  ms?: number;
  bytes?: number;
  ok?: boolean;
  denied?: boolean;
  error?: string;
}

export interface Board {
  boards: { slug: string; name?: string }[];
  lanes: string[];
  statuses: Record<string, { tasks: Task[]; total?: number }>;
}

export interface Task {
  id: string;
  board: string;
  title: string;
  status: string;
  assignee: string | null;
  priority?: number;
  created_by?: string | null;
  created_at?: string | null;
  claimed_by?: string | null;
  claim_expires?: string | null;
  branch?: string;
  body?: string | null;
  result?: string | null;
  block_reason?: string;
  parked_reason?: string;
  parents?: string[];
}

export interface TaskReport {
  task: Task;
  comments: { author: string; body: string; at: string }[];
  recent_events: { kind: string; at: string; agent?: string }[];
}

export interface Message {
  seq: number;
  id: string;
  namespace: string;
  from: string;
  to: string;
  created: string;
  message: string;
  reply_to: string | null;
  unread_by: string[];
}

export interface Entry {
  sensitivity: string;
  verified: number;
  flag: string | null;
  flagged_by: string | null;
  updated_by: string;
  updated_at: string;
  version: number;
}

export interface Fact extends Entry {
  key: string;
  label: string | null;
  value: string;
  note: string | null;
  source: string | null;
}

export interface Note extends Entry {
  id: string;
  kind: string;
  title: string;
  body: string;
  topics: string;
  applies_to: string;
  status: string;
}

export interface MemoryChange {
  ts: string;
  action: string;
  by: string;
  why: string;
  snapshot: string | null;
}
