//! `Debug` for the checked replies, which hides what the messages' own `Debug` hides.

use std::collections::BTreeMap;
use std::fmt::{self, Debug};

use crate::types::{Container, ContainerStatus, Sandbox, SandboxStatus};

/// Kubernetes' `LastAppliedConfigAnnotation`. kubectl stores a pod's whole manifest in it,
/// environment values included.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

struct Annotations<'a>(&'a BTreeMap<String, String>);

impl Debug for Annotations<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut map = f.debug_map();
        for (key, value) in self.0 {
            match key.as_str() {
                LAST_APPLIED => map.entry(key, &format_args!("<hidden>")),
                _ => map.entry(key, value),
            };
        }
        map.finish()
    }
}

/// Implements `Debug` from a list of every field except `annotations`. A field that is missing from
/// the list is a compile error.
macro_rules! redacted {
    ($($name:ident { $($field:ident)* })*) => {$(
        impl Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let Self { $($field,)* annotations } = self;
                f.debug_struct(stringify!($name))
                    $(.field(stringify!($field), $field))*
                    .field("annotations", &Annotations(annotations))
                    .finish()
            }
        }
    )*};
}

redacted! {
    Container { id sandbox_id name attempt image image_ref image_id state created_at labels }
    ContainerStatus {
        id name attempt state created_at started_at finished_at exit_code reason message image
        image_ref image_id labels mounts log_path resources user stop_signal
    }
    Sandbox { id pod attempt state created_at labels runtime_handler }
    SandboxStatus { id pod attempt state created_at ips namespaces labels runtime_handler }
}
