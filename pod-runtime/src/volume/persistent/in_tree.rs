//! The old in-tree kinds of volume that have no translation to CSI. A pod waits, with advice.

use serde::Serialize;

/// Each kind, with the CSI driver that has taken its place.
const DRIVERS: [(&str, &str); 3] =
    [("cephfs", "cephfs.csi.ceph.com"), ("iscsi", "iscsi.csi.k8s.io"), ("rbd", "rbd.csi.ceph.com")];

const WITHOUT_SUCCESSOR: [&str; 8] = [
    "fc",
    "flexVolume",
    "flocker",
    "glusterfs",
    "photonPersistentDisk",
    "quobyte",
    "scaleIO",
    "storageos",
];

/// What to use instead, if a pod's volume or a PersistentVolume's spec is of such a kind.
pub(super) fn advice(source: &impl Serialize) -> Option<String> {
    let source = serde_json::to_value(source).ok()?;
    let has = |kind: &str| source.get(kind).is_some();
    if has("gitRepo") {
        return Some(
            "gitRepo is not served: use an emptyDir, and clone into it in an init container".into(),
        );
    }
    if let Some((kind, driver)) = DRIVERS.into_iter().find(|(kind, _)| has(kind)) {
        return Some(format!(
            "{kind} needs the CSI driver {driver}: install it, and use a claim on a csi volume of that driver"
        ));
    }
    let kind = WITHOUT_SUCCESSOR.into_iter().find(|kind| has(kind))?;
    Some(format!(
        "{kind} is not served: use a claim on a csi volume, with the storage's CSI driver"
    ))
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Volume;

    use super::*;

    #[test]
    fn each_kind_has_the_name_that_the_api_gives_it() {
        let kinds = DRIVERS.map(|(kind, _)| kind).into_iter().chain(WITHOUT_SUCCESSOR);
        for kind in kinds.chain(["gitRepo"]) {
            let volume: Volume = serde_saphyr::from_str(&format!("{kind}: {{}}")).unwrap();
            assert!(advice(&volume).unwrap().starts_with(kind));
        }
        assert_eq!(advice(&Volume::default()), None);
    }
}
