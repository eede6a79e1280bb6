//! Rust enums for schema enums.

use heck::ToShoutySnakeCase;
use protox::prost_reflect::EnumDescriptor;

use crate::names::{docs, type_name, variant_name};

pub(crate) fn render(item: &EnumDescriptor) -> anyhow::Result<String> {
    let file = item.parent_file();
    let name = type_name(item.name());
    // Kubernetes 1.37 renamed `SIGTERM` to `SIGNAL_SIGTERM`. People and older files say `SIGTERM`,
    // so a prefix that only repeats the enum's name is left out, and is optional on input.
    let prefix = format!("{}_", item.name().to_shouty_snake_case());
    let is_prefixed = item.values().all(|value| value.name().starts_with(&prefix));
    let prefix = if is_prefixed { &prefix } else { "" };
    let mut variants = String::new();
    let mut table = String::new();
    for value in item.values() {
        let short_name = &value.name()[prefix.len()..];
        let variant = variant_name(short_name);
        variants += &docs(&file, value.path(), value.full_name(), "    ")?;
        if value.number() == 0 {
            variants += "    #[default]\n";
        }
        variants += &format!("    {variant},\n");
        table += &format!("    {} {variant} {short_name:?},\n", value.number());
    }
    let docs = docs(&file, item.path(), item.full_name(), "")?;
    Ok(format!(
        "
{docs}#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum {name} {{
{variants}    /// A value from a newer schema. It is sent on unchanged.
    Unrecognized(crate::v1::UnrecognizedValue),
}}

enumeration!({name} {prefix:?} {{
{table}}});
"
    ))
}
