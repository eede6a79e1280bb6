//! Chooses the node's address when nobody gives one.

use std::net::{IpAddr, Ipv4Addr, ToSocketAddrs};

/// The kubelet's `ChooseHostInterface`: an address of the interface that has the default route,
/// IPv4 before IPv6. With no such route the kubelet gives up; this takes any interface that is up,
/// and loopback only if there is none.
pub(crate) fn discover() -> IpAddr {
    let mut interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    // Prefer a low index. Bridges and other virtual interfaces are created after the physical ones.
    interfaces.sort_by_key(|interface| (!interface.is_oper_up(), interface.index));
    let addresses = interfaces.iter().map(|interface| (interface.name.as_str(), interface.ip()));
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    choose(&Vec::from_iter(addresses), &read("/proc/net/route"), &read("/proc/net/ipv6_route"))
}

/// An address of this machine that `name` resolves to, IPv4 before IPv6. This blocks.
pub(crate) fn of_name(name: &str) -> Option<IpAddr> {
    let interfaces = if_addrs::get_if_addrs().ok()?;
    let is_own = |ip: &IpAddr| is_global_unicast(ip) && interfaces.iter().any(|it| it.ip() == *ip);
    let resolved = (name, 0).to_socket_addrs().ok()?.map(|address| address.ip());
    resolved.filter(is_own).min_by_key(IpAddr::is_ipv6)
}

/// The routing tables are the text of `/proc/net/route` and `/proc/net/ipv6_route`. The procfs
/// crate cannot read the second.
fn choose(addresses: &[(&str, IpAddr)], ipv4_routes: &str, ipv6_routes: &str) -> IpAddr {
    let is_zero = |hex: &str| hex.bytes().all(|digit| digit == b'0');
    let rows = |table| str::lines(table).map(|row| Vec::from_iter(row.split_whitespace()));
    let ipv4 = rows(ipv4_routes).filter_map(|row| match row[..] {
        [interface, _, _, _, _, _, _, mask, ..] if is_zero(mask) => Some((interface, true)),
        _ => None,
    });
    let ipv6 = rows(ipv6_routes).filter_map(|row| match row[..] {
        [_, prefix, .., interface] if is_zero(prefix) => Some((interface, false)),
        _ => None,
    });
    let usable = || addresses.iter().filter(|(_, ip)| is_global_unicast(ip));
    let routed = ipv4.chain(ipv6).find_map(|(interface, is_ipv4)| {
        usable().find(|(name, ip)| *name == interface && ip.is_ipv4() == is_ipv4)
    });
    let chosen = routed.or_else(|| usable().min_by_key(|(_, ip)| ip.is_ipv6()));
    chosen.map_or(Ipv4Addr::LOCALHOST.into(), |(_, ip)| *ip)
}

/// Go's `IsGlobalUnicast`, for which private addresses count too.
fn is_global_unicast(ip: &IpAddr) -> bool {
    let is_link_local = match ip {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    };
    !(is_link_local || ip.is_loopback() || ip.is_unspecified() || ip.is_multicast())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_route_decides_and_loopback_comes_last() {
        let addresses = [
            ("lo", "127.0.0.1"),
            ("a", "fe80::1"),
            ("a", "2001:db8::1"),
            ("a", "192.0.2.1"),
            ("b", "198.51.100.1"),
        ];
        let addresses = addresses.map(|(name, ip)| (name, ip.parse().unwrap()));
        let local = "Iface Destination Gateway Flags RefCnt Use Metric Mask MTU Window IRTT
            a 000200C0 00000000 0001 0 0 0 00FFFFFF 0 0 0\n";
        let ipv4 = format!("{local}b 00000000 FE6433C6 0003 0 0 0 00000000 0 0 0");
        let zero = "0".repeat(32);
        let ipv6 = format!("{zero} 00 {zero} 00 {zero} 00000400 00000001 00000000 00000001 a");
        for (count, ipv4, ipv6, expected) in [
            (5, &*ipv4, &*ipv6, "198.51.100.1"),
            (5, local, &*ipv6, "2001:db8::1"),
            (5, local, "", "192.0.2.1"),
            (3, "", "", "2001:db8::1"),
            (2, "", &*ipv6, "127.0.0.1"),
        ] {
            assert_eq!(choose(&addresses[..count], ipv4, ipv6).to_string(), expected);
        }
    }
}
