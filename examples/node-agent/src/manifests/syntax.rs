//! Bytes to documents: encodings, YAML and JSON, and the line of every field.

use std::collections::HashMap;
use std::fmt;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::Spanned;

/// The deepest nesting accepted. A Pod needs about 12 levels.
const MAX_DEPTH: usize = 64;
/// The most documents accepted in one file.
const MAX_DOCUMENTS: usize = 4096;

/// The most text in one file, with its aliases expanded.
const MAX_TEXT_BYTES: usize = 16 << 20;
/// Paths in [`Document::lines`] are cut here, which is above that of any real field. Otherwise a
/// huge key would be copied once for each value below it.
const MAX_PATH_BYTES: usize = 256;

/// Something wrong with a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ManifestError {
    pub line: Option<u64>,
    pub cause: String,
}

pub(crate) struct Document {
    pub value: Value,
    /// The line of each field, by a path such as `spec.containers[0].name`.
    pub lines: HashMap<String, u64>,
}

pub(crate) fn parse(bytes: &[u8]) -> Result<Vec<Document>, ManifestError> {
    let text = decode(bytes)?;
    let text = &*text;
    // Editors allow `//` lines in JSON. Blanking them keeps the line numbers.
    let code = text.lines().map(|line| if line.trim_start().starts_with("//") { "" } else { line });
    let is_json = code.clone().flat_map(str::chars).find(|c| !c.is_whitespace()) == Some('{');
    let parsed = if is_json { yaml(&Vec::from_iter(code).join("\n")) } else { yaml(text) };
    parsed.map_err(|mut fault| {
        if let Some(line) = text.lines().position(|line| line.contains('\u{a0}')) {
            fault.cause += &format!("; note the non-breaking space on line {}", line + 1);
        }
        fault
    })
}

fn yaml(text: &str) -> Result<Vec<Document>, ManifestError> {
    let options = serde_saphyr::options! {
        // File modes are written as 0644.
        legacy_octal_numbers: true,
        with_snippet: false,
        budget: serde_saphyr::budget! { max_depth: MAX_DEPTH, max_documents: MAX_DOCUMENTS, max_total_scalar_bytes: MAX_TEXT_BYTES },
    };
    match serde_saphyr::from_multiple_with_options::<Spanned<Tree>>(text, options) {
        Ok(trees) => Ok(trees.into_iter().map(document).collect()),
        Err(error) => json_stream(text).ok_or_else(|| ManifestError {
            line: error.location().map(|location| location.line()),
            cause: error.render_with_formatter(&serde_saphyr::UserMessageFormatter),
        }),
    }
}

/// JSON objects one after another, as `jq` writes them, are not YAML.
fn json_stream(text: &str) -> Option<Vec<Document>> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    let mut documents = Vec::new();
    let mut line = 1;
    let mut counted = 0;
    loop {
        let start = text.len() - text[stream.byte_offset()..].trim_start().len();
        line += text[counted..start].matches('\n').count() as u64;
        counted = start;
        let Some(value) = stream.next() else { break };
        documents.push(Document { value: value.ok()?, lines: [(String::new(), line)].into() });
    }
    (2..=MAX_DOCUMENTS).contains(&documents.len()).then_some(documents)
}

/// UTF-8, or whatever a byte order mark says.
fn decode(bytes: &[u8]) -> Result<std::borrow::Cow<'_, str>, ManifestError> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if !is_malformed && !text.contains('\0') {
        return Ok(text);
    }
    Err(ManifestError {
        line: text
            .lines()
            .position(|line| line.contains(['\0', '\u{fffd}']))
            .map(|index| index as u64 + 1),
        cause:
            "the text is neither UTF-8 nor UTF-16 with a byte order mark; save the file as UTF-8"
                .into(),
    })
}

fn document(tree: Spanned<Tree>) -> Document {
    let mut lines = HashMap::from([(String::new(), tree.referenced.line())]);
    Document { value: tree.value.flatten("", &mut lines), lines }
}

/// The path of a key inside the object at `parent`.
pub(super) fn join(parent: &str, key: &str) -> String {
    if parent.is_empty() { key.into() } else { format!("{parent}.{key}") }
}

enum Tree {
    Scalar(Value),
    List(Vec<Spanned<Tree>>),
    Map(Vec<(Spanned<String>, Tree)>),
}

impl Tree {
    fn flatten(self, path: &str, lines: &mut HashMap<String, u64>) -> Value {
        let mut child = |path: String, line, tree: Self| {
            let path = &path[..path.floor_char_boundary(MAX_PATH_BYTES)];
            let value = tree.flatten(path, lines);
            lines.insert(path.into(), line);
            value
        };
        match self {
            Self::Scalar(value) => value,
            Self::List(items) => (items.into_iter().enumerate())
                .map(|(i, item)| child(format!("{path}[{i}]"), item.referenced.line(), item.value))
                .collect(),
            Self::Map(entries) => (entries.into_iter())
                .map(|(key, tree)| {
                    let value = child(join(path, &key.value), key.referenced.line(), tree);
                    (key.value, value)
                })
                .collect(),
        }
    }
}

impl<'de> Deserialize<'de> for Tree {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TreeVisitor)
    }
}

struct TreeVisitor;

macro_rules! visit_scalars {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E: de::Error>(self, value: $type) -> Result<Tree, E> {
            Ok(Tree::Scalar(value.into()))
        }
    )*};
}

impl<'de> Visitor<'de> for TreeVisitor {
    type Value = Tree;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    visit_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_str: &str);

    /// Some generators write every number as a float, such as `420.0`, so a whole one becomes an
    /// integer.
    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Tree, E> {
        let whole = value as i64;
        Ok(Tree::Scalar(if whole as f64 == value { whole.into() } else { value.into() }))
    }

    fn visit_unit<E: de::Error>(self) -> Result<Tree, E> {
        Ok(Tree::Scalar(Value::Null))
    }

    fn visit_none<E: de::Error>(self) -> Result<Tree, E> {
        self.visit_unit()
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Tree, A::Error> {
        let items = std::iter::from_fn(|| items.next_element().transpose());
        items.collect::<Result<_, _>>().map(Tree::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Tree, A::Error> {
        let entries = std::iter::from_fn(|| entries.next_entry().transpose());
        entries.collect::<Result<_, _>>().map(Tree::Map)
    }
}
