//! The trait implementations of generated types, each driven by a table of fields or values.

/// Rows are: field number, Rust name, schema name, function in `debug`.
macro_rules! message {
    ($name:ident { $($number:literal $field:ident $schema_name:literal $style:ident,)* }) => {
        impl prost::Message for $name {
            fn encode_raw(&self, buf: &mut impl bytes::BufMut) {
                $($crate::wire::field::Field::write(&self.$field, $number, buf);)*
                buf.put_slice(self.unknown_fields.as_bytes());
            }

            fn merge_field(
                &mut self,
                number: u32,
                wire_type: prost::encoding::WireType,
                buf: &mut impl bytes::Buf,
                depth: prost::encoding::DecodeContext,
            ) -> Result<(), prost::DecodeError> {
                match number {
                    $($number => $crate::wire::field::Field::read(&mut self.$field, wire_type, buf, depth)
                        .map_err(|error| {
                            $crate::wire::field::locate(error, stringify!($name), $schema_name)
                        }),)*
                    _ => self.unknown_fields.read(number, wire_type, buf, depth),
                }
            }

            fn encoded_len(&self) -> usize {
                self.unknown_fields.as_bytes().len()
                    $(+ $crate::wire::field::Field::written_len(&self.$field, $number))*
            }

            fn clear(&mut self) {
                *self = Self::new();
            }
        }

        impl $crate::message::sealed::Sealed for $name {}

        // These are not generic, so the codec is compiled here and not in every user's crate.
        impl $crate::message::Message for $name {
            fn to_bytes(&self) -> bytes::Bytes {
                prost::Message::encode_to_vec(self).into()
            }

            fn from_bytes(bytes: &[u8]) -> $crate::error::Result<Self> {
                prost::Message::decode(bytes).map_err($crate::message::undecodable)
            }

            fn encoded_len(&self) -> usize {
                prost::Message::encoded_len(self)
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let mut out = f.debug_struct(stringify!($name));
                $($crate::wire::debug::$style(&mut out, stringify!($field), &self.$field);)*
                self.unknown_fields.finish_debug(&mut out)
            }
        }

        #[cfg(feature = "serde")]
        $crate::wire::json::json_message!($name { $($field $schema_name,)* });
    };
}

/// Rows are: number, Rust name, schema name without `$prefix`.
macro_rules! enumeration {
    ($name:ident $prefix:literal { $($number:literal $variant:ident $schema_name:literal,)* }) => {
        impl $name {
            /// The value with this number on the wire.
            pub const fn from_number(number: i32) -> Self {
                match number {
                    $($number => Self::$variant,)*
                    _ => Self::Unrecognized($crate::v1::UnrecognizedValue(number)),
                }
            }

            /// The number on the wire.
            pub const fn number(self) -> i32 {
                match self {
                    $(Self::$variant => $number,)*
                    Self::Unrecognized(value) => value.0,
                }
            }

            /// The value with this name in the schema. A signal's `SIGNAL_` prefix is optional.
            pub fn from_name(name: &str) -> Option<Self> {
                match name.strip_prefix($prefix).unwrap_or(name) {
                    $($schema_name => Some(Self::$variant),)*
                    _ => None,
                }
            }

            /// The name in the schema, or `None` for an unrecognized value. A signal's is given
            /// without the `SIGNAL_` prefix.
            pub const fn name(self) -> Option<&'static str> {
                match self {
                    $(Self::$variant => Some($schema_name),)*
                    Self::Unrecognized(_) => None,
                }
            }
        }

        /// Shows the [`name`](Self::name), or the number of an unrecognized value.
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                match self.name() {
                    Some(name) => f.pad(name),
                    None => std::fmt::Display::fmt(&self.number(), f),
                }
            }
        }

        impl $crate::wire::field::Enumeration for $name {
            fn from_number(number: i32) -> Self {
                Self::from_number(number)
            }

            fn number(self) -> i32 {
                self.number()
            }
        }

        #[cfg(feature = "serde")]
        $crate::wire::json::json_enum!($name [$($schema_name),*]);
    };
}

pub(crate) use {enumeration, message};
