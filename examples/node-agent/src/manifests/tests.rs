use std::fs;
use std::path::Path;

use pod_runtime::Host;
use pod_runtime::spec::{PodExt, validate};

use super::decode::{Object, Rules, decode};
use super::directory::Directory;

const POD: &str = "\
apiVersion: v1
kind: Pod
metadata:
  name: web
spec:
  containers:
  - name: app
    image: busybox
    args: [café]
";
const JSON: &str = r#"{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"},
	"spec": {"containers": [{"name": "app", "image": "busybox", "args": ["caf\u00e9"]}]}}"#;

fn rules() -> Rules {
    let mut host = Host::new(Path::new("/state"));
    host.name = "node".into();
    host.owner = "owner".into();
    Rules { host, validate: std::sync::Arc::new(validate), static_pods: None }
}

fn uids<'a>(objects: impl Iterator<Item = &'a Object>) -> Vec<String> {
    let uid = |object: &Object| match object {
        Object::Pod(pod) => Some(pod.uid().to_owned()),
        _ => None,
    };
    objects.filter_map(uid).collect()
}

fn read(bytes: impl AsRef<[u8]>) -> Vec<String> {
    uids(decode(bytes.as_ref(), &rules()).unwrap().values())
}

fn fault(text: impl AsRef<[u8]>) -> String {
    let fault = decode(text.as_ref(), &rules()).err().expect("a fault");
    format!("{}: {}", fault.line.unwrap_or(0), fault.cause)
}

/// With another UID for the same file, an upgrade would replace every pod.
#[test]
fn the_uid_of_a_manifest_is_frozen() {
    assert_eq!(read(POD), ["78a6cf018872935a0a1a67a3a237d972"]);
}

#[test]
fn every_way_of_saving_gives_the_same_pod() {
    let exported = POD.replace("  name: web", "  name: web\n  uid: x\n  resourceVersion: '7'")
        + "    volumeMounts: [{name: kube-api-access-x, mountPath: /token}]\n"
        + "  volumes: [{name: kube-api-access-x, projected: {}}]\n  nodeName: elsewhere\n"
        + "status: {phase: Failed, fieldOfTheFuture: 1}\n";
    let marked = format!("\u{feff}{POD}");
    let expected = read(POD);
    assert_eq!(expected.len(), 1);
    for text in [
        POD.replace('\n', "\r\n"),
        format!("# note\n---\n{POD}---\n# nothing\n...\n"),
        JSON.into(),
        format!("// note\n{}", JSON.replace("\n", "\n  // note\n")),
        format!("[{JSON}]"),
        format!(r#"{{"kind": "List", "items": [{JSON}]}}"#),
        format!(r#"{JSON} {{"kind": "Secret", "apiVersion": "v1", "metadata": {{"name": "s"}}}}"#),
        marked.clone(),
        exported,
    ] {
        assert_eq!(read(&text), expected, "{text}");
    }
    for bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        let encode = |text: &str| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
        assert_eq!(read(encode(&marked)), expected);
        assert!(fault(encode(POD)).contains("with a byte order mark"));
    }
    assert_ne!(read(POD.replace("busybox", "nginx")), expected);
}

#[test]
fn aliases_cannot_blow_a_small_file_up() {
    let text = format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), "*a,".repeat(50));
    assert!(!fault(&text).contains("kind"), "it was expanded");
}

#[test]
fn a_null_among_texts_is_empty() {
    let with = |value: &str| {
        let maps = format!("metadata:\n  annotations: {{a: {value}}}\n  labels: {{b: {value}}}");
        read(POD.replace("metadata:", &maps) + &format!("    command: [{value}]"))
    };
    assert_eq!(with("null"), with("''"));
    assert_ne!(with("null"), read(POD));
}

#[test]
fn modes_are_octal() {
    let with = |mode| format!("{POD}  volumes: [{{name: v, projected: {{defaultMode: {mode}}}}}]");
    assert_eq!(read(with("0644")), read(with("420")));
    assert_eq!(read(with("420.0")), read(with("420")));
    assert_eq!(read(with("0o644")), read(with("420")));
}

#[test]
#[rustfmt::skip]
fn faults_name_line_and_cause() {
    for (text, expected) in [
        (format!("{POD}    comand: [ls]"), "10: spec.containers[0].comand: is not a known field"),
        (format!("{POD}    env:\n    - {{name: PIN, value: 1234}}"), "11: spec.containers[0].env[0].value: expected a string, found integer; put it in quotes"),
        (format!("{POD}  hostPID: true\n  hostUsers: false"), "10: spec.hostPID: cannot go with"),
        (POD.replace("    image: busybox\n", ""), "7: spec.containers[0].image: is required"),
        (POD.replace("web", "../web"), "4: metadata.name: must be"),
        (format!("{POD}---\nkind: Deployment"), "11: kind: \"Deployment\" is not supported"),
        (format!("{POD}---\n{POD}"), "14: metadata.name: Pod default/web is defined twice"),
        (format!("{POD}    image: again"), "10: "),
        (format!("{POD}    command: {}", "[".repeat(100_000)), "10: "),
        ("just words".into(), "1: kind: is required"),
    ] {
        assert!(fault(&text).starts_with(expected), "{}", fault(&text));
    }
    assert!(fault(POD.replacen(' ', "\u{a0}", 1)).ends_with("non-breaking space on line 1"));
    assert!(fault(b"kind: Pod\nname: caf\xe9").starts_with("2: the text is neither UTF-8"));
}

#[test]
fn a_bad_file_keeps_its_pod_and_a_deleted_one_does_not() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("web.yaml");
    let mut directory = Directory::new(dir.path().into(), rules());
    fs::write(&file, "kind: [").unwrap();
    assert!(directory.scan().incomplete);
    fs::write(&file, POD).unwrap();
    assert!(directory.scan().changed && !directory.scan().changed);
    for bad in ["kind: [".into(), String::new(), "#".repeat(11 << 20)] {
        fs::write(&file, bad).unwrap();
        let scan = directory.scan();
        assert!(scan.errors.first().unwrap().contains("web.yaml") && !scan.incomplete);
        assert_eq!(uids(directory.objects()), read(POD));
    }
    fs::remove_file(&file).unwrap();
    assert!(directory.scan().changed);
    assert_eq!(directory.objects().count(), 0);
}

#[test]
fn editors_files_and_copies_change_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let mut directory = Directory::new(dir.path().into(), rules());
    fs::write(dir.path().join("web.yaml"), POD).unwrap();
    let other = POD.replace("busybox", "nginx");
    for name in [".web.yaml.swp", "web.yaml~", "#web.yaml#", ".#web.yaml", "web.yaml.bak", "4913"] {
        fs::write(dir.path().join(name), &other).unwrap();
    }
    assert!(directory.scan().errors.is_empty());
    fs::write(dir.path().join("a copy.yaml"), &other).unwrap();
    assert!(directory.scan().errors.first().unwrap().contains("already defined in"));
    assert_eq!(uids(directory.objects()), read(POD));
}

#[test]
#[cfg(target_os = "linux")]
fn a_renamed_file_skips_the_wait_only_if_it_is_whole_and_stands_alone() {
    let dir = tempfile::tempdir().unwrap();
    let mut directory = Directory::new(dir.path().into(), rules());
    let mut arrives = |name: &str, text: &str| {
        fs::write(dir.path().join(name), text).unwrap();
        directory.add_renamed(name.as_ref()).map(|pods| pods.len())
    };
    let named = |name| POD.replace("web", name);
    let optional = "    envFrom: [{configMapRef: {name: m, optional: true}}]";
    assert_eq!(arrives("web.yaml", POD), Some(1));
    assert_eq!(arrives("web.yaml", &named("edited")), None);
    assert_eq!(arrives("copy.yaml", POD), None);
    assert_eq!(arrives("broken.yaml", "kind: ["), None);
    assert_eq!(arrives("backup.yaml~", &named("backup")), None);
    assert_eq!(arrives("refers.yaml", &(named("refers") + optional)), None);
    let _writer = fs::File::create(dir.path().join("open.yaml")).unwrap();
    assert_eq!(arrives("open.yaml", &named("open")), None);

    assert_eq!(uids(directory.objects()), read(POD));
    assert!(directory.scan().changed);
    assert_eq!(directory.objects().count(), 4, "edited, web from its copy, refers and open");
}
