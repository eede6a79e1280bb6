//! Rust structs for schema messages.

use anyhow::{bail, ensure};
use protox::prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};

use crate::names::{docs, field_name, type_name};

/// How one field appears in Rust.
struct Shape {
    rust_type: String,
    empty: String,
    setter_argument: String,
    setter_value: &'static str,
}

fn element_type(field: &FieldDescriptor) -> anyhow::Result<String> {
    Ok(match field.kind() {
        Kind::Bool => "bool".into(),
        Kind::Double => "f64".into(),
        Kind::Int32 => "i32".into(),
        Kind::Int64 => "i64".into(),
        Kind::Uint32 => "u32".into(),
        Kind::Uint64 => "u64".into(),
        Kind::String => "String".into(),
        Kind::Bytes => "Vec<u8>".into(),
        Kind::Message(message) => type_name(message.name()),
        Kind::Enum(item) => type_name(item.name()),
        other => bail!("{}: no Rust mapping for {other:?} yet", field.full_name()),
    })
}

fn shape(field: &FieldDescriptor) -> anyhow::Result<Shape> {
    ensure!(field.containing_oneof().is_none(), "{}: no mapping for oneof yet", field.full_name());
    let element = element_type(field)?;
    let shape = |rust_type: &str, empty: &str, setter_argument: &str, setter_value| Shape {
        rust_type: rust_type.replace('$', &element),
        empty: empty.replace('$', &element),
        setter_argument: setter_argument.replace('$', &element),
        setter_value,
    };
    Ok(match field.kind() {
        Kind::Message(entry) if field.is_map() => {
            let all_text = entry.fields().all(|part| part.kind() == Kind::String);
            ensure!(all_text, "{}: only maps of strings have a mapping", field.full_name());
            shape(
                "BTreeMap<String, String>",
                "BTreeMap::new()",
                "impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>",
                "value.into_iter().map(|(key, value)| (key.into(), value.into())).collect()",
            )
        }
        Kind::Message(_) | Kind::String if field.is_list() => shape(
            "Vec<$>",
            "Vec::new()",
            "impl IntoIterator<Item = impl Into<$>>",
            "value.into_iter().map(Into::into).collect()",
        ),
        _ if field.is_list() => shape(
            "Vec<$>",
            "Vec::new()",
            "impl IntoIterator<Item = $>",
            "value.into_iter().collect()",
        ),
        Kind::Message(_) => shape("Option<$>", "None", "impl Into<$>", "Some(value.into())"),
        Kind::String | Kind::Bytes => shape("$", "<$>::new()", "impl Into<$>", "value.into()"),
        // The setters below take the plain type. With `impl Into`, an integer literal would not be
        // inferred as the field's type.
        Kind::Enum(_) => shape("$", "$::from_number(0)", "$", "value"),
        Kind::Bool => shape("$", "false", "$", "value"),
        Kind::Double => shape("$", "0.0", "$", "value"),
        _ => shape("$", "0", "$", "value"),
    })
}

fn has_option(field: &FieldDescriptor, name: &str) -> bool {
    field.options().get_field_by_name(name).and_then(|value| value.as_bool()) == Some(true)
}

/// The function in `wire::debug` that prints this field.
fn debug_style(field: &FieldDescriptor) -> &'static str {
    match (field.name(), field.kind()) {
        _ if has_option(field, "debug_redact") => "secret",
        // Bytes fields hold environment values and command output, and a streaming URL holds its
        // token.
        (_, Kind::Bytes) | ("url" | "credential_spec", _) => "secret",
        // Runtimes put a container's whole environment into its verbose info.
        ("info", _) if field.is_map() => "keys",
        ("annotations", _) if field.is_map() => "annotations",
        (_, Kind::Enum(_)) => "always",
        _ => "if_set",
    }
}

fn getter(field: &str, element: &str) -> String {
    format!(
        "
    /// Reads [`{plain}`](#structfield.{plain}), or an empty message if it is absent.
    pub fn {field}(&self) -> &{element} {{
        static EMPTY: {element} = {element}::new();
        self.{field}.as_ref().unwrap_or(&EMPTY)
    }}
",
        plain = field.trim_start_matches("r#"),
    )
}

pub(crate) fn render(message: &MessageDescriptor) -> anyhow::Result<String> {
    let file = message.parent_file();
    let name = type_name(message.name());
    let [mut fields, mut empties, mut methods, mut table] = [const { String::new() }; 4];
    for field in message.fields() {
        let Shape { rust_type, empty, setter_argument, setter_value } = shape(&field)?;
        let ident = field_name(field.name());
        let plain = ident.trim_start_matches("r#");
        let deprecated = if has_option(&field, "deprecated") { "    #[deprecated]\n" } else { "" };
        fields += &docs(&file, field.path(), field.full_name(), "    ")?;
        fields += &format!("{deprecated}    pub {ident}: {rust_type},\n");
        empties += &format!("            {ident}: {empty},\n");
        methods += &format!(
            "
    /// Sets [`{plain}`](#structfield.{plain}).
{deprecated}    #[must_use]
    pub fn with_{plain}(mut self, value: {setter_argument}) -> Self {{
        self.{ident} = {setter_value};
        self
    }}
"
        );
        if rust_type.starts_with("Option<") {
            methods += &getter(&ident, &element_type(&field)?);
        }
        let number = field.number();
        let style = debug_style(&field);
        table += &format!("    {number} {ident} {:?} {style},\n", field.name());
    }
    let docs = docs(&file, message.path(), message.full_name(), "")?;
    Ok(format!(
        "
{docs}#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct {name} {{
{fields}    unknown_fields: UnknownFields,
}}

impl {name} {{
    /// A message with no field set.
    pub const fn new() -> Self {{
        Self {{
{empties}            unknown_fields: UnknownFields::NONE,
        }}
    }}
{methods}}}

message!({name} {{
{table}}});
"
    ))
}
