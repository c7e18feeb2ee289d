//! A stdio MCP server that is never the bottleneck: it finds what it needs in a request without
//! parsing it. `echo` returns its `text`, and `blob` that many `bytes`. Its argument is how many
//! more tools to list.

use std::io::{self, BufRead, BufReader, BufWriter, Write};

/// The scalar after the first `"key":`, as JSON.
fn member<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    let rest = line.split_once(key)?.1.trim_start_matches([':', ' ']);
    let end = match rest.strip_prefix('"') {
        Some(text) => text.find('"')? + 2,
        None => rest.find([',', '}'])?,
    };
    rest.get(..end)
}

fn tools(extra: usize) -> String {
    let names =
        ["echo".to_owned(), "blob".to_owned()].into_iter().chain((0..extra).map(|n| format!("tool_{n}")));
    let schema = r#"{"type":"object","properties":{"text":{"type":"string"},"bytes":{"type":"integer"}}}"#;
    let tools: Vec<_> = names
        .map(|name| format!(r#"{{"name":"{name}","description":"Runs {name}.","inputSchema":{schema}}}"#))
        .collect();
    format!(r#""result":{{"tools":[{}]}}"#, tools.join(","))
}

fn main() -> io::Result<()> {
    let tools = tools(std::env::args().nth(1).and_then(|count| count.parse().ok()).unwrap_or(0));
    let mut input = BufReader::with_capacity(1 << 16, io::stdin());
    // Standard output itself would search each write for a line end.
    let pipe = std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned()?;
    let mut output = BufWriter::with_capacity(1 << 16, std::fs::File::from(pipe));
    let (mut line, mut filler) = (String::new(), String::new());
    while input.read_line(&mut line)? > 0 {
        if let (Some(id), Some(method)) = (member(&line, r#""id""#), member(&line, r#""method""#)) {
            write!(output, r#"{{"jsonrpc":"2.0","id":{id},"#)?;
            match method.trim_matches('"') {
                "tools/call" => {
                    let bytes =
                        member(&line, r#""bytes""#).and_then(|bytes| bytes.parse().ok()).unwrap_or(0_usize);
                    filler.push_str(&"x".repeat(bytes.saturating_sub(filler.len())));
                    let text =
                        member(&line, r#""text""#).map_or(&filler[..bytes], |text| text.trim_matches('"'));
                    write!(output, r#""result":{{"content":[{{"type":"text","text":"{text}"}}]}}"#)?;
                }
                "initialize" => write!(
                    output,
                    r#""result":{{"protocolVersion":"2025-06-18","capabilities":{{"tools":{{}}}},"serverInfo":{{"name":"echo","version":"1"}}}}"#
                )?,
                "tools/list" => output.write_all(tools.as_bytes())?,
                "ping" => write!(output, r#""result":{{}}"#)?,
                _ => write!(output, r#""error":{{"code":-32601,"message":"Method not found"}}"#)?,
            }
            output.write_all(b"}\n")?;
        }
        line.clear();
        if input.buffer().is_empty() {
            output.flush()?;
        }
    }
    Ok(())
}
