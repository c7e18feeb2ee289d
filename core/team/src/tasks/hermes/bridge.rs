//! One process for each request to Hermes: JSON in, JSON out.

use std::{path::PathBuf, process::Stdio, time::Duration};

use serde::Deserialize;
use serde_json::{Value, json};
use switchboard_model::{Error, ErrorCode};
use switchboard_process::text::clip;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::Command,
    sync::Semaphore,
};

use crate::{Context, StartError};

const SCRIPT: &str = include_str!("bridge.py");
pub const TIME_LIMIT: Duration = Duration::from_secs(45);
const MAX_PROCESSES: usize = 4;
const MAX_OUTPUT_BYTES: u64 = 16 << 20;

pub struct Bridge {
    context: Context,
    dir: PathBuf,
    program: PathBuf,
    arguments: Vec<String>,
    slots: Semaphore,
}

#[derive(Deserialize)]
struct Answer {
    ok: bool,
    #[serde(default)]
    data: Value,
    #[serde(default)]
    error: String,
    #[serde(default)]
    code: String,
}

impl Bridge {
    pub fn new(context: Context) -> Result<Self, StartError> {
        let home = PathBuf::from(context.setting("HOME").unwrap_or_default());
        let dir = context.setting("SB_HERMES_DIR").unwrap_or_else(|| "~/.hermes/hermes-agent".into());
        let dir =
            std::path::absolute(dir.strip_prefix("~/").map_or(PathBuf::from(&dir), |rest| home.join(rest)))?;
        let (program, arguments) = match context.setting("SB_KANBAN_CMD") {
            None => (dir.join("venv/bin/python"), vec!["-c".into(), SCRIPT.into()]),
            Some(json) => match serde_json::from_str::<Vec<String>>(&json).as_deref() {
                Ok([program, arguments @ ..]) => (program.into(), arguments.to_vec()),
                _ => {
                    return Err(
                        r#"SB_KANBAN_CMD must be a JSON list, such as ["python3", "/a/bridge.py"]"#.into()
                    );
                }
            },
        };
        Ok(Self { context, dir, program, arguments, slots: Semaphore::new(MAX_PROCESSES) })
    }

    pub async fn ask(&self, op: &str, agent: &str, mut args: Value) -> Result<Value, Error> {
        args.as_object_mut().into_iter().for_each(|args| args.retain(|_, value| !value.is_null()));
        let request = json!({ "op": op, "agent": agent, "args": args }).to_string();
        let answer = tokio::time::timeout(TIME_LIMIT, self.run(request)).await.unwrap_or_else(|_| {
            Err(format!("gave no answer in {TIME_LIMIT:?} and was ended; the call may have run"))
        });
        match answer.map_err(|why| error!(ConnectorLost, "the Hermes bridge {why}"))? {
            Answer { ok: true, data, .. } if data.is_object() => Ok(data),
            Answer { ok: true, .. } => {
                Err(error!(ConnectorLost, "the Hermes bridge's data is not an object"))
            }
            Answer { error, code, .. } => {
                // A bridge of the user's own may give no code.
                let unsaid = if op == "claim" { ErrorCode::Conflict } else { ErrorCode::ConnectorRejected };
                Err(Error::new(ErrorCode::parse(&code).unwrap_or(unsaid), clip(&error, 2000)))
            }
        }
    }

    async fn run(&self, request: String) -> Result<Answer, String> {
        let _slot = self.slots.acquire().await;
        let mut command = Command::new(&self.program);
        command
            .args(&self.arguments)
            .env("PYTHONPATH", &self.dir)
            .env("SB_TASK_LANES", crate::tasks::lanes(&self.context).join(","))
            .envs(
                ["SB_TZ", "HERMES_HOME"]
                    .into_iter()
                    .filter_map(|name| Some((name, self.context.setting(name)?))),
            )
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        // A bridge of the user's own needs no such folder.
        if self.dir.is_dir() {
            command.current_dir(&self.dir);
        }
        let mut child = command.spawn().map_err(|error| {
            format!("cannot run {}: {error}. Check SB_HERMES_DIR or SB_KANBAN_CMD.", self.program.display())
        })?;
        let stdin = child.stdin.take();
        // A bridge that does not read its input says why in its output.
        let send = async { stdin?.write_all(request.as_bytes()).await.ok() };
        let (_, output, errors) = tokio::join!(send, read(child.stdout.take()), read(child.stderr.take()));
        serde_json::from_slice(&output).map_err(|error| {
            let errors = String::from_utf8_lossy(&errors);
            let last = errors.trim().lines().next_back().map_or(error.to_string(), str::to_owned);
            format!("gave no answer that can be read: {}", clip(&last, 500))
        })
    }
}

async fn read(pipe: Option<impl AsyncRead + Unpin>) -> Vec<u8> {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        let _ = pipe.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes).await;
    }
    bytes
}
