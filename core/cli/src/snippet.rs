//! `sb snippet`.

use anyhow::{Context, Result, ensure};
use serde_json::{Map, json};
use switchboard_process::{
    home::{self, DEFAULT_LISTEN},
    output,
};
use switchboard_proto::{admin::AdminApi, v1::Empty};

#[derive(clap::Args)]
pub struct Args {
    agent: String,
    /// Only these; by default, every connector that the agent is granted
    connectors: Vec<String>,
    /// One entry for all of them, at /mcp
    #[arg(long, conflicts_with = "connectors")]
    combined: bool,
}

/// Where clients on this machine reach the edge.
pub async fn local_url(core: &AdminApi) -> Result<String> {
    let mut variables = core.admin().settings(Empty {}).await?.into_inner().variables;
    let listening = core.status().await?.urls.into_iter().next();
    let configured = variables
        .remove("SB_LISTEN")
        .and_then(|list| Some(format!("http://{}", list.split(',').next()?.trim())));
    let url = home::variable("SB_URL").or(variables.remove("SB_URL")).or(listening).or(configured);
    let url = url.unwrap_or_else(|| format!("http://{DEFAULT_LISTEN}"));
    Ok(url.trim_end_matches('/').replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:"))
}

pub async fn run(args: Args) -> Result<()> {
    let core = AdminApi::any().await?;
    let agent = core.agents().await?.into_iter().find(|agent| agent.name == args.agent);
    let agent = agent.with_context(|| format!("unknown agent {}. See `sb agent list`.", args.agent))?;
    let known = core.status().await?.connectors;
    for name in &args.connectors {
        ensure!(
            known.iter().any(|connector| connector.name == *name),
            "unknown connector {name}. See `sb connect list`."
        );
        if !agent.connectors.contains(name) {
            let agent = &agent.name;
            output::warn(&format!(
                "{agent} is not granted {name}. Run `sb agent grant {agent} --grant {name}`."
            ));
        }
    }
    let url = local_url(&core).await?;
    let entry = |path: &str| json!({ "type": "http", "url": format!("{url}{path}"), "headers": { "Authorization": "Bearer <token>" } });
    let names = if args.connectors.is_empty() { agent.connectors } else { args.connectors };
    let servers: Map<_, _> = match args.combined {
        true => Map::from_iter([("switchboard".to_owned(), entry("/mcp"))]),
        false => names.into_iter().map(|name| (name.clone(), entry(&format!("/mcp/{name}")))).collect(),
    };
    output::write_json(&format!("{:#}", json!({ "mcpServers": servers })));
    Ok(())
}
