//! What plugins are told about a pod.

use std::net::IpAddr;

use cri_api::v1::{PodSandboxConfig, PortMapping, Protocol};
use cri_api::{Error, Result, SandboxId};
use serde_json::{Value, json};

use super::config::Object;

/// The value of `CNI_ARGS`.
pub(super) fn args(id: &SandboxId, config: &PodSandboxConfig) -> Result<String> {
    let pod = config.metadata();
    let mut args = String::from("IgnoreUnknown=1");
    for (key, value) in [
        ("K8S_POD_NAMESPACE", pod.namespace.as_str()),
        ("K8S_POD_NAME", &pod.name),
        ("K8S_POD_INFRA_CONTAINER_ID", id),
        ("K8S_POD_UID", &pod.uid),
    ] {
        // `CNI_ARGS` has no escaping, so a value with `;` or `=` would inject further arguments.
        if value.contains([';', '=', '\0']) {
            return Err(Error::invalid_argument(format!(
                "{value:?} cannot be passed to CNI as {key}"
            )));
        }
        args.extend([";", key, "=", value]);
    }
    Ok(args)
}

/// Everything that a plugin can ask for in its `capabilities`.
pub(super) fn capabilities(config: &PodSandboxConfig) -> Result<Object> {
    let mut all = Object::new();
    let published = config.port_mappings.iter().filter(|mapping| mapping.host_port != 0);
    let ports = published.map(port_mapping).collect::<Result<Vec<_>>>()?;
    if !ports.is_empty() {
        all.insert("portMappings".into(), ports.into());
    }
    let mut bandwidth = Object::new();
    for direction in ["ingress", "egress"] {
        let key = format!("kubernetes.io/{direction}-bandwidth");
        let Some(text) = config.annotations.get(&key) else { continue };
        let rate = bits_per_second(text).ok_or_else(|| {
            Error::invalid_argument(format!("{key} is {text:?}, not a rate from 1k to 1P"))
        })?;
        bandwidth.insert(format!("{direction}Rate"), rate.into());
        // The bandwidth plugin requires a burst, and Kubernetes has no setting for one. This is the
        // value of containerd's `toCNIBandWidth`.
        bandwidth.insert(format!("{direction}Burst"), u32::MAX.into());
    }
    if !bandwidth.is_empty() {
        all.insert("bandwidth".into(), bandwidth.into());
    }
    if let Some(dns) = &config.dns_config {
        all.insert(
            "dns".into(),
            json!({"servers": dns.servers, "searches": dns.searches, "options": dns.options}),
        );
    }
    if !config.linux().cgroup_parent.is_empty() {
        all.insert("cgroupPath".into(), json!(config.linux().cgroup_parent));
    }
    all.insert("io.kubernetes.cri.pod-annotations".into(), json!(config.annotations));
    Ok(all)
}

fn port_mapping(mapping: &PortMapping) -> Result<Value> {
    let protocol = match mapping.protocol {
        Protocol::Tcp => "tcp",
        Protocol::Udp => "udp",
        Protocol::Sctp => "sctp",
        other => {
            return Err(Error::invalid_argument(format!(
                "unknown port protocol {}",
                other.number()
            )));
        }
    };
    if let Some(bad) =
        [mapping.host_port, mapping.container_port].iter().find(|port| !(1..=65535).contains(*port))
    {
        return Err(Error::invalid_argument(format!("port {bad} is not between 1 and 65535")));
    }
    if !mapping.host_ip.is_empty() && mapping.host_ip.parse::<IpAddr>().is_err() {
        return Err(Error::invalid_argument(format!(
            "host IP {:?} is not an address",
            mapping.host_ip
        )));
    }
    Ok(json!({
        "hostPort": mapping.host_port,
        "containerPort": mapping.container_port,
        "protocol": protocol,
        "hostIP": mapping.host_ip,
    }))
}

/// Parses a Kubernetes quantity such as `10M`, `1.5Gi` or `1e6`. It must be from 1k to 1P:
/// `minRsrc` and `maxRsrc` in containerd's `bandwidth` package.
fn bits_per_second(text: &str) -> Option<u64> {
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let suffix = &text[number.len()..];
    let power =
        |units: [&str; 6]| units.iter().position(|unit| *unit == suffix).map(|power| power as i32);
    let scale = power(["", "k", "M", "G", "T", "P"])
        .map(|power| 1000f64.powi(power))
        .or_else(|| power(["", "Ki", "Mi", "Gi", "Ti", "Pi"]).map(|power| 1024f64.powi(power)))?;
    let rate = number.parse::<f64>().ok()? * scale;
    (1e3..=1e15).contains(&rate).then_some(rate.round() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_are_kubernetes_quantities() {
        for (text, expected) in
            [("10M", 10_000_000), ("1.5Ki", 1536), ("1e6", 1_000_000), ("2000", 2000)]
        {
            assert_eq!(bits_per_second(text), Some(expected), "{text}");
        }
        for text in ["", "fast", "10Mb", "-5M", "999", "2P", "NaN", "１M"] {
            assert_eq!(bits_per_second(text), None, "{text}");
        }
    }
}
