//! serde for the fields that lack it. serde's feature `rc` would cover `Arc`, but for every crate of
//! the user's program.

use serde::Serializer;

pub(crate) fn text<S: Serializer>(error: &cri_api::Error, output: S) -> Result<S::Ok, S::Error> {
    output.collect_str(error)
}

pub(crate) mod arc {
    use std::sync::Arc;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub(crate) fn serialize<T: Serialize, S: Serializer>(
        value: &Arc<T>,
        output: S,
    ) -> Result<S::Ok, S::Error> {
        T::serialize(value, output)
    }

    pub(crate) fn deserialize<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
        input: D,
    ) -> Result<Arc<T>, D::Error> {
        T::deserialize(input).map(Arc::new)
    }
}

pub(crate) mod arcs {
    use std::sync::Arc;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub(crate) fn serialize<T: Serialize, S: Serializer>(
        values: &[Arc<T>],
        output: S,
    ) -> Result<S::Ok, S::Error> {
        output.collect_seq(values.iter().map(|value| &**value))
    }

    pub(crate) fn deserialize<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
        input: D,
    ) -> Result<Vec<Arc<T>>, D::Error> {
        Ok(Vec::<T>::deserialize(input)?.into_iter().map(Arc::new).collect())
    }
}
