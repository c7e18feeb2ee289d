// Generated from proto/ by tests/blackbox/console/types.rs, with UPDATE_SNAPSHOTS=1.

export type AgentColumnState = "active" | "revoked" | "expired" | "broken";

export type ArpCardKind = "notify" | "pair" | "request" | "tool_access" | "renewal";

export type AuditedCallOutcome = "ok" | "failed" | "denied" | "waiting";

export type HeldCallState = "pending" | "approved" | "released" | "denied" | "withdrawn" | "expired";

export type OauthRequestStatus = "pending" | "approved" | "denied" | "expired";

export type SessionInfoState = "open" | "working" | "idle";

export type TaskStatus = "triage" | "todo" | "ready" | "running" | "review" | "blocked" | "scheduled" | "done" | "archived" | "cancelled";

export type TaskWorktreeState = "open" | "merged" | "kept";

export type ToolChangeKind = "new" | "changed";

export type ToolRowAccess = "none" | "deny" | "loan" | "ask" | "rule" | "allow" | "standing";

export type ToolRowPresence = "listed" | "held" | "unseen";

export interface AccessGrid {
  agents: AgentColumn[];
  connectors: ConnectorRows[];
  total: number;
}

export interface AgentColumn {
  name: string;
  state: AgentColumnState;
  problem: string | null;
  guard: boolean;
}

export interface ArpCard {
  id: number;
  kind: ArpCardKind;
  ref_id: string;
  summary: string;
  detail_json: string | null;
  created_at: string;
}

export interface AuditedCall {
  ts: string;
  id: number | null;
  agent: string;
  server: string;
  tool: string;
  via: string;
  ms: number | null;
  bytes: number | null;
  outcome: AuditedCallOutcome;
  project: string | null;
  error: string | null;
  key: string;
}

export interface CallGroup {
  agent: string;
  connector: string;
  tool: string;
  totals: CallTotals;
}

export interface CallTimeline {
  steps: CallTotals[];
  start: string;
  step_seconds: number;
  totals: CallTotals;
  calls: AuditedCall[];
  total_calls: number;
  partial: boolean;
  groups: CallGroup[];
  total_groups: number;
  agents: string[];
  connectors: string[];
  counted_since: string | null;
}

export interface CallTotals {
  calls: number;
  errors: number;
  denied: number;
  p50_ms: number;
  p95_ms: number;
  max_ms: number;
  bytes: number;
  sent_bytes: number;
  waiting: number;
}

export interface CaptureState {
  until: string;
  agent: string;
  connector: string;
}

export interface CapturedCall {
  id: string;
  at: string;
  expires: string;
  agent: string;
  project: string | null;
  connector: string;
  tool: string;
  ok: boolean;
  arguments: string;
  result: string;
  is_cut: boolean;
  error: string | null;
  folder: string;
  can_replay: boolean;
  is_read_only: boolean;
}

export interface CapturedCalls {
  state: CaptureState | null;
  calls: CapturedCall[];
  total: number;
  dropped: number;
}

export interface Condition {
  argument: string;
  values: string[];
}

export interface ConnectorFailure {
  at: string;
  reason: string;
}

export interface ConnectorRows {
  name: string;
  builtin: boolean;
  tools: ToolRow[];
  total: number;
  usable: number[];
  has_all: boolean[];
}

export interface ConnectorStatus {
  name: string;
  up: boolean;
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
  processes: ProcessStatus[];
  builtin: boolean;
  failures: string[];
  sign_in: SignInAdvice | null;
  withheld: string[];
  last_failure: ConnectorFailure | null;
}

export interface EdgeStatus {
  pid: number;
  urls: string[];
  caged: boolean;
  cage: string;
}

export interface EntryReport {
  fact: MemoryFact | null;
  note: MemoryNote | null;
  changes: MemoryChange[];
  is_covered: boolean;
}

export interface FactProposal {
  id: string;
  agent: string;
  key: string;
  value: string;
  label: string | null;
  note: string | null;
  source: string;
  why: string;
  sensitivity: string;
  current_value: string | null;
}

export interface HeldCall {
  id: string;
  agent: string;
  connector: string;
  tool: string;
  arguments_json: string;
  since: string;
  expires: string;
  workspace: string | null;
  state: HeldCallState;
  is_late: boolean;
  session: string | null;
  mark: Mark | null;
  destinations: Condition[];
  standing: StandingApproval | null;
  left_out: string | null;
  is_awaited: boolean;
}

export interface JoinProposal {
  id: string;
  machine: string;
  address: string | null;
  expires: string;
  agents: JoinProposalAgent[];
}

export interface JoinProposalAgent {
  name: string;
  copy_of: string | null;
  grants: string[];
  settings: string[];
}

export interface LogText {
  lines: string[];
  cursor: string;
  earlier: number;
}

export interface MailMessage {
  seq: number;
  id: string;
  namespace: string;
  from: string;
  to: string;
  type: string;
  created: string;
  message: string;
  thread: string;
  reply_to: string | null;
  unread_by: string[];
  project: string;
  from_session: string;
  to_session: string;
  from_project: string;
}

export interface MailPage {
  letters: MailPageLetter[];
  total: number;
}

export interface MailPageLetter {
  message: MailMessage;
  thread_size: number;
  is_for_operator: boolean;
}

export interface Mark {
  reads: UntrustedRead[];
  has_more: boolean;
}

export interface MarkList {
  readers: Marked[];
  items: Marked[];
  total_items: number;
}

export interface Marked {
  name: string;
  mark: Mark;
  is_guarded: boolean;
}

export interface MemoryChange {
  ts: string;
  action: string;
  by: string;
  why: string;
  snapshot: string | null;
}

export interface MemoryFact {
  key: string;
  entity: string;
  label: string | null;
  value: string;
  sensitivity: string;
  note: string | null;
  source: string | null;
  verified: number;
  flag: string | null;
  flagged_by: string | null;
  updated_by: string;
  updated_at: string;
  version: number;
}

export interface MemoryMatches {
  entries: EntryReport[];
  total: number;
}

export interface MemoryNote {
  id: string;
  kind: string;
  title: string;
  norm_title: string;
  body: string;
  topics: string;
  applies_to: string;
  sensitivity: string;
  status: string;
  verified: number;
  flag: string | null;
  flagged_by: string | null;
  created_by: string;
  created_at: string;
  updated_by: string;
  updated_at: string;
  version: number;
  project: string | null;
}

export interface Names {
  operator: string;
  agents: string[];
  connectors: string[];
  projects: string[];
  mail_readers: string[];
  unread_mail: number;
  urls: string[];
}

export interface OauthRequest {
  id: string;
  status: OauthRequestStatus;
  agent: string;
  client_id: string;
  client_name: string;
  publisher: string | null;
  redirect_host: string;
  redirect_is_local: boolean;
  connectors: string[];
  address: string | null;
  requested: string;
  expires: string;
}

export interface OauthSignIn {
  agent: string;
  client_id: string;
  client_name: string;
  count: number;
  since: string;
  last_refresh: string;
}

export interface ProcessStatus {
  pid: number;
  agent: string | null;
  session: string | null;
  workspace: string | null;
}

export interface RuleProposal {
  id: string;
  agent: string;
  proposed: RuleProposalText;
  rule: string | null;
  version: number;
  current: RuleProposalText | null;
  applies_to: string;
  sensitivity: string;
  why: string;
  mark: Mark | null;
}

export interface RuleProposalText {
  title: string;
  body: string;
  topics: string;
  project: string;
  flag: string | null;
}

export interface RunPage {
  runs: RunPageRow[];
  total: number;
  cost_usd: number;
}

export interface RunPageRow {
  task: string;
  title: string;
  run: TaskRun;
}

export interface SessionInfo {
  name: string;
  agent: string;
  project: string | null;
  workspace: string;
  since: string;
  last_active: string;
  allowed: boolean;
  state: SessionInfoState;
  branch: string | null;
  tasks: SessionInfoHeldTask[];
  can_be_woken: boolean;
}

export interface SessionInfoHeldTask {
  id: string;
  title: string;
}

export interface SessionList {
  sessions: SessionInfo[];
}

export interface SignInAdvice {
  cause: string;
  remedy: string;
}

export interface StandingApproval {
  id: string;
  agent: string;
  connector: string;
  tool: string;
  workspace: string | null;
  when: Condition[];
  since: string;
  until: string | null;
  lifts_guard: boolean;
}

export interface StandingPage {
  approvals: StandingApproval[];
  total: number;
}

export interface StatusResponse {
  version: string;
  pid: number;
  home: string;
  urls: string[];
  connectors: ConnectorStatus[];
  agents: number;
  changed_files: string[];
  problems: string[];
  edges: EdgeStatus[];
  disabled: string[];
}

export interface Task {
  id: string;
  board: string;
  title: string;
  status: TaskStatus;
  assignee: string | null;
  priority: number | null;
  created_by: string | null;
  created_at: string | null;
  claimed_by: string | null;
  claim_expires: string | null;
  branch: string | null;
  body: string | null;
  result: string | null;
  block_reason: string | null;
  parked_reason: string | null;
  parents: string[];
  summary: string | null;
  reviewer: string | null;
  submitted_by: string | null;
  repeat: string | null;
  question: TaskQuestion;
  sent_back: TaskSentBack;
  worktree: TaskWorktree;
  version: number | null;
}

export interface TaskQuestion {
  text: string;
  asked_by: string;
  answer: string | null;
  answered_by: string | null;
}

export interface TaskSentBack {
  comment: string;
  by: string;
}

export interface TaskBoard {
  boards: TaskBoardBoard[];
  lanes: string[];
  columns: TaskBoardColumn[];
  is_partial: boolean;
}

export interface TaskBoardBoard {
  slug: string;
  project: string | null;
}

export interface TaskBoardColumn {
  tasks: Task[];
  total: number;
}

export interface TaskReport {
  task: Task;
  comments: TaskReportComment[];
  recent_events: TaskReportEvent[];
  runs: TaskRun[];
  diff: string | null;
  pages: number | null;
}

export interface TaskReportComment {
  author: string | null;
  body: string;
  at: string | null;
}

export interface TaskReportEvent {
  kind: string;
  at: string | null;
  agent: string | null;
}

export interface TaskRun {
  id: string;
  lane: string;
  started: string;
  ended: string | null;
  outcome: string | null;
  log: string;
  cost_usd: number | null;
  input_tokens: number | null;
  output_tokens: number | null;
  refused: string[];
}

export interface TaskWorktree {
  repository: string;
  path: string;
  branch: string;
  base: string | null;
  start: string;
  state: TaskWorktreeState;
  changes: string | null;
}

export interface ToolChange {
  id: string;
  connector: string;
  tool: string;
  kind: ToolChangeKind;
  held: boolean;
  diff: string;
  agents: string[];
}

export interface ToolRow {
  name: string;
  description: string;
  access: ToolRowAccess[];
  presence: ToolRowPresence;
}

export interface UntrustedRead {
  connector: string;
  tool: string;
  at: string;
  reader: string;
  via: string | null;
  arguments: string;
}
