//! Calls of the team's tools, and callers that hang up.

use serde_json::Value;
use tokio::{io::AsyncWriteExt, net::TcpStream};

use super::{Agent, Board, Bridge, call_message, text_of};

impl Agent {
    /// The text of a call that must succeed.
    pub async fn done(&self, tool: &str, arguments: Value) -> String {
        let result = self.call(tool, arguments).await;
        assert!(result["isError"].is_null(), "{tool}: {result}");
        text_of(&result).to_owned()
    }

    pub async fn done_json(&self, tool: &str, arguments: Value) -> Value {
        self.done(tool, arguments).await.parse().unwrap()
    }

    /// As [`Self::done`], through `sb stdio`, so that it does not count as from outside the machine.
    pub async fn done_locally(&self, board: &Board, tool: &str, arguments: Value) -> String {
        let result =
            Bridge::start(board, &self.key, &[]).ask(call_message(1, tool, arguments)).await["result"].take();
        assert!(result["isError"].is_null(), "{tool}: {result}");
        text_of(&result).to_owned()
    }

    /// The text of a call that must be refused.
    pub async fn refusal(&self, tool: &str, arguments: Value) -> String {
        let result = self.call(tool, arguments).await;
        assert_eq!(result["isError"], true, "{tool}: {result}");
        text_of(&result).to_owned()
    }

    /// Sends a call on a connection of its own, by REST or MCP, and reads nothing.
    pub async fn send_unread(
        &self,
        board: &Board,
        by_rest: bool,
        tool: &str,
        arguments: Value,
    ) -> std::io::Result<TcpStream> {
        let (path, body) = match by_rest {
            true => (format!("/api/call/{}", tool.replacen("__", "/", 1)), arguments.to_string()),
            false => ("/mcp".to_owned(), call_message(1, tool, arguments).to_string()),
        };
        let (address, key) = (board.url.trim_start_matches("http://"), &self.key);
        let request = format!(
            "POST {path} HTTP/1.1\r\nhost: {address}\r\nauthorization: Bearer {key}\r\naccept: */*\r\n\
             content-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        );
        let mut stream = TcpStream::connect(address).await?;
        stream.write_all(request.as_bytes()).await.map(|()| stream)
    }
}
