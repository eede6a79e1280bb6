//! Setting up the network card with rtnetlink(7). Starting `ip` for each step would add a tenth to
//! the boot of an emulated machine.

use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use vm_shim::setup::{Interface, Route};

const LOOPBACK_INDEX: u32 = 1;
/// From `linux/rtnetlink.h`.
const RTNH_F_ONLINK: u32 = 4;
/// The size of `struct nlmsghdr`.
const HEADER_LEN: usize = 16;

type Attribute<'a> = (u16, &'a [u8]);

/// Brings up the loopback interface, and makes `eth0` a copy of `interface`.
pub fn configure(interface: &Interface) -> io::Result<()> {
    let index = std::fs::read_to_string("/sys/class/net/eth0/ifindex")?;
    let index = index.trim().parse().map_err(io::Error::other)?;
    let socket = rustix::net::socket_with(
        AddressFamily::NETLINK,
        SocketType::RAW,
        SocketFlags::CLOEXEC,
        None,
    )?;
    let netlink = Netlink(socket);
    netlink.bring_up(LOOPBACK_INDEX, &[])?;
    let mtu = interface.mtu.to_ne_bytes();
    netlink.bring_up(index, &[(libc::IFLA_ADDRESS, &interface.mac), (libc::IFLA_MTU, &mtu)])?;
    interface.addresses.iter().try_for_each(|address| netlink.add_address(index, *address))?;
    // A gateway must be reachable before a route can use it.
    let (direct, indirect): (Vec<_>, _) =
        interface.routes.iter().partition(|it| it.gateway.is_none());
    direct.into_iter().chain(indirect).try_for_each(|route| netlink.add_route(index, route))
}

struct Netlink(OwnedFd);

impl Netlink {
    fn bring_up(&self, index: u32, attributes: &[Attribute<'_>]) -> io::Result<()> {
        let up = libc::IFF_UP.cast_unsigned();
        // `struct ifinfomsg`: family and type, index, flags, and the flags to change.
        let link = [0, index, up, up].map(u32::to_ne_bytes).concat();
        self.request(libc::RTM_SETLINK, &link, attributes)
    }

    fn add_address(&self, index: u32, (address, prefix): (IpAddr, u8)) -> io::Result<()> {
        // `struct ifaddrmsg`: family, prefix, flags, scope and index.
        let header = [[family(address), prefix, 0, 0], index.to_ne_bytes()].concat();
        // CNI has made sure that the address is unique, and its routes are copied one by one.
        let flags = (libc::IFA_F_NODAD | libc::IFA_F_NOPREFIXROUTE).to_ne_bytes();
        let attributes = [(libc::IFA_LOCAL, &octets(address)[..]), (libc::IFA_FLAGS, &flags)];
        self.request(libc::RTM_NEWADDR, &header, &attributes)
    }

    fn add_route(&self, index: u32, route: &Route) -> io::Result<()> {
        let (destination, prefix) = route.destination;
        let scope = route.gateway.map_or(libc::RT_SCOPE_LINK, |_| libc::RT_SCOPE_UNIVERSE);
        // `struct rtmsg`.
        let header = [
            [family(destination), prefix, 0, 0],
            [libc::RT_TABLE_MAIN, libc::RTPROT_BOOT, scope, libc::RTN_UNICAST],
            if route.onlink { RTNH_F_ONLINK } else { 0 }.to_ne_bytes(),
        ];
        let destination = octets(destination);
        let index = index.to_ne_bytes();
        let metric = route.metric.to_ne_bytes();
        let gateway = route.gateway.map(octets);
        let mut attributes = vec![
            (libc::RTA_DST, &destination[..]),
            (libc::RTA_OIF, &index),
            (libc::RTA_PRIORITY, &metric),
        ];
        attributes.extend(gateway.as_deref().map(|gateway| (libc::RTA_GATEWAY, gateway)));
        self.request(libc::RTM_NEWROUTE, &header.concat(), &attributes)
            .map_err(|error| io::Error::other(format!("{route:?}: {error}")))
    }

    fn request(&self, kind: u16, header: &[u8], attributes: &[Attribute<'_>]) -> io::Result<()> {
        let mut body = header.to_vec();
        for (kind, value) in attributes {
            body.extend([4 + value.len() as u16, *kind].map(u16::to_ne_bytes).concat());
            body.extend(*value);
            body.resize(body.len().next_multiple_of(4), 0);
        }
        let flags =
            libc::NLM_F_REQUEST | libc::NLM_F_ACK | libc::NLM_F_CREATE | libc::NLM_F_REPLACE;
        let mut message = ((HEADER_LEN + body.len()) as u32).to_ne_bytes().to_vec();
        message.extend([kind, flags as u16].map(u16::to_ne_bytes).concat());
        message.resize(HEADER_LEN, 0);
        message.extend(body);
        rustix::net::send(&self.0, &message, SendFlags::empty())?;

        // The acknowledgement has zero or a negative errno after its header.
        let mut reply = [0; HEADER_LEN + 4];
        rustix::net::recv(&self.0, &mut reply, RecvFlags::empty())?;
        let [.., a, b, c, d] = reply;
        match i32::from_ne_bytes([a, b, c, d]) {
            0 => Ok(()),
            negative => Err(io::Error::from_raw_os_error(-negative)),
        }
    }
}

fn family(address: IpAddr) -> u8 {
    (if address.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 }) as u8
}

fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}
