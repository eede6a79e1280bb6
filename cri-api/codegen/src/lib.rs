//! Generates the Rust half of cri-api from its schema.
//!
//! prost-build is not used because its structs hold enums as `i32`, drop unknown fields and
//! change their derive lists with the schema.

mod enums;
mod messages;
mod names;
mod rpcs;
mod services;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Context;
use protox::prost_reflect::prost::Message;

const HEADER: &str = "// Generated from proto/ by `cargo run -p cri-codegen`. Do not edit.\n";

/// The directory of the cri-api crate that this generator belongs to.
pub fn api_dir() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

/// The content of each file in `src/generated`, by name, for the schema in `api/proto`.
pub fn generate(api: &Path) -> anyhow::Result<BTreeMap<String, Vec<u8>>> {
    let mut compiler = protox::Compiler::new([api.join("proto")])?;
    compiler.include_imports(true).include_source_info(false).open_file("runtime/v1/api.proto")?;
    let descriptors = compiler.file_descriptor_set().encode_to_vec();
    let pool = compiler.descriptor_pool();

    let mut sources = BTreeMap::new();
    let mut modules = String::new();
    let mut exports = String::new();
    for file in pool.files() {
        let mut items = String::new();
        for item in pool.all_enums().filter(|item| item.parent_file() == file) {
            items += &enums::render(&item)?;
        }
        for message in file.messages() {
            items += &messages::render(&message)?;
        }
        if items.is_empty() {
            continue;
        }
        let topic = Path::new(file.name()).file_stem().context("unnamed file")?.display();
        modules += &format!("mod {topic};\n");
        exports += &format!("    pub use super::{topic}::*;\n");
        sources.insert(format!("{topic}.rs"), format!("\nuse super::*;\n{items}"));
    }
    let rpcs = rpcs::collect(&pool)?;
    sources.insert("rpc.rs".into(), rpcs::render(&rpcs));
    sources.insert("service.rs".into(), services::render(&pool, &rpcs)?);
    sources.insert(
        "mod.rs".into(),
        format!(
            "
#![allow(deprecated, clippy::doc_markdown, clippy::large_enum_variant)]

use std::collections::BTreeMap;

use self::types::*;
use crate::wire::{{UnknownFields, enumeration, message}};

{modules}pub(crate) mod rpc;
pub(crate) mod service;

pub(crate) mod types {{
{exports}}}
"
        ),
    );

    let mut files: BTreeMap<_, _> = sources
        .into_iter()
        .map(|(name, text)| (name, (HEADER.to_owned() + &text).into()))
        .collect();
    files.insert("descriptors.bin".into(), descriptors);
    Ok(files)
}

/// Replaces `api/src/generated` with what the schema in `api/proto` gives.
pub fn write(api: &Path) -> anyhow::Result<()> {
    let files = generate(api)?;
    let dir = api.join("src/generated");
    if dir.exists() {
        std::fs::remove_dir_all(&dir)?;
    }
    std::fs::create_dir_all(&dir)?;
    for (name, content) in files {
        std::fs::write(dir.join(name), content)?;
    }
    Ok(())
}
