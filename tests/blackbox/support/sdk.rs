//! Other people's servers and clients, as `tests/run` installs them.

use std::{path::PathBuf, process::Stdio};

use rmcp::{
    ClientLifecycleMode, ClientServiceExt,
    model::{CallToolRequestParams, ProtocolVersion},
    transport::{
        StreamableHttpClientTransport, TokioChildProcess,
        streamable_http_client::StreamableHttpClientTransportConfig,
    },
};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use super::{Agent, Board, Ran, in_time, repository, skip, third_party};

pub struct Tools(PathBuf);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sdk {
    TypeScriptOld,
    TypeScript,
    PythonOld,
    Python,
    RustOld,
    Rust,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Over {
    Http,
    Stdio,
}

/// What a client does: it connects, lists the tools and makes these calls in turn. It accepts a form
/// with [`FORM_ANSWER`] and answers a request for a sample with [`SAMPLE`]. Its report has `tools`,
/// `results` and `is_new`, which says whether it spoke 2026-07-28.
pub struct Plan<'a> {
    pub board: &'a Board,
    pub agent: &'a Agent,
    pub over: Over,
    pub calls: &'a [(&'a str, Value)],
}

pub const FORM_ANSWER: &str = "from-the-form";
pub const SAMPLE: &str = "from-the-model";

/// Test data that is not ours to ship, in `shared/` beside the checkout. Without it a test skips, aloud.
pub fn outside_data(test: &str, name: &str) -> Option<PathBuf> {
    let path = repository().join("../shared").join(name);
    if path.exists() { Some(path) } else { skip(test, &format!("it needs {name}, which is kept elsewhere")) }
}

impl Tools {
    pub fn find(test: &str) -> Option<Self> {
        third_party(test).map(Self)
    }

    pub fn node_program(&self, name: &str) -> PathBuf {
        self.0.join("node/node_modules/.bin").join(name)
    }

    pub fn python_program(&self, name: &str) -> PathBuf {
        self.0.join("python/bin").join(name)
    }

    fn interpreter(&self, script: &str) -> PathBuf {
        match script {
            _ if script.ends_with("_old.py") => self.0.join("python-old/bin/python"),
            _ if script.ends_with(".py") => self.python_program("python"),
            _ => self.node_program("node"),
        }
    }

    /// A script of `tests/tools/`.
    pub fn script(&self, script: &str) -> Command {
        let mut command = Command::new(self.interpreter(script));
        command.arg(repository().join("tests/tools").join(script)).kill_on_drop(true);
        command
    }

    /// The same with the argument `http`, and the URL that it prints.
    pub async fn script_over_http(&self, script: &str) -> (Child, String) {
        let mut server = self.script(script).arg("http").stdout(Stdio::piped()).spawn().unwrap();
        let mut printed = BufReader::new(server.stdout.take().unwrap()).lines();
        (server, in_time("the server's address", printed.next_line()).await.unwrap().unwrap())
    }

    /// The same, as a connector.
    pub fn script_server(&self, script: &str) -> Value {
        let path = repository().join("tests/tools").join(script);
        json!({ "command": self.interpreter(script), "args": [path], "env": { "SB_TEST_TOOLS": self.0 } })
    }

    pub fn node_server(&self, name: &str, args: &[&str]) -> Value {
        let program = self.node_program(name);
        json!({ "command": self.node_program("node"), "args": ([&[program.to_str().unwrap()], args].concat()) })
    }

    /// The conformance suite's fixture over stdio, with `keys` added to its definition.
    pub fn python_fixture(&self, mut keys: Value) -> Value {
        keys["command"] = json!(self.python_program("python"));
        keys["args"] = json!(["-c", "from mcp_everything_server.server import mcp; mcp.run()"]);
        keys
    }

    pub async fn follow(&self, sdk: Sdk, plan: Plan<'_>) -> Value {
        let (script, version): (_, &[&str]) = match sdk {
            Sdk::TypeScriptOld => ("sdk/client.mjs", &["old"]),
            Sdk::TypeScript => ("sdk/client.mjs", &["new"]),
            Sdk::PythonOld => ("sdk/client_old.py", &[]),
            Sdk::Python => ("sdk/client.py", &[]),
            Sdk::RustOld | Sdk::Rust => return follow_with_rmcp(sdk, plan).await,
        };
        let Plan { board, agent, over, calls } = plan;
        let calls = calls.iter().map(|(name, arguments)| json!({ "name": name, "arguments": arguments }));
        let plan = json!({
            "url": (over == Over::Http).then(|| format!("{}/mcp", board.url)),
            "key": agent.key,
            "command": env!("CARGO_BIN_EXE_sb"),
            "env": { "SB_HOME": board.path(""), "SB_KEY": agent.key },
            "calls": calls.collect::<Vec<_>>(),
            "form": { "name": FORM_ANSWER, "response": FORM_ANSWER },
            "sample": SAMPLE,
        });
        serde_json::from_str(&Ran::of(self.script(script).args(version).arg(plan.to_string())).await.ok())
            .unwrap()
    }
}

/// It declares no capabilities, so it is asked nothing.
async fn follow_with_rmcp(sdk: Sdk, Plan { board, agent, over, calls }: Plan<'_>) -> Value {
    let lifecycle = match sdk {
        Sdk::Rust => {
            ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::V_2026_07_28] }
        }
        _ => ClientLifecycleMode::Initialize,
    };
    let client = match over {
        Over::Http => {
            let config = StreamableHttpClientTransportConfig::with_uri(format!("{}/mcp", board.url));
            let transport = StreamableHttpClientTransport::from_config(config.auth_header(&agent.key));
            ().serve_with_lifecycle(transport, lifecycle).await.unwrap()
        }
        Over::Stdio => {
            let mut command = board.command("sb");
            command.arg("stdio").env("SB_KEY", &agent.key);
            ().serve_with_lifecycle(TokioChildProcess::new(command).unwrap(), lifecycle).await.unwrap()
        }
    };
    let tools: Vec<_> = client.list_all_tools().await.unwrap().into_iter().map(|tool| tool.name).collect();
    let mut results = Vec::new();
    for (name, arguments) in calls {
        let call = CallToolRequestParams::new((*name).to_owned());
        results.push(
            client.call_tool(call.with_arguments(arguments.as_object().cloned().unwrap())).await.unwrap(),
        );
    }
    let is_new = client.peer_info().unwrap().protocol_version == ProtocolVersion::V_2026_07_28;
    client.cancel().await.unwrap();
    json!({ "tools": tools, "results": results, "is_new": is_new })
}
