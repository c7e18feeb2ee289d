//! The tools and their arguments.

use rmcp::model::Tool;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{access::LEVEL_NAMES, entry::NOTE_KINDS};
use crate::{
    arguments::clearable,
    builtin::{Effect, tool},
    loose::Text,
    scope::InProject,
};

pub fn all() -> Vec<Tool> {
    vec![
        tool::<InProject<Recall>>(
            "recall",
            "Search the team's shared facts, rules and tips before you guess or ask. With no arguments, an \
             overview. ✓ means verified by the operator; the rest are other agents' words.",
            Effect::Reads,
        ),
        tool::<GetFact>("get_fact", "Read one fact, with its source.", Effect::Reads),
        tool::<GetNote>("get_note", "Read the whole of a note that recall listed.", Effect::Reads),
        tool::<Profile>("profile", "Read all the facts about one entity.", Effect::Reads),
        tool::<InProject<Remember>>(
            "remember",
            "Save a lasting lesson for the other agents. Not for progress reports, and never for secrets.",
            Effect::Writes,
        ),
        clearable(
            tool::<Update>("update", "Correct a note. Its earlier version is kept.", Effect::Writes),
            &["topics"],
        ),
        tool::<Flag>(
            "flag",
            "Mark a fact or note as wrong or stale, for the operator to review.",
            Effect::Writes,
        ),
        clearable(
            tool::<SetFact>(
                "set_fact",
                "Add or correct a fact (memory admins only). Fields left out stay as they are.",
                Effect::Writes,
            ),
            &["label", "note"],
        ),
        tool::<SetFact>(
            "propose_fact",
            "Propose a new or corrected fact, which the operator may approve.",
            Effect::Writes,
        ),
        tool::<History>("history", "See who changed a fact or note, when and why.", Effect::Reads),
    ]
}

#[derive(Deserialize, JsonSchema)]
pub struct Recall {
    /// A question, words to look for, or a fact's key.
    pub q: Option<Text>,
    /// Only this entity's facts.
    pub entity: Option<Text>,
    /// Without q: list the notes on this topic.
    pub topic: Option<Text>,
    /// Only notes of this kind.
    #[schemars(extend("enum" = NOTE_KINDS))]
    pub kind: Option<Text>,
    /// Default 8, at most 25.
    pub limit: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
pub struct GetFact {
    /// Such as shop.phone. Or give entity and field.
    pub key: Option<Text>,
    pub entity: Option<Text>,
    pub field: Option<Text>,
    /// Why you need it, if it is restricted or secret. Logged.
    pub reason: Option<Text>,
}

#[derive(Deserialize, JsonSchema)]
pub struct GetNote {
    pub id: Text,
    /// Why you need it, if it is restricted or secret. Logged.
    pub reason: Option<Text>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Profile {
    /// The first part of its facts' keys.
    pub entity: Text,
    /// Why you need its restricted and secret values. Logged.
    pub reason: Option<Text>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Remember {
    #[schemars(extend("enum" = NOTE_KINDS))]
    pub kind: Text,
    /// Up to 160 characters.
    pub title: Text,
    /// Up to 4000 characters.
    pub body: Text,
    /// Separated by spaces or commas.
    pub topics: Option<Text>,
    /// The agents that may see it; default all.
    pub applies_to: Option<Text>,
    /// Default internal.
    #[schemars(extend("enum" = LEVEL_NAMES))]
    pub sensitivity: Option<Text>,
    /// Save even if a note has a similar title.
    pub force: Option<bool>,
    /// It holds in every project, not only in this one.
    pub everywhere: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Update {
    pub id: Text,
    pub why: Text,
    pub title: Option<Text>,
    pub body: Option<Text>,
    pub topics: Option<Text>,
    /// true: for every project. false: for yours alone.
    pub everywhere: Option<bool>,
    /// The version that you read; refused if the note has changed since.
    pub version: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Flag {
    pub id_or_key: Text,
    pub problem: Text,
}

#[derive(Deserialize, JsonSchema)]
pub struct SetFact {
    /// entity.field, such as shop.phone.
    pub key: Text,
    pub value: Text,
    /// Where the value comes from.
    pub source: Text,
    pub why: Text,
    pub label: Option<Text>,
    pub note: Option<Text>,
    /// Default internal.
    #[schemars(extend("enum" = LEVEL_NAMES))]
    pub sensitivity: Option<Text>,
}

#[derive(Deserialize, JsonSchema)]
pub struct History {
    pub id_or_key: Text,
    /// Default 20, at most 100.
    pub limit: Option<f64>,
}
