// Generated from proto/ by `cargo run -p cri-codegen`. Do not edit.

use super::*;

/// A signed number for which absent and zero differ.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Int64Value {
    /// The number.
    pub value: i64,
    unknown_fields: UnknownFields,
}

impl Int64Value {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            value: 0,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`value`](#structfield.value).
    #[must_use]
    pub fn with_value(mut self, value: i64) -> Self {
        self.value = value;
        self
    }
}

message!(Int64Value {
    1 value "value" if_set,
});

/// An unsigned number for which absent and zero differ.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct UInt64Value {
    /// The number.
    pub value: u64,
    unknown_fields: UnknownFields,
}

impl UInt64Value {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            value: 0,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`value`](#structfield.value).
    #[must_use]
    pub fn with_value(mut self, value: u64) -> Self {
        self.value = value;
        self
    }
}

message!(UInt64Value {
    1 value "value" if_set,
});

/// Names an image.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct ImageSpec {
    /// A tag, a digest reference or an image id.
    pub image: String,
    /// Hints for choosing or fetching the image, free in form.
    pub annotations: BTreeMap<String, String>,
    /// The name as the pod's author wrote it, before any resolving.
    pub user_specified_image: String,
    /// The handler that the image is meant for. Empty means the default one.
    pub runtime_handler: String,
    /// The digest reference of the image, when the caller knows it.
    pub image_ref: String,
    unknown_fields: UnknownFields,
}

impl ImageSpec {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            image: <String>::new(),
            annotations: BTreeMap::new(),
            user_specified_image: <String>::new(),
            runtime_handler: <String>::new(),
            image_ref: <String>::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`image`](#structfield.image).
    #[must_use]
    pub fn with_image(mut self, value: impl Into<String>) -> Self {
        self.image = value.into();
        self
    }

    /// Sets [`annotations`](#structfield.annotations).
    #[must_use]
    pub fn with_annotations(mut self, value: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self {
        self.annotations = value.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        self
    }

    /// Sets [`user_specified_image`](#structfield.user_specified_image).
    #[must_use]
    pub fn with_user_specified_image(mut self, value: impl Into<String>) -> Self {
        self.user_specified_image = value.into();
        self
    }

    /// Sets [`runtime_handler`](#structfield.runtime_handler).
    #[must_use]
    pub fn with_runtime_handler(mut self, value: impl Into<String>) -> Self {
        self.runtime_handler = value.into();
        self
    }

    /// Sets [`image_ref`](#structfield.image_ref).
    #[must_use]
    pub fn with_image_ref(mut self, value: impl Into<String>) -> Self {
        self.image_ref = value.into();
        self
    }
}

message!(ImageSpec {
    1 image "image" if_set,
    2 annotations "annotations" annotations,
    18 user_specified_image "user_specified_image" if_set,
    19 runtime_handler "runtime_handler" if_set,
    20 image_ref "image_ref" if_set,
});
