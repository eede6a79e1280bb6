//! Documents to Kubernetes objects.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use examples_common::lock;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use k8s_openapi::api::node::v1::RuntimeClass;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use pod_runtime::Host;
use pod_runtime::spec::{FieldError, ParsedPod, derive_uid};
use pod_runtime::static_pods::StaticPods;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::syntax::{self, ManifestError, join};

/// The API server adds a volume with this prefix to every pod. It means nothing without one.
const API_ACCESS_VOLUME: &str = "kube-api-access-";
/// This annotation repeats the whole manifest.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

type Validator = dyn Fn(&ParsedPod) -> Vec<FieldError> + Send + Sync;

/// The node that manifests are read for.
pub(crate) struct Rules {
    pub host: Host,
    pub validate: Arc<Validator>,
    /// Set if the files are the kubelet's static pods.
    pub static_pods: Option<Mutex<StaticPods>>,
}

impl Rules {
    /// Takes files sorted by name, and orders them so that the first wins when two define the same
    /// pod. Among static pods the kubelet runs the last, and taking over from it must not switch a
    /// pod to another file's spec.
    pub(super) fn by_precedence<T>(&self, files: impl IntoIterator<Item = T>) -> Vec<T> {
        let mut files = Vec::from_iter(files);
        if self.static_pods.is_some() {
            files.reverse();
        }
        files
    }
}

#[derive(Clone, PartialEq)]
pub(super) enum Object {
    Pod(Arc<Pod>),
    ConfigMap(Box<ConfigMap>),
    Secret(Box<Secret>),
    RuntimeClass(Box<RuntimeClass>),
}

/// An object's kind, namespace and name.
pub(super) type Key = (&'static str, String, String);

impl Object {
    pub(super) fn key(&self) -> Key {
        let (kind, metadata) = match self {
            Self::Pod(pod) => ("Pod", &pod.metadata),
            Self::ConfigMap(map) => ("ConfigMap", &map.metadata),
            Self::Secret(secret) => ("Secret", &secret.metadata),
            Self::RuntimeClass(class) => ("RuntimeClass", &class.metadata),
        };
        let namespace =
            metadata.namespace.clone().filter(|it| !it.is_empty() && kind != "RuntimeClass");
        let name = metadata.name.clone().unwrap_or_default();
        (kind, namespace.unwrap_or("default".into()), name)
    }
}

/// Reads every object of a file, or finds the first fault.
pub(super) fn decode(bytes: &[u8], rules: &Rules) -> Result<BTreeMap<Key, Object>, ManifestError> {
    let mut objects = BTreeMap::new();
    for document in syntax::parse(bytes)? {
        let place = Place { lines: &document.lines, path: String::new() };
        collect(document.value, &place, rules, &mut objects)?;
    }
    Ok(objects)
}

/// Reads a static pod as the kubelet does: only the first document counts, it must be a Pod, and
/// unknown fields are ignored.
pub(super) fn decode_static(
    bytes: &[u8],
    modified: SystemTime,
    rules: &Rules,
    static_pods: &Mutex<StaticPods>,
) -> Result<BTreeMap<Key, Object>, ManifestError> {
    let first = syntax::parse(bytes)?.into_iter().find(|document| !document.value.is_null());
    let mut document =
        first.ok_or(ManifestError { line: None, cause: "the file holds no Pod".into() })?;
    let place = Place { lines: &document.lines, path: String::new() };
    if document.value["kind"] != "Pod" {
        return Err(place.fault("kind", "must be Pod"));
    }
    let refuse = |problem: &FieldError| place.fault(&problem.field, &problem.cause);
    let pod = lenient(&mut document.value, &place)?;
    let pod = Arc::new(lock(static_pods).complete(pod, modified).map_err(|it| refuse(&it))?);
    if let Some(problem) = (rules.validate)(&ParsedPod::new(pod.clone())).first() {
        return Err(refuse(problem));
    }
    let object = Object::Pod(pod);
    Ok([(object.key(), object)].into())
}

/// Where in its document an object is.
struct Place<'a> {
    lines: &'a HashMap<String, u64>,
    path: String,
}

impl Place<'_> {
    /// An error at the field's line or, if the field is missing, at that of its nearest ancestor.
    fn fault(&self, field: &str, cause: impl std::fmt::Display) -> ManifestError {
        let path = join(&self.path, field);
        let ends = path.rmatch_indices(['.', '[']).map(|(end, _)| end);
        let mut ancestors = std::iter::once(path.len()).chain(ends).chain([0]);
        let line = ancestors.find_map(|end| self.lines.get(&path[..end]).copied());
        ManifestError { line, cause: format!("{field}: {cause}") }
    }
}

fn collect(
    mut value: Value,
    place: &Place<'_>,
    rules: &Rules,
    objects: &mut BTreeMap<Key, Object>,
) -> Result<(), ManifestError> {
    let kind = value["kind"].as_str().unwrap_or_default().to_owned();
    let mut collect_items = |items: Value, path: String| {
        let items = if let Value::Array(items) = items { items } else { Vec::new() };
        items.into_iter().enumerate().try_for_each(|(index, mut item)| {
            // The API server leaves the kind out of the items of a PodList.
            if let (Some(kind @ "Pod"), Some(item)) =
                (kind.strip_suffix("List"), item.as_object_mut())
            {
                item.entry("kind").or_insert(kind.into());
                item.entry("apiVersion").or_insert("v1".into());
            }
            let place = Place { lines: place.lines, path: format!("{path}[{index}]") };
            collect(item, &place, rules, objects)
        })
    };
    let object = match kind.as_str() {
        _ if value.is_null() => return Ok(()),
        _ if value.is_array() => return collect_items(value, place.path.clone()),
        "List" | "PodList" if value["items"].is_array() => {
            return collect_items(value["items"].take(), join(&place.path, "items"));
        }
        "List" | "PodList" => return Err(place.fault("items", "must be a list")),
        "Pod" => Object::Pod(pod(typed(value, place)?, place, rules)?.into()),
        "ConfigMap" => Object::ConfigMap(typed(value, place)?),
        "Secret" => Object::Secret(merge_string_data(typed(value, place)?)),
        "RuntimeClass" => Object::RuntimeClass(typed(value, place)?),
        "" => return Err(place.fault("kind", "is required; a manifest starts with `kind: Pod`")),
        _ => {
            let known = "Pod, ConfigMap, Secret, RuntimeClass or List";
            return Err(place.fault("kind", format!("{kind:?} is not supported; use {known}")));
        }
    };
    let (kind, namespace, name) = object.key();
    if name.is_empty() {
        return Err(place.fault("metadata.name", "is required"));
    }
    if objects.insert(object.key(), object).is_some() {
        let cause = format!("{kind} {namespace}/{name} is defined twice");
        return Err(place.fault("metadata.name", cause));
    }
    Ok(())
}

/// Deserializes strictly: a field that does not survive the round trip is unknown.
fn typed<T: DeserializeOwned + Serialize>(
    mut value: Value,
    place: &Place<'_>,
) -> Result<T, ManifestError> {
    let object: T = lenient(&mut value, place)?;
    let kept = serde_json::to_value(&object).unwrap_or_default();
    match lost_field(&value, &kept, "") {
        Some(field) => {
            Err(place.fault(&field, "is not a known field; check its spelling and indent"))
        }
        None => Ok(object),
    }
}

fn lenient<T: DeserializeOwned>(value: &mut Value, place: &Place<'_>) -> Result<T, ManifestError> {
    value.as_object_mut().and_then(|object| object.remove("status"));
    empty_for_null(value);
    serde_path_to_error::deserialize(&*value).map_err(|error| {
        place.fault(&error.path().to_string(), without_value(&error.inner().to_string()))
    })
}

/// Templates leave values out, as in `annotations: {checksum: }`. Go reads such a null as empty
/// text.
fn empty_for_null(value: &mut Value) {
    const OF_TEXT: [&str; 9] = [
        "annotations",
        "labels",
        "nodeSelector",
        "matchLabels",
        "volumeAttributes",
        "data",
        "stringData",
        "command",
        "args",
    ];
    fn children(value: &mut Value) -> Vec<&mut Value> {
        match value {
            Value::Object(fields) => fields.values_mut().collect(),
            Value::Array(items) => items.iter_mut().collect(),
            _ => Vec::new(),
        }
    }
    for key in OF_TEXT {
        let texts = value.get_mut(key).into_iter().flat_map(children);
        texts.filter(|text| text.is_null()).for_each(|text| *text = "".into());
    }
    children(value).into_iter().for_each(empty_for_null);
}

/// Rewrites serde's message without the offending value, which may be a secret.
fn without_value(message: &str) -> String {
    let found = message.strip_prefix("invalid type: ").or(message.strip_prefix("invalid value: "));
    let Some((found, expected)) = found.and_then(|rest| rest.rsplit_once(", expected ")) else {
        return message.into();
    };
    let found = found.split(['`', '"']).next().unwrap_or_default().trim();
    let expected = if matches!(expected, "i32" | "i64") { "a whole number" } else { expected };
    let unquoted = expected == "a string" && !matches!(found, "map" | "sequence" | "null");
    format!(
        "expected {expected}, found {found}{}",
        if unquoted { "; put it in quotes" } else { "" }
    )
}

fn lost_field(input: &Value, kept: &Value, path: &str) -> Option<String> {
    match input {
        Value::Object(fields) => fields.iter().find_map(|(key, value)| match kept.get(key) {
            Some(kept) => lost_field(value, kept, &join(path, key)),
            None => (!value.is_null()).then(|| join(path, key)),
        }),
        Value::Array(items) => (items.iter().enumerate())
            .find_map(|(index, item)| lost_field(item, &kept[index], &format!("{path}[{index}]"))),
        _ => None,
    }
}

/// Validates a pod, drops what only a cluster gives meaning to, and derives its UID from the
/// rest. So any edit makes a new pod, while moving or reformatting the file does not.
fn pod(mut pod: Pod, place: &Place<'_>, rules: &Rules) -> Result<Pod, ManifestError> {
    let ObjectMeta { name, namespace, labels, mut annotations, .. } = pod.metadata;
    annotations.as_mut().and_then(|annotations| annotations.remove(LAST_APPLIED));
    pod.metadata = ObjectMeta {
        name,
        namespace: namespace.filter(|it| !it.is_empty()).or(Some("default".into())),
        labels: labels.filter(|labels| !labels.is_empty()),
        annotations: annotations.filter(|annotations| !annotations.is_empty()),
        uid: Some(rules.host.owner.clone()),
        ..ObjectMeta::default()
    };
    if let Some(problem) = (rules.validate)(&ParsedPod::new(pod.clone())).first() {
        return Err(place.fault(&problem.field, &problem.cause));
    }
    let spec = pod.spec.get_or_insert_default();
    spec.node_name = Some(rules.host.name.clone());
    remove(&mut spec.volumes, |volume| volume.name.starts_with(API_ACCESS_VOLUME));
    for container in spec.init_containers.iter_mut().flatten().chain(&mut spec.containers) {
        remove(&mut container.volume_mounts, |mount| mount.name.starts_with(API_ACCESS_VOLUME));
    }
    pod.metadata.uid = Some(derive_uid(&pod));
    Ok(pod)
}

fn remove<T>(list: &mut Option<Vec<T>>, unwanted: impl Fn(&T) -> bool) {
    list.iter_mut().for_each(|items| items.retain(|item| !unwanted(item)));
    list.take_if(|items| items.is_empty());
}

fn merge_string_data(mut secret: Box<Secret>) -> Box<Secret> {
    let plain = secret.string_data.take().into_iter().flatten();
    let data = secret.data.get_or_insert_default();
    data.extend(plain.map(|(key, value)| (key, ByteString(value.into_bytes()))));
    secret
}
