//! The ways in which `Debug` shows a field. Unset fields are left out, except enums, whose zero
//! value has a meaning.

use std::collections::BTreeMap;
use std::fmt::{self, Debug, DebugStruct};

use super::field::Field;

/// Kubernetes' `LastAppliedConfigAnnotation`. kubectl stores a pod's whole manifest in it,
/// environment values included.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

struct Hidden;

impl Debug for Hidden {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

pub(crate) fn always(out: &mut DebugStruct<'_, '_>, name: &str, value: &dyn Debug) {
    out.field(name.trim_start_matches("r#"), value);
}

pub(crate) fn if_set(out: &mut DebugStruct<'_, '_>, name: &str, value: &(impl Field + Debug)) {
    if !value.is_unset() {
        always(out, name, value);
    }
}

pub(crate) fn secret(out: &mut DebugStruct<'_, '_>, name: &str, value: &impl Field) {
    if !value.is_unset() {
        always(out, name, &Hidden);
    }
}

pub(crate) fn keys(out: &mut DebugStruct<'_, '_>, name: &str, map: &BTreeMap<String, String>) {
    map_hiding(out, name, map, |_| true);
}

pub(crate) fn annotations(
    out: &mut DebugStruct<'_, '_>,
    name: &str,
    map: &BTreeMap<String, String>,
) {
    map_hiding(out, name, map, |key| key == LAST_APPLIED);
}

fn map_hiding(
    out: &mut DebugStruct<'_, '_>,
    name: &str,
    map: &BTreeMap<String, String>,
    hide: fn(&str) -> bool,
) {
    let shown: BTreeMap<_, &dyn Debug> = map
        .iter()
        .map(|(key, value)| (key, if hide(key) { &Hidden as &dyn Debug } else { value }))
        .collect();
    if !shown.is_empty() {
        always(out, name, &shown);
    }
}
