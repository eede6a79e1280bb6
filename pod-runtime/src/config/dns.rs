//! A pod's host name, resolver settings and hosts file.

use anyhow::{Result, ensure};
use cri_api::v1::DnsConfig;
use k8s_openapi::api::core::v1::Pod;

use crate::host::Host;
use crate::spec::{PodExt, list, non_empty, text};

/// Kubernetes' `MaxDNSNameservers`. The C library reads no more than this.
const MAX_SERVERS: usize = 3;

const STANDARD_HOSTS: &str = "127.0.0.1\tlocalhost
::1\tlocalhost ip6-localhost ip6-loopback
fe00::0\tip6-localnet
fe00::0\tip6-mcastprefix
fe00::1\tip6-allnodes
fe00::2\tip6-allrouters
";

/// Cut to the length of a DNS label, as in the kubelet's `truncatePodHostnameIfNeeded`.
fn hostname(pod: &Pod) -> String {
    let name: String =
        non_empty(&pod.spec().hostname).unwrap_or(pod.name()).chars().take(63).collect();
    name.trim_end_matches(['-', '.']).into()
}

fn qualified_name(host: &Host, pod: &Pod) -> Option<String> {
    let subdomain = non_empty(&pod.spec().subdomain)?;
    Some(format!("{}.{subdomain}.{}.svc.{}", hostname(pod), pod.namespace(), host.cluster_domain))
}

pub(super) fn kernel_hostname(host: &Host, pod: &Pod) -> Result<String> {
    let qualified =
        qualified_name(host, pod).filter(|_| pod.spec().set_hostname_as_fqdn == Some(true));
    let name = qualified.unwrap_or_else(|| hostname(pod));
    ensure!(name.len() <= 64, "setHostnameAsFQDN: {name:?} is longer than 64 characters");
    Ok(name)
}

/// The kubelet's `GetPodDNS`. `node_conf` is the text of the node's `resolv.conf`.
pub(crate) fn resolver(host: &Host, pod: &Pod, node_conf: &str) -> DnsConfig {
    let policy = text(&pod.spec().dns_policy);
    let mut dns = if policy == "None" { DnsConfig::new() } else { parse(node_conf) };
    let cluster_first = match policy {
        "None" | "Default" => false,
        "ClusterFirstWithHostNet" => true,
        _ => !pod.host_network(),
    };
    if cluster_first && !host.cluster_dns.is_empty() {
        dns.servers = host.cluster_dns.iter().map(ToString::to_string).collect();
        let services = format!("svc.{}", host.cluster_domain);
        let searches =
            [format!("{}.{services}", pod.namespace()), services, host.cluster_domain.clone()];
        dns.searches.splice(..0, searches);
        dns.options = vec!["ndots:5".into()];
    }
    if let Some(extra) = &pod.spec().dns_config {
        add_missing(&mut dns.servers, list(&extra.nameservers));
        add_missing(&mut dns.searches, list(&extra.searches));
        for option in list(&extra.options) {
            let name = text(&option.name);
            dns.options.retain(|old| old.split(':').next() != Some(name));
            dns.options
                .push(non_empty(&option.value).map_or(name.into(), |v| format!("{name}:{v}")));
        }
    }
    dns.servers.truncate(MAX_SERVERS);
    dns
}

/// The pod's `/etc/hosts`, as the kubelet's `ensureHostsFile` writes it. With `hostNetwork`, it
/// extends the node's own.
pub(crate) fn hosts_file(host: &Host, pod: &Pod, ips: &[String], node_hosts: &str) -> String {
    let mut file = String::from("# Written by node-agent.\n");
    if pod.host_network() {
        file += node_hosts.trim_end();
        file += "\n";
    } else {
        file += STANDARD_HOSTS;
        let names: Vec<_> = qualified_name(host, pod).into_iter().chain([hostname(pod)]).collect();
        file.extend(ips.iter().map(|ip| format!("{ip}\t{}\n", names.join("\t"))));
    }
    let aliases = list(&pod.spec().host_aliases).iter();
    file.extend(
        aliases.map(|alias| format!("{}\t{}\n", alias.ip, list(&alias.hostnames).join("\t"))),
    );
    file
}

fn parse(conf: &str) -> DnsConfig {
    let mut dns = DnsConfig::new();
    for line in conf.lines() {
        let mut words = line.split(['#', ';']).next().unwrap_or_default().split_whitespace();
        match words.next() {
            Some("nameserver") => dns.servers.extend(words.next().map(Into::into)),
            Some("search") => dns.searches = words.filter(|w| *w != ".").map(Into::into).collect(),
            Some("options") => dns.options.extend(words.map(Into::into)),
            _ => {}
        }
    }
    dns
}

fn add_missing(items: &mut Vec<String>, more: &[String]) {
    for item in more {
        if !items.contains(item) {
            items.push(item.clone());
        }
    }
}
