//! The page's types, which are generated from the API's descriptors.

use prost_reflect::{DescriptorPool, FieldDescriptor, Kind};

use crate::{released::reached_from, support::assert_generated};

/// The messages that `views.rs` sends to the page.
const SENT: [&str; 22] = [
    "AccessGrid",
    "ArpCard",
    "CallTimeline",
    "CapturedCalls",
    "FactProposal",
    "HeldCall",
    "JoinProposal",
    "LogText",
    "MailPage",
    "MarkList",
    "MemoryMatches",
    "Names",
    "OauthRequest",
    "OauthSignIn",
    "RuleProposal",
    "RunPage",
    "SessionList",
    "StandingPage",
    "StatusResponse",
    "TaskBoard",
    "TaskReport",
    "ToolChange",
];

fn type_name(full_name: &str) -> String {
    full_name.trim_start_matches("switchboard.v1.").replace('.', "")
}

/// A field as `proto/build.rs` has it serialized. The core sets every message that is not `optional`.
fn type_of(field: &FieldDescriptor) -> String {
    let one = match field.kind() {
        Kind::Message(entry) if field.is_map() => {
            return format!("Record<string, {}>", type_of(&entry.map_entry_value_field()));
        }
        Kind::Message(time) if time.full_name() == "google.protobuf.Timestamp" => "string".into(),
        Kind::Message(message) => type_name(message.full_name()),
        Kind::Enum(choices) => type_name(choices.full_name()),
        Kind::String => "string".into(),
        Kind::Bool => "boolean".into(),
        Kind::Bytes => "number[]".into(),
        _ => "number".into(),
    };
    let is_optional = field.field_descriptor_proto().proto3_optional();
    one + if field.is_list() {
        "[]"
    } else if is_optional {
        " | null"
    } else {
        ""
    }
}

#[test]
fn the_pages_types_are_current() {
    let api = DescriptorPool::decode(switchboard_proto::DESCRIPTORS).unwrap();
    let (messages, enums) =
        reached_from(SENT.map(|name| api.get_message_by_name(&format!("switchboard.v1.{name}")).unwrap()));
    let mut types =
        "// Generated from proto/ by tests/blackbox/console/types.rs, with UPDATE_SNAPSHOTS=1.\n".to_owned();
    for choices in enums {
        let names: Vec<_> =
            choices.values().map(|value| format!("{:?}", value.name().to_lowercase())).collect();
        types += &format!("\nexport type {} = {};\n", type_name(choices.full_name()), names.join(" | "));
    }
    for message in messages
        .iter()
        .filter(|message| !message.is_map_entry() && message.package_name() == "switchboard.v1")
    {
        let fields: String =
            message.fields().map(|field| format!("  {}: {};\n", field.name(), type_of(&field))).collect();
        types += &format!("\nexport interface {} {{\n{fields}}}\n", type_name(message.full_name()));
    }
    assert_generated("core/console/page/messages.d.ts", &types);
}
