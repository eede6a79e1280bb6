#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::fmt;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, Deserializer, Error as _, IntoDeserializer, Visitor};
use serde::{Deserialize, forward_to_deserialize_any};
use serde_json::Error;
use serde_json::value::RawValue;

type Result<T, E = Error> = std::result::Result<T, E>;

/// Reads one JSON document.
///
/// # Errors
///
/// If `json` is not JSON or does not fit `T`. A value of the wrong type is not quoted in the
/// message, since it may be a secret.
pub fn from_slice<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    let text = String::from_utf8_lossy(json);
    let document = serde_json::from_str(text.strip_prefix('\u{feff}').unwrap_or(&text))?;
    T::deserialize(Slot { name: "the document", values: vec![document] })
}

/// All the values that the document gives for one place in the result, in order. Go decodes each
/// on top of the one before, so what they add up to depends on the type that is asked for.
struct Slot<'a> {
    /// For error messages: the nearest field.
    name: &'static str,
    values: Vec<&'a RawValue>,
}

fn is_null(value: &RawValue) -> bool {
    value.get() == "null"
}

impl<'a> Slot<'a> {
    /// `null` leaves a string, number or boolean as it was.
    fn last_or(&self, zero: &'static str) -> &'a str {
        self.values.iter().rfind(|value| !is_null(value)).map_or(zero, |value| value.get())
    }

    /// `null` clears a pointer, slice or map.
    fn after_last_null(mut self) -> Self {
        let last = self.values.iter().rposition(|value| is_null(value));
        self.values.drain(..last.map_or(0, |index| index + 1));
        self
    }

    fn entries(&self) -> Result<Vec<(String, &'a RawValue)>> {
        let mut entries = Vec::new();
        for object in self.values.iter().filter(|value| !is_null(value)) {
            let read = parser(object.get()).deserialize_map(AppendEntries(&mut entries));
            read.map_err(|_| self.is_not("an object"))?;
        }
        Ok(entries)
    }

    fn is_not(&self, expected: &str) -> Error {
        Error::custom(format_args!("{} is not {expected}", self.name))
    }
}

fn parser(json: &str) -> serde_json::Deserializer<serde_json::de::StrRead<'_>> {
    serde_json::Deserializer::from_str(json)
}

/// The field that `key` sets: the one of that name, or else the first that differs only in case.
fn field_for(key: &str, fields: &'static [&'static str]) -> Option<&'static str> {
    // Go folds by Unicode's rules, which pair the Kelvin sign with K and the long s with S.
    let fold = |c: char| match c {
        '\u{212a}' => 'k',
        '\u{17f}' => 's',
        c => c.to_ascii_lowercase(),
    };
    let exact = fields.iter().find(|field| **field == key);
    let folded = || fields.iter().find(|field| field.chars().map(fold).eq(key.chars().map(fold)));
    exact.or_else(folded).copied()
}

macro_rules! scalars {
    ($zero:literal, $expected:literal: $($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            parser(self.last_or($zero)).$method(visitor).map_err(|_| self.is_not($expected))
        }
    )*};
}

impl<'de> Deserializer<'de> for Slot<'de> {
    type Error = Error;

    scalars!("false", "true or false": deserialize_bool);
    scalars!("0", "a number": deserialize_f32 deserialize_f64);
    scalars!("0", "a whole number in range": deserialize_i8 deserialize_i16 deserialize_i32
        deserialize_i64 deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64);

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        parser(self.values.last().map_or("null", |value| value.get())).deserialize_any(visitor)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.deserialize_string(visitor)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let text = serde_json::from_str::<Text>(self.last_or(r#""""#));
        visitor.visit_string(text.map_err(|_| self.is_not("a string"))?.0)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let slot = self.after_last_null();
        if slot.values.is_empty() { visitor.visit_none() } else { visitor.visit_some(slot) }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let slot = self.after_last_null();
        let items = serde_json::from_str::<Vec<&RawValue>>(slot.last_or("[]"));
        let items = items.map_err(|_| slot.is_not("an array"))?.into_iter();
        let items = items.map(|item| Slot { name: slot.name, values: vec![item] });
        SeqDeserializer::new(items).deserialize_any(visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let slot = self.after_last_null();
        let mut map = BTreeMap::new();
        for (key, value) in slot.entries()? {
            map.insert(key, Slot { name: slot.name, values: vec![value] });
        }
        MapDeserializer::new(map.into_iter()).deserialize_any(visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        let mut slots = BTreeMap::new();
        for (key, value) in self.entries()? {
            if let Some(name) = field_for(&key, fields) {
                slots.entry(name).or_insert(Slot { name, values: Vec::new() }).values.push(value);
            }
        }
        slots.retain(|_, slot| !slot.values.iter().all(|value| is_null(value)));
        MapDeserializer::new(slots.into_iter()).deserialize_any(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        parser(self.last_or("null")).deserialize_enum(name, variants, visitor)
    }

    forward_to_deserialize_any! {
        i128 u128 char bytes byte_buf unit unit_struct tuple tuple_struct identifier
    }
}

impl<'de> IntoDeserializer<'de, Error> for Slot<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// Collects an object's entries in order, repeats included.
struct AppendEntries<'a, 'de>(&'a mut Vec<(String, &'de RawValue)>);

impl<'de> Visitor<'de> for AppendEntries<'_, 'de> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some((Text(key), value)) = map.next_entry()? {
            self.0.push((key, value));
        }
        Ok(())
    }
}

/// A string that may hold half a surrogate pair, which serde_json accepts only as bytes.
struct Text(String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_bytes(Self(String::new()))
    }
}

impl Visitor<'_> for Text {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(mut self, bytes: &[u8]) -> Result<Self, E> {
        for chunk in bytes.utf8_chunks() {
            self.0.push_str(chunk.valid());
            // A surrogate comes as three invalid bytes, of which this is the first.
            if chunk.invalid() == [0xed] {
                self.0.push(char::REPLACEMENT_CHARACTER);
            }
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, Default, Deserialize, PartialEq)]
    #[serde(default, rename_all = "PascalCase")]
    struct Config {
        user: String,
        working_dir: String,
        size: u64,
        env: Vec<String>,
        labels: BTreeMap<String, String>,
        inner: Option<Box<Config>>,
    }

    fn read(json: &str) -> Config {
        from_slice(json.as_bytes()).unwrap()
    }

    #[test]
    fn fields_match_in_any_case_and_map_keys_stay() {
        let config =
            read(r#"{"uſer":"7","WOR\u212aINGDIR":"/a","labels":{"user":"x","USER":"y"}}"#);
        assert_eq!((&*config.user, &*config.working_dir), ("7", "/a"));
        assert_eq!(Vec::from_iter(config.labels.into_keys()), ["USER", "user"]);
        assert_eq!(read(r#"{"inner":{"size":3}}"#).inner.unwrap().size, 3);
        assert_eq!(read(r#"{"working_dir":"/a","Other":[1e999,{}]}"#), Config::default());
    }

    #[test]
    fn the_last_duplicate_wins_and_objects_merge() {
        assert_eq!(read(r#"{"User":"0","user":"7"}"#).user, "7");
        assert_eq!(read(r#"{"user":"7","User":"0"}"#).user, "0");
        assert_eq!(read(r#"{"Env":["a","b"],"Env":["c"]}"#).env, ["c"]);
        let merged = read(
            r#"{"Inner":{"User":"7"},"inner":{"Size":1},
                "Labels":{"a":"1","b":"1"},"Labels":{"b":"2"}}"#,
        );
        assert_eq!(merged, read(r#"{"Inner":{"User":"7","Size":1},"Labels":{"a":"1","b":"2"}}"#));
    }

    #[test]
    fn null_is_a_missing_value() {
        let nulls = r#"{"User":null,"Size":null,"Env":null,"Labels":null,"Inner": null }"#;
        assert_eq!(read(nulls), Config::default());
        assert_eq!(read(" null "), Config::default());
        assert_eq!(read(r#"{"User":"7","user":null}"#).user, "7");
        assert_eq!(read(r#"{"Env":["a"],"env":null,"Inner":{},"inner":null}"#), Config::default());
        assert_eq!(read(r#"{"Env":["a",null]}"#).env, ["a", ""]);
    }

    #[test]
    fn broken_text_is_replaced_and_a_byte_order_mark_is_skipped() {
        let json = b"\xef\xbb\xbf{\"User\":\"a\xffb\\ud800c\\ud83d\\ude00\",\"\\udc00\":1}";
        assert_eq!(from_slice::<Config>(json).unwrap().user, "a\u{fffd}b\u{fffd}c\u{1f600}");
    }

    #[test]
    fn errors_name_the_field_and_not_its_value() {
        for (json, expected) in [
            (r#"{"env":"secret"}"#, "Env is not an array"),
            (r#"{"user":["secret"]}"#, "User is not a string"),
            (r#"{"size":"secret"}"#, "Size is not a whole number in range"),
            (r#""secret""#, "the document is not an object"),
            ("{} secret", "trailing characters at line 1 column 4"),
        ] {
            assert_eq!(from_slice::<Config>(json.as_bytes()).unwrap_err().to_string(), expected);
        }
    }

    #[test]
    fn deep_nesting_in_an_unknown_field_takes_no_stack() {
        let deep = format!(r#"{{"x":{}{},"user":"7"}}"#, "[".repeat(99_999), "]".repeat(99_999));
        assert_eq!(read(&deep).user, "7");
    }
}
