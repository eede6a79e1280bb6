//! The protobuf form of each Rust type that a message field can have.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut};
use prost::DecodeError;
use prost::encoding::{self, DecodeContext, WireType, btree_map, int32, int64, message, string};

type Decoded = Result<(), DecodeError>;

pub(crate) trait Field {
    /// Whether this is the value that the wire leaves out.
    fn is_unset(&self) -> bool;
    fn write(&self, number: u32, buf: &mut impl BufMut);
    fn written_len(&self, number: u32) -> usize;
    fn read(&mut self, wire: WireType, buf: &mut impl Buf, depth: DecodeContext) -> Decoded;
}

pub(crate) trait Enumeration: Copy {
    fn from_number(number: i32) -> Self;
    fn number(self) -> i32;
}

#[cold]
pub(crate) fn locate(
    mut error: DecodeError,
    name: &'static str,
    field: &'static str,
) -> DecodeError {
    error.push(name, field);
    error
}

/// Rows are: generics, type, then prost's functions to write, measure and read it.
macro_rules! fields {
    ($([$($generics:tt)*] $type:ty: |$this:ident| $unset:expr, $write:path, $len:path, $read:path;)*) => {$(
        impl<$($generics)*> Field for $type {
            #[inline]
            fn is_unset(&self) -> bool {
                let $this = self;
                $unset
            }

            #[inline]
            fn write(&self, number: u32, buf: &mut impl BufMut) {
                if !self.is_unset() {
                    $write(number, self, buf);
                }
            }

            #[inline]
            fn written_len(&self, number: u32) -> usize {
                if self.is_unset() { 0 } else { $len(number, self) }
            }

            #[inline]
            fn read(&mut self, wire: WireType, buf: &mut impl Buf, depth: DecodeContext) -> Decoded {
                $read(wire, self, buf, depth)
            }
        }
    )*};
}

fields! {
    [] bool: |v| !v, encoding::bool::encode, encoding::bool::encoded_len, encoding::bool::merge;
    [] i32: |v| *v == 0, int32::encode, int32::encoded_len, int32::merge;
    [] i64: |v| *v == 0, int64::encode, int64::encoded_len, int64::merge;
    [] u32: |v| *v == 0, encoding::uint32::encode, encoding::uint32::encoded_len, encoding::uint32::merge;
    [] u64: |v| *v == 0, encoding::uint64::encode, encoding::uint64::encoded_len, encoding::uint64::merge;
    [] f64: |v| v.to_bits() == 0, encoding::double::encode, encoding::double::encoded_len, encoding::double::merge;
    [] String: |v| v.is_empty(), string::encode, string::encoded_len, string::merge;
    [] Vec<u8>: |v| v.is_empty(), encoding::bytes::encode, encoding::bytes::encoded_len, encoding::bytes::merge;
    [] Vec<i32>: |v| v.is_empty(), int32::encode_packed, int32::encoded_len_packed, int32::merge_repeated;
    [] Vec<i64>: |v| v.is_empty(), int64::encode_packed, int64::encoded_len_packed, int64::merge_repeated;
    [] Vec<String>: |v| v.is_empty(), string::encode_repeated, string::encoded_len_repeated, string::merge_repeated;
    [M: crate::message::Message + prost::Message] Vec<M>:
        |v| v.is_empty(), message::encode_repeated, message::encoded_len_repeated, message::merge_repeated;
}

impl<M: prost::Message + Default> Field for Option<M> {
    fn is_unset(&self) -> bool {
        self.is_none()
    }

    fn write(&self, number: u32, buf: &mut impl BufMut) {
        if let Some(value) = self {
            message::encode(number, value, buf);
        }
    }

    fn written_len(&self, number: u32) -> usize {
        self.as_ref().map_or(0, |value| message::encoded_len(number, value))
    }

    fn read(&mut self, wire: WireType, buf: &mut impl Buf, depth: DecodeContext) -> Decoded {
        message::merge(wire, self.get_or_insert_default(), buf, depth)
    }
}

impl Field for BTreeMap<String, String> {
    fn is_unset(&self) -> bool {
        self.is_empty()
    }

    fn write(&self, number: u32, buf: &mut impl BufMut) {
        let write = string::encode;
        let len = string::encoded_len;
        btree_map::encode(write, len, write, len, number, self, buf);
    }

    fn written_len(&self, number: u32) -> usize {
        btree_map::encoded_len(string::encoded_len, string::encoded_len, number, self)
    }

    fn read(&mut self, wire: WireType, buf: &mut impl Buf, depth: DecodeContext) -> Decoded {
        encoding::check_wire_type(WireType::LengthDelimited, wire)?;
        btree_map::merge(string::merge, string::merge, self, buf, depth)
    }
}

impl<E: Enumeration> Field for E {
    fn is_unset(&self) -> bool {
        self.number() == 0
    }

    fn write(&self, number: u32, buf: &mut impl BufMut) {
        self.number().write(number, buf);
    }

    fn written_len(&self, number: u32) -> usize {
        self.number().written_len(number)
    }

    fn read(&mut self, wire: WireType, buf: &mut impl Buf, depth: DecodeContext) -> Decoded {
        let mut number = 0;
        int32::merge(wire, &mut number, buf, depth)?;
        *self = E::from_number(number);
        Ok(())
    }
}
