//! serde for messages: reads the files that people write for crictl, and writes what crictl
//! reads. Bytes are text, as in those files, and never base64.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;

use serde::de::{self, DeserializeOwned, DeserializeSeed, SeqAccess, Unexpected, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::field::Enumeration;

/// How a field type is read and written. Some types override serde's own way, to accept quoted
/// integers and to write bytes as text.
pub(crate) trait JsonField: Default + Serialize + DeserializeOwned {
    fn read<'de, D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Self::deserialize(input)
    }

    fn write<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        self.serialize(output)
    }
}

/// Routes serde to [`JsonField`].
pub(crate) struct Lenient<T>(pub(crate) T);

impl<T: JsonField> Serialize for Lenient<&T> {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        self.0.write(output)
    }
}

impl<'de, T: JsonField> Deserialize<'de> for Lenient<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        T::read(input).map(Self)
    }
}

impl JsonField for bool {}
impl JsonField for f64 {}
impl JsonField for String {}
impl JsonField for Vec<String> {}
impl JsonField for BTreeMap<String, String> {}
impl<M: crate::message::Message + Serialize + DeserializeOwned> JsonField for Option<M> {}
impl<M: crate::message::Message + Serialize + DeserializeOwned> JsonField for Vec<M> {}
impl<E: Enumeration + Default + Serialize + DeserializeOwned> JsonField for E {}

/// Reads an integer from a number or a string, because protobuf's JSON mapping quotes 64-bit
/// integers.
struct Integer<T>(PhantomData<T>);

impl<T: TryFrom<i64> + TryFrom<u64> + FromStr> Visitor<'_> for Integer<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a whole number that fits {}", std::any::type_name::<T>())
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<T, E> {
        value.try_into().map_err(|_| E::invalid_value(Unexpected::Signed(value), &self))
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<T, E> {
        value.try_into().map_err(|_| E::invalid_value(Unexpected::Unsigned(value), &self))
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<T, E> {
        value.parse().map_err(|_| E::invalid_value(Unexpected::Str(value), &self))
    }
}

macro_rules! integers {
    ($($one:ty),*; lists of $($item:ty),*) => {
        $(impl JsonField for $one {
            fn read<'de, D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                input.deserialize_any(Integer(PhantomData))
            }
        })*
        $(impl JsonField for Vec<$item> {
            fn read<'de, D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                let items = Vec::<Lenient<$item>>::deserialize(input)?;
                Ok(items.into_iter().map(|item| item.0).collect())
            }
        })*
    };
}

integers!(i32, i64, u32, u64; lists of i32, i64);

struct TextOrBytes;

impl<'de> Visitor<'de> for TextOrBytes {
    type Value = Vec<u8>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string or a list of bytes")
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<Vec<u8>, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Vec<u8>, A::Error> {
        Vec::deserialize(de::value::SeqAccessDeserializer::new(items))
    }
}

impl JsonField for Vec<u8> {
    fn read<'de, D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(TextOrBytes)
    }

    fn write<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(self) {
            Ok(text) => output.serialize_str(text),
            Err(_) => self.serialize(output),
        }
    }
}

/// Reads an enum by name or number.
pub(crate) struct EnumValue<T> {
    pub(crate) names: &'static [&'static str],
    pub(crate) from_name: fn(&str) -> Option<T>,
}

impl<T: Enumeration> Visitor<'_> for EnumValue<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the name or number of an enum value")
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<T, E> {
        Integer(PhantomData).visit_i64(value).map(T::from_number)
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<T, E> {
        Integer(PhantomData).visit_u64(value).map(T::from_number)
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<T, E> {
        (self.from_name)(value).ok_or_else(|| E::unknown_variant(value, self.names))
    }
}

/// Reads a key as the one of these schema names that it spells, in any case and with or without
/// underscores.
pub(crate) struct Key(pub(crate) &'static [&'static str]);

impl<'de> DeserializeSeed<'de> for Key {
    type Value = Option<&'static str>;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<Self::Value, D::Error> {
        input.deserialize_str(self)
    }
}

impl Visitor<'_> for Key {
    type Value = Option<&'static str>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a field name")
    }

    fn visit_str<E: de::Error>(self, key: &str) -> Result<Self::Value, E> {
        fn letters(name: &str) -> impl Iterator<Item = u8> {
            name.bytes().filter(|&byte| byte != b'_').map(|byte| byte.to_ascii_lowercase())
        }
        Ok(self.0.iter().copied().find(|name| letters(name).eq(letters(key))))
    }
}

/// Reads the value under the current key. `null` means unset.
pub(crate) fn value<'de, T: JsonField, A: de::MapAccess<'de>>(map: &mut A) -> Result<T, A::Error> {
    Ok(map.next_value::<Option<Lenient<T>>>()?.map(|value| value.0).unwrap_or_default())
}

macro_rules! json_message {
    ($name:ident { $($field:ident $schema_name:literal,)* }) => {
        #[allow(unused_mut, reason = "some messages have no fields")]
        const _: () = {
            use serde::de::{IgnoredAny, MapAccess, Visitor};
            use serde::ser::SerializeMap;
            use $crate::wire::json;

            impl serde::Serialize for $name {
                fn serialize<S: serde::Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
                    let mut map = output.serialize_map(None)?;
                    $(if !$crate::wire::field::Field::is_unset(&self.$field) {
                        map.serialize_entry($schema_name, &json::Lenient(&self.$field))?;
                    })*
                    map.end()
                }
            }

            struct Fields;

            impl<'de> Visitor<'de> for Fields {
                type Value = $name;

                fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                    f.write_str(concat!("the fields of ", stringify!($name)))
                }

                fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<$name, A::Error> {
                    let mut message = $name::new();
                    while let Some(key) = map.next_key_seed(json::Key(&[$($schema_name),*]))? {
                        match key {
                            $(Some($schema_name) => message.$field = json::value(&mut map)?,)*
                            _ => {
                                map.next_value::<IgnoredAny>()?;
                            }
                        }
                    }
                    Ok(message)
                }
            }

            impl<'de> serde::Deserialize<'de> for $name {
                fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                    input.deserialize_map(Fields)
                }
            }
        };
    };
}

macro_rules! json_enum {
    ($name:ident [$($schema_name:literal),*]) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
                output.serialize_i32(self.number())
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                let names = &[$($schema_name),*];
                input.deserialize_any($crate::wire::json::EnumValue { names, from_name: Self::from_name })
            }
        }
    };
}

pub(crate) use {json_enum, json_message};
