//! `sb doctor`. The core runs the checks, since its `PATH`, files and user are the ones that count.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use switchboard_clients::{files::Folders, moving::health, progress::spinner};
use switchboard_process::output::Output;
use switchboard_proto::{
    admin::{AdminApi, explain_error},
    v1::{Check, Empty, Finding, Verdict},
};

use crate::table;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

pub async fn run(output: Output) -> Result<()> {
    let checks = checks().await;

    let count = |level| {
        checks.iter().flat_map(|check| &check.findings).filter(|finding| finding.level() == level).count()
    };
    let (problems, warnings) = (count(Verdict::Problem), count(Verdict::Warning));
    let report = json!({ "ok": problems == 0, "problems": problems, "warnings": warnings, "checks": checks });
    output.report(&report, |_| {
        checks.iter().for_each(show);
        if problems == 0 {
            say!("");
            say!("No problems, {warnings} warning(s).");
        }
    })?;
    ensure!(problems == 0, "{problems} problem(s), {warnings} warning(s).");
    Ok(())
}

pub async fn checks() -> Vec<Check> {
    let _working = spinner("Checking, and waiting for connectors that are starting");
    let answer = tokio::time::timeout(ANSWER_TIMEOUT, examine()).await.context("the core does not answer");
    answer.flatten().unwrap_or_else(|error| vec![without_a_core(&error)])
}

async fn examine() -> Result<Vec<Check>> {
    let core = AdminApi::any().await?;
    let mut checks = core.doctor().examine(Empty {}).await?.into_inner().checks;
    checks.push(clients(&core).await);
    checks.extend(crate::lanes::check());
    Ok(checks)
}

async fn clients(core: &AdminApi) -> Check {
    let (result, summary, findings) = match async { health::examine(core, &Folders::locate()?).await }.await {
        Err(error) => (Verdict::Skipped, format!("{error:#}"), Vec::new()),
        Ok((clients, findings)) => {
            let worst = findings.iter().map(Finding::level).max();
            let names: Vec<_> = clients.iter().map(|client| client.name()).collect();
            let summary = if names.is_empty() { "none has been added".into() } else { names.join(", ") };
            (worst.unwrap_or(Verdict::Ok), summary, findings)
        }
    };
    Check { name: "clients".into(), result: result.into(), summary, findings }
}

fn without_a_core(error: &anyhow::Error) -> Check {
    let fix = "Correct that, or restart Switchboard, then run `sb doctor` again for the other checks. \
               `sb restore` replaces a damaged database.";
    let level = Verdict::Problem.into();
    let findings = vec![Finding { level, text: explain_error(error), fix: fix.into() }];
    Check { name: "core".into(), result: level, summary: String::new(), findings }
}

pub fn show(check @ Check { name, summary, findings, .. }: &Check) {
    let row = |mark: char, name: &str, text: &str| table::marked_row(mark, name, 11, text);
    match check.result() {
        Verdict::Ok => row('✓', name, summary),
        Verdict::Skipped => row('-', name, &format!("not checked: {summary}")),
        _ => {}
    }
    for finding @ Finding { text, fix, .. } in findings {
        row(if finding.level() == Verdict::Problem { '✗' } else { '!' }, name, text);
        row(' ', "", &format!("→ {fix}"));
    }
}
