use cri_api::v1::*;
use serde_json::{from_value, json, to_value};

#[test]
fn both_spellings_read_alike_and_write_back_for_crictl() {
    let snake = json!({
        "metadata": {"name": "web", "attempt": 1},
        "image": {"image": "busybox"},
        "envs": [{"key": "A", "value": "b"}],
        "log_path": "web.log",
        "mounts": [{"propagation": 2, "uidMappings": [{"host_id": 7}]}],
        "CDI_devices": [{"name": "gpu"}],
        "stop_signal": 10,
        "linux": {
            "resources": {"memory_limit_in_bytes": 8_589_934_592_i64},
            "security_context": {
                "run_as_user": {},
                "supplemental_groups": [4, 5],
                "seccomp": {"profile_type": 1},
            },
        },
    });
    let camel = json!({
        "metadata": {"name": "web", "attempt": "1"},
        "image": {"image": "busybox"},
        "envs": [{"key": "A", "value": "b"}],
        "logPath": "web.log",
        "mounts": [{"propagation": "PROPAGATION_BIDIRECTIONAL", "uid_mappings": [{"hostId": 7}]}],
        "CDIDevices": [{"name": "gpu"}],
        "stopSignal": "SIGINT",
        "labels": null,
        "windows": null,
        "a_key_of_some_other_version": {"x": [1]},
        "linux": {
            "resources": {"memoryLimitInBytes": "8589934592"},
            "securityContext": {
                "runAsUser": {"value": "0"},
                "supplementalGroups": ["4", 5],
                "seccomp": {"profileType": "Unconfined"},
            },
        },
    });
    let config: ContainerConfig = from_value(snake.clone()).unwrap();
    assert_eq!(config.stop_signal, Signal::Sigint);
    assert_eq!(config.envs[0].value, b"b");
    assert_eq!(config.linux().resources().memory_limit_in_bytes, 8 << 30);
    assert_eq!(config.linux().security_context().run_as_user, Some(0.into()));
    assert_eq!(from_value::<ContainerConfig>(camel).unwrap(), config);
    assert_eq!(to_value(&config).unwrap(), snake);
}

#[test]
fn signal_names_are_read_with_and_without_their_prefix() {
    for signal in (0..=65).map(Signal::from_number) {
        for name in [format!("{signal}"), format!("SIGNAL_{signal}")] {
            assert_eq!(from_value::<Signal>(json!(name)).unwrap(), signal);
        }
    }
    assert_eq!(Signal::Sigterm.to_string(), "SIGTERM");
    assert_eq!(Signal::RuntimeDefault.to_string(), "RUNTIME_DEFAULT");
    for bad in ["SIGNAL_", "SIGNAL_TERM", "SIGNAL_SIGNAL_SIGTERM"] {
        assert!(from_value::<Signal>(json!(bad)).is_err(), "{bad}");
    }
}

#[test]
fn binary_values_and_newer_enum_numbers_come_back() {
    let written = json!({"envs": [{"key": "A", "value": [128, 255]}], "stop_signal": 99});
    let config: ContainerConfig = from_value(written.clone()).unwrap();
    assert_eq!(config.envs[0].value, [128, 255]);
    assert_ne!(config.stop_signal, Signal::RuntimeDefault);
    assert_eq!(to_value(&config).unwrap(), written);
}

#[test]
fn bad_values_are_errors_that_say_what_fits() {
    for (input, expected) in [
        (json!({"network": "HOST"}), "`POD`, `CONTAINER`, `NODE`, `TARGET`"),
        (json!({"network": 1_u64 << 32}), "fits i32"),
        (json!({"userns_options": {"uids": [{"length": -1}]}}), "fits u32"),
        (json!({"userns_options": 3}), "the fields of UserNamespace"),
    ] {
        let error = from_value::<NamespaceOption>(input).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
