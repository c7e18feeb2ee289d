//! The command lines that run Claude Code, Codex and Gemini CLI unattended. Each may edit, test and
//! commit in its folder, and has no MCP server but Switchboard. The user's own rules stay in force.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use switchboard_process::{home, text::clip};
use tokio::process::Command;

use crate::{state::write_atomically, worker::own_program};

/// The beginnings of the shell commands that are permitted. Codex has a sandbox instead.
#[rustfmt::skip]
const ALLOWED: &[&str] = &[
    "git add", "git checkout --ours", "git checkout --theirs", "git commit", "git merge", "git mv", "git restore", "git rm",
    "make build", "make check", "make lint", "make test", "just check", "just test",
    "cargo build", "cargo check", "cargo clippy", "cargo fmt", "cargo nextest", "cargo test",
    "go build", "go test", "go vet",
    "npm ci", "npm run build", "npm run lint", "npm run test", "npm test", "node --test",
    "pnpm install --frozen-lockfile", "pnpm test", "yarn test", "bun test", "deno test",
    "pytest", "python -m pytest", "python3 -m pytest", "python -m unittest", "python3 -m unittest", "uv run pytest", "tox",
    "./gradlew test", "mvn test", "dotnet test", "bundle exec rspec",
];
/// Claude Code permits these by itself.
const READING: &[&str] =
    &["git diff", "git log", "git show", "git status", "cat", "grep", "head", "ls", "pwd", "tail", "wc"];
/// Refused even if the user's own rules permit them: they reach beyond the worktree.
const REFUSED: &[&str] = &["git push", "git -C", "git stash", "git switch", "git worktree", "sb"];
const LISTING_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Client {
    Claude,
    Codex,
    Gemini,
}

/// What a command line depends on.
pub struct Run<'a> {
    pub folder: &'a Path,
    /// The user's checkout, if the folder is a worktree of it.
    pub repository: Option<&'a Path>,
    /// What a commit there writes to.
    pub git_dirs: &'a [PathBuf],
    /// `None` if the run gets no key.
    pub key_file: Option<&'a Path>,
    pub policy_file: &'a Path,
    pub budget_usd: Option<f64>,
    pub args: &'a [String],
    pub allow: &'a [String],
}

impl Client {
    pub const ALL: [Self; 3] = [Self::Claude, Self::Codex, Self::Gemini];

    /// Also its program.
    pub fn lane(self) -> &'static str {
        ["claude", "codex", "gemini"][self as usize]
    }

    pub fn of_lane(lane: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|client| client.lane() == lane)
    }

    /// It reads the prompt from standard input.
    pub async fn command(self, run: &Run<'_>) -> Result<Vec<String>> {
        let program = self.lane();
        which::which(program).with_context(|| format!("{program} is not on the runner's PATH"))?;
        let own = match self {
            Self::Claude => claude(run)?,
            Self::Codex => codex(run).await?,
            Self::Gemini => gemini(run)?,
        };
        let last = (self == Self::Codex).then(|| "-".to_owned());
        Ok([program.to_owned()].into_iter().chain(own).chain(run.args.iter().cloned()).chain(last).collect())
    }
}

fn words(words: &[&str]) -> Vec<String> {
    words.iter().map(|word| word.to_string()).collect()
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

impl Run<'_> {
    fn allowed(&self) -> impl Iterator<Item = &str> {
        ALLOWED.iter().copied().chain(self.allow.iter().map(String::as_str))
    }

    fn server(&self) -> Result<Option<Value>> {
        let Some(key_file) = self.key_file else { return Ok(None) };
        let place = |name: &str| Some((name.to_owned(), json!(text(&home::path_variable(name)?))));
        let env: Map<_, _> = ["SB_HOME", "SB_RUN_DIR"].into_iter().filter_map(place).collect();
        let args = ["stdio", "--no-start", "--key-file", &text(key_file)];
        Ok(Some(json!({ "command": text(&own_program()?), "args": args, "env": env })))
    }
}

fn claude(run: &Run) -> Result<Vec<String>> {
    let rule = |command: &str| format!("Bash({command} *)");
    let allow: Vec<_> = run.allowed().map(rule).chain(["mcp__switchboard".into()]).collect();
    let checkout = run.repository.map(|repository| format!("Edit(/{}/**)", text(repository)));
    let deny: Vec<_> = REFUSED.iter().copied().map(rule).chain(checkout).collect();
    let servers: Map<_, _> =
        run.server()?.map(|server| ("switchboard".to_owned(), server)).into_iter().collect();
    let mut args =
        words(&["-p", "--permission-mode", "acceptEdits", "--output-format", "stream-json", "--verbose"]);
    args.extend([
        "--settings".into(),
        json!({ "permissions": { "allow": allow, "deny": deny } }).to_string(),
    ]);
    args.extend([
        "--mcp-config".into(),
        json!({ "mcpServers": servers }).to_string(),
        "--strict-mcp-config".into(),
    ]);
    args.extend(run.budget_usd.into_iter().flat_map(|left| ["--max-budget-usd".into(), left.to_string()]));
    Ok(args)
}

/// Codex merges tables key by key, so ours has a name of its own and the user's are switched off.
async fn codex(run: &Run<'_>) -> Result<Vec<String>> {
    let off = codex_servers(run.folder).await?.into_iter().map(|name| (name, json!({ "enabled": false })));
    let ours = run.server()?.map(|mut server| {
        server["default_tools_approval_mode"] = "approve".into();
        ("switchboard_lane".to_owned(), server)
    });
    let servers =
        Value::Object(off.chain(ours).collect()).serialize(toml_edit::ser::ValueSerializer::new())?;
    let mut args = words(&["exec", "--json", "--skip-git-repo-check", "--sandbox", "workspace-write"]);
    args.extend([
        "-c".into(),
        r#"approval_policy="never""#.into(),
        "-c".into(),
        format!("mcp_servers={servers}"),
    ]);
    args.extend(run.git_dirs.iter().flat_map(|dir| ["--add-dir".into(), text(dir)]));
    Ok(args)
}

async fn codex_servers(folder: &Path) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    struct Server {
        name: String,
    }
    let mut command = Command::new("codex");
    command.args(["mcp", "list", "--json"]).current_dir(folder).stdin(Stdio::null()).kill_on_drop(true);
    let listed =
        tokio::time::timeout(LISTING_TIMEOUT, command.output()).await.context("`codex mcp list` hangs")??;
    ensure!(
        listed.status.success(),
        "`codex mcp list` failed: {}",
        clip(String::from_utf8_lossy(&listed.stderr).trim(), 500)
    );
    let servers: Vec<Server> =
        serde_json::from_slice(&listed.stdout).context("cannot read `codex mcp list`")?;
    Ok(servers.into_iter().map(|server| server.name).collect())
}

/// No flag gives it a server, so the user's entry runs, and takes the run's key from the environment.
fn gemini(run: &Run) -> Result<Vec<String>> {
    let allowed: Vec<&str> = run.allowed().chain(READING.iter().copied()).collect();
    // The higher priority wins, so the user's own rules beat what is allowed here.
    let rules = json!({ "rule": [
        { "toolName": "run_shell_command", "commandPrefix": allowed, "decision": "allow", "priority": 0 },
        { "toolName": "run_shell_command", "commandPrefix": REFUSED, "decision": "deny", "priority": 999 },
        { "toolName": "run_shell_command", "commandRegex": "git .*--output", "decision": "deny", "priority": 999 },
        { "mcpName": "switchboard", "toolName": "*", "decision": "allow", "priority": 0 },
    ]});
    write_atomically(run.policy_file, toml_edit::ser::to_string_pretty(&rules)?.as_bytes())?;
    let mut args = words(&["--approval-mode", "auto_edit", "--skip-trust", "--output-format", "stream-json"]);
    args.extend(words(&["--allowed-mcp-server-names", "switchboard", "--policy", &text(run.policy_file)]));
    // The flag replaces the user's policies, unless it names them too.
    let user = home::path_variable("GEMINI_CLI_HOME").or_else(|| home::path_variable("HOME"));
    let policies = user.map(|user| user.join(".gemini/policies")).filter(|folder| folder.is_dir());
    args.extend(policies.into_iter().flat_map(|folder| ["--policy".into(), text(&folder)]));
    Ok(args)
}
