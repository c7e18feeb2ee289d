//! Generates the API. Every message can be written as JSON, since `sb --json` prints reports as they arrive.

use std::{env, error::Error, fs, path::PathBuf};

use heck::ToSnakeCase;
use prost::Message;
use prost_types::{
    DescriptorProto, EnumDescriptorProto,
    field_descriptor_proto::{Label, Type},
};

const PACKAGE: &str = ".switchboard.v1";
const TIMESTAMP: &str = ".google.protobuf.Timestamp";
/// These, and the messages inside them, are also read from JSON, as from a task engine, the database or the console.
const READ_FROM_JSON: &[&str] = &[
    "Mark",
    "UntrustedRead",
    "Condition",
    "StandingApproval",
    "RuleProposal",
    "Task",
    "TaskBoard",
    "TaskReport",
    "TaskRun",
    "TaskWorktree",
    "AuditedCall",
    "FactProposal",
    "JoinRequest",
    "JoinStatus",
    "Paging",
    "AccessRequest",
    "BoardRequest",
    "InboxSearch",
    "MailSearch",
    "MemorySearch",
    "TimelineRequest",
    "TaskRequest",
    "LogRequest",
    "InboxDecision",
    "SetAccessRequest",
    "SetEnabledRequest",
    "CaptureRequest",
    "StopCaptureRequest",
    "SetFactRequest",
    "AddNoteRequest",
    "EditNoteRequest",
    "MemoryRef",
    "PurgeMemoryRequest",
];

/// What is added to the generated code. Attributes go by their item's protobuf path.
#[derive(Default)]
struct Additions {
    of_types: Vec<(String, &'static str)>,
    of_fields: Vec<(String, String)>,
    code: String,
}

/// The Rust path of a type, from its protobuf path.
fn rust_path(path: &str) -> String {
    let mut parts: Vec<_> = path[PACKAGE.len() + 1..].split('.').map(str::to_owned).collect();
    parts.iter_mut().rev().skip(1).for_each(|parent| *parent = parent.to_snake_case());
    format!("crate::v1::{}", parts.join("::"))
}

impl Additions {
    fn walk(&mut self, parent: &str, messages: &mut [DescriptorProto], enums: &[EnumDescriptorProto]) {
        for name in enums.iter().map(EnumDescriptorProto::name) {
            let path = format!("{parent}.{name}");
            self.code += &format!("named!({});\n", rust_path(&path));
            let spelling = match name {
                "ContactPolicy" => r#"#[derive(serde::Deserialize)] #[serde(rename_all = "kebab-case")]"#,
                _ => r#"#[derive(serde::Deserialize)] #[serde(rename_all = "snake_case")]"#,
            };
            self.of_types.push((path, spelling));
        }
        for message in messages {
            let path = format!("{parent}.{}", message.name());
            for field in &mut message.field {
                let is_single = field.label() != Label::Repeated && !field.proto3_optional();
                if field.type_name() == TIMESTAMP && is_single {
                    // Only a time that is declared `optional` becomes an `Option`.
                    field.set_label(Label::Required);
                } else if field.r#type() == Type::Enum {
                    let shape = if field.proto3_optional() { "Optional" } else { "Repeated" };
                    let shape = if is_single { "Single" } else { shape };
                    let with = format!("crate::names::{shape}::<{}>", rust_path(field.type_name()));
                    self.of_fields
                        .push((format!("{path}.{}", field.name()), format!("#[serde(with = {with:?})]")));
                }
            }
            self.walk(&path, &mut message.nested_type, &message.enum_type);
        }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=switchboard");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let mut files =
        fs::read_dir("switchboard/v1")?.map(|file| Ok(file?.path())).collect::<std::io::Result<Vec<_>>>()?;
    files.sort();
    let mut descriptors = protox::compile(files, ["."])?;
    fs::write(out.join("descriptors.bin"), descriptors.encode_to_vec())?;

    let mut additions = Additions::default();
    for file in descriptors.file.iter_mut().filter(|file| file.package() == &PACKAGE[1..]) {
        additions.walk(PACKAGE, &mut file.message_type, &file.enum_type);
    }
    fs::write(out.join("names.rs"), additions.code)?;

    let mut builder = tonic_prost_build::configure()
        .bytes(".")
        .btree_map(".switchboard.v1.InboxPage")
        .btree_map(".switchboard.v1.ModelStatus")
        .btree_map(".switchboard.v1.UpdateReport")
        .extern_path(TIMESTAMP, "crate::Timestamp")
        .type_attribute(".", "#[derive(serde::Serialize)]");
    for name in READ_FROM_JSON {
        builder = builder.message_attribute(
            format!("{PACKAGE}.{name}"),
            "#[derive(serde::Deserialize)] #[serde(default)]",
        );
    }
    for (path, attribute) in additions.of_types {
        builder = builder.type_attribute(path, attribute);
    }
    for (path, attribute) in additions.of_fields {
        builder = builder.field_attribute(path, attribute);
    }
    Ok(builder.compile_fds(descriptors)?)
}
