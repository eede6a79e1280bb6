//! Rust names and doc comments for schema items.

use anyhow::Context;
use heck::{ToSnakeCase, ToUpperCamelCase};
use protox::prost_reflect::FileDescriptor;

/// Words that every value of some enum repeats, and that its Rust type already says.
const REDUNDANT_PREFIXES: [&str; 3] = ["CONTAINER_", "SANDBOX_", "PROPAGATION_"];

const KEYWORDS: [&str; 12] =
    ["as", "async", "final", "in", "loop", "match", "mod", "move", "ref", "static", "type", "use"];

pub(crate) fn type_name(name: &str) -> String {
    name.to_upper_camel_case()
}

pub(crate) fn field_name(name: &str) -> String {
    let name = name.to_snake_case();
    if KEYWORDS.contains(&name.as_str()) { format!("r#{name}") } else { name }
}

pub(crate) fn variant_name(name: &str) -> String {
    let name = REDUNDANT_PREFIXES.iter().find_map(|word| name.strip_prefix(word)).unwrap_or(name);
    let name = name.strip_suffix("_EVENT").unwrap_or(name);
    let words = name.replace("NOTREADY", "NOT_READY");
    words.replace("PLUS", "_PLUS").replace("MINUS", "_MINUS").to_upper_camel_case()
}

/// The comment above the schema item at `path`, as rustdoc lines. Every item must have one.
pub(crate) fn docs(
    file: &FileDescriptor,
    path: &[i32],
    name: &str,
    indent: &str,
) -> anyhow::Result<String> {
    let comment = (file.file_descriptor_proto().source_code_info.iter())
        .flat_map(|info| &info.location)
        .find(|location| location.path == path)
        .and_then(|location| location.leading_comments.as_deref())
        .with_context(|| format!("{name} has no comment in {}", file.name()))?;
    Ok(comment.lines().map(|line| format!("{indent}///{line}\n")).collect())
}
