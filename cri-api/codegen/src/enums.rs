//! Rust enums for schema enums.

use protox::prost_reflect::EnumDescriptor;

use crate::names::{docs, type_name, variant_name};

pub(crate) fn render(item: &EnumDescriptor) -> anyhow::Result<String> {
    let file = item.parent_file();
    let name = type_name(item.name());
    let (mut variants, mut table) = (String::new(), String::new());
    for value in item.values() {
        let variant = variant_name(value.name());
        variants += &docs(&file, value.path(), value.full_name(), "    ")?;
        if value.number() == 0 {
            variants += "    #[default]\n";
        }
        variants += &format!("    {variant},\n");
        table += &format!("    {} {variant} {:?},\n", value.number(), value.name());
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

enumeration!({name} {{
{table}}});
"
    ))
}
