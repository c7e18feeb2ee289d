//! Totals of the audit's lines since the core started.

use std::collections::BTreeMap;

use crate::line::Line;

#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub ok: u64,
    pub errors: u64,
    pub denied: u64,
    pub milliseconds: u64,
    pub bytes: u64,
}

/// By agent, then by connector. What reached no connector is under `-`, since its names are the caller's.
#[derive(Clone, Default)]
pub struct Counts(BTreeMap<String, BTreeMap<String, Totals>>);

impl Counts {
    pub(super) fn add(&mut self, line: &Line, was_sent: bool) {
        let connector = if was_sent { line.server } else { "-" };
        let totals = match self.0.get_mut(line.agent).and_then(|own| own.get_mut(connector)) {
            Some(totals) => totals,
            None => self.0.entry(line.agent.to_owned()).or_default().entry(connector.to_owned()).or_default(),
        };
        match (line.ok, line.denied) {
            (true, _) => totals.ok += 1,
            (_, true) => totals.denied += 1,
            _ => totals.errors += 1,
        }
        totals.milliseconds += line.ms.unwrap_or_default();
        totals.bytes += line.bytes.unwrap_or_default() as u64;
    }

    /// Each agent and connector, with their totals.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str, &Totals)> {
        self.0.iter().flat_map(|(agent, own)| {
            own.iter().map(|(connector, totals)| (agent.as_str(), connector.as_str(), totals))
        })
    }
}
