//! Keeps the fields of a newer schema, in their wire form.

use std::fmt;

use bytes::Buf;
use prost::DecodeError;
use prost::encoding::{self, DecodeContext, WireType};

#[derive(Clone, Default, PartialEq)]
#[expect(clippy::box_collection, reason = "one word, not three, in each of a long list's messages")]
pub(crate) struct UnknownFields(Option<Box<Vec<u8>>>);

impl UnknownFields {
    pub(crate) const NONE: Self = Self(None);

    #[inline]
    pub(crate) fn as_bytes(&self) -> &[u8] {
        self.0.as_deref().map_or(&[], Vec::as_slice)
    }

    pub(crate) fn read(
        &mut self,
        number: u32,
        wire: WireType,
        buf: &mut impl Buf,
        depth: DecodeContext,
    ) -> Result<(), DecodeError> {
        macro_rules! keep {
            ($kind:ident, $empty:expr) => {{
                let mut value = $empty;
                encoding::$kind::merge(wire, &mut value, buf, depth)?;
                encoding::$kind::encode(number, &value, &mut **self.0.get_or_insert_default());
            }};
        }
        match wire {
            WireType::Varint => keep!(uint64, 0),
            WireType::SixtyFourBit => keep!(fixed64, 0),
            WireType::ThirtyTwoBit => keep!(fixed32, 0),
            WireType::LengthDelimited => keep!(bytes, Vec::<u8>::new()),
            // No proto3 schema can declare a group.
            WireType::StartGroup | WireType::EndGroup => {
                encoding::skip_field(wire, number, buf, depth)?;
            }
        }
        Ok(())
    }

    /// Ends with `..` if there are unknown fields. Their content is not shown, since it may be
    /// secret.
    pub(crate) fn finish_debug(&self, out: &mut fmt::DebugStruct<'_, '_>) -> fmt::Result {
        if self.0.is_some() { out.finish_non_exhaustive() } else { out.finish() }
    }
}
