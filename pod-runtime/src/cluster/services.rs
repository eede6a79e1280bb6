//! The environment variables that announce a Service.

use k8s_openapi::api::core::v1::Service;

use crate::spec::{list, non_empty};

/// The kubelet's `envvars.FromServices`: Kubernetes' own variables, then those in the style of
/// Docker's links. A headless Service has none.
pub(super) fn variables(name: &str, service: &Service) -> Vec<(String, String)> {
    let Some(spec) = &service.spec else { return Vec::new() };
    let Some(ip) = non_empty(&spec.cluster_ip).filter(|ip| *ip != "None") else {
        return Vec::new();
    };
    let to_env_name = |name: &str| name.to_uppercase().replace('-', "_");
    let prefix = to_env_name(name);
    let mut variables = Vec::new();
    let mut set =
        |name: &str, value: &str| variables.push((format!("{prefix}_{name}"), value.into()));
    set("SERVICE_HOST", ip);
    for (index, port) in list(&spec.ports).iter().enumerate() {
        let number = port.port.to_string();
        let protocol = non_empty(&port.protocol).unwrap_or("TCP");
        let host = if ip.contains(':') { format!("[{ip}]") } else { ip.to_owned() };
        let url = format!("{}://{host}:{number}", protocol.to_lowercase());
        if index == 0 {
            set("SERVICE_PORT", &number);
            set("PORT", &url);
        }
        if let Some(name) = non_empty(&port.name) {
            set(&format!("SERVICE_PORT_{}", to_env_name(name)), &number);
        }
        let link = format!("PORT_{number}_{protocol}");
        set(&link, &url);
        set(&format!("{link}_PROTO"), &protocol.to_lowercase());
        set(&format!("{link}_PORT"), &number);
        set(&format!("{link}_ADDR"), ip);
    }
    variables
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    fn variables(ip: &str) -> Vec<String> {
        let ports = json!([{"name": "dns-udp", "port": 53, "protocol": "UDP"}]);
        let service =
            json!({"metadata": {"name": "my-dns"}, "spec": {"clusterIP": ip, "ports": ports}});
        let variables = super::variables("my-dns", &serde_json::from_value(service).unwrap());
        variables.into_iter().map(|(name, value)| format!("{name}={value}")).collect()
    }

    #[test]
    fn a_service_with_an_address_is_announced() {
        let expected = [
            "MY_DNS_SERVICE_HOST=fd00::a",
            "MY_DNS_SERVICE_PORT=53",
            "MY_DNS_PORT=udp://[fd00::a]:53",
            "MY_DNS_SERVICE_PORT_DNS_UDP=53",
            "MY_DNS_PORT_53_UDP=udp://[fd00::a]:53",
            "MY_DNS_PORT_53_UDP_PROTO=udp",
            "MY_DNS_PORT_53_UDP_PORT=53",
            "MY_DNS_PORT_53_UDP_ADDR=fd00::a",
        ];
        assert_eq!(variables("fd00::a"), expected);
        assert!(variables("None").is_empty() && variables("").is_empty());
    }
}
