//! Shorthands for messages that only wrap a value or two, so that setters take the value itself.

use super::{
    ContainerState, ContainerStateValue, ImageSpec, Int64Value, KeyValue, PodIp, PodSandboxState,
    PodSandboxStateValue, UInt64Value,
};
use crate::id::ImageId;

macro_rules! wrappers {
    ($($message:ident.$setter:ident($($value:ty),*);)*) => {$($(
        impl From<$value> for $message {
            fn from(value: $value) -> Self {
                Self::new().$setter(value)
            }
        }
    )*)*};
}

wrappers! {
    ContainerStateValue.with_state(ContainerState);
    ImageSpec.with_image(&str, String, &String, ImageId, &ImageId);
    Int64Value.with_value(i64);
    PodIp.with_ip(&str, String);
    PodSandboxStateValue.with_state(PodSandboxState);
    UInt64Value.with_value(u64);
}

impl<K: Into<String>, V: Into<Vec<u8>>> From<(K, V)> for KeyValue {
    fn from((key, value): (K, V)) -> Self {
        Self::new().with_key(key).with_value(value)
    }
}
