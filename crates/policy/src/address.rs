//! Which kind of network an address leads into.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::Error;

/// From the least guarded to the most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reach {
    Public,
    /// Not routed on the internet. An exact name may lead here; a wildcard never does.
    Private,
    /// Loopback, link-local and cloud metadata. Only an address that the user wrote leads here.
    Local,
    /// Not one host's address. Linux takes the unspecified address to mean the loopback.
    Never,
}

#[rustfmt::skip]
const V4: &[(Ipv4Addr, u32, Reach)] = &[
    (Ipv4Addr::new(0, 0, 0, 0), 8, Reach::Never),
    (Ipv4Addr::new(224, 0, 0, 0), 4, Reach::Never),         // multicast
    (Ipv4Addr::new(255, 255, 255, 255), 32, Reach::Never),
    (Ipv4Addr::new(127, 0, 0, 0), 8, Reach::Local),
    (Ipv4Addr::new(169, 254, 0, 0), 16, Reach::Local),
    (Ipv4Addr::new(100, 100, 100, 200), 32, Reach::Local),  // Alibaba Cloud's metadata
    (Ipv4Addr::new(168, 63, 129, 16), 32, Reach::Local),    // Azure's host agent
    (Ipv4Addr::new(192, 0, 0, 0), 24, Reach::Local),        // protocol assignments, and Oracle Cloud's metadata
    (Ipv4Addr::new(10, 0, 0, 0), 8, Reach::Private),
    (Ipv4Addr::new(172, 16, 0, 0), 12, Reach::Private),
    (Ipv4Addr::new(192, 168, 0, 0), 16, Reach::Private),
    (Ipv4Addr::new(100, 64, 0, 0), 10, Reach::Private),     // carrier-grade NAT
    (Ipv4Addr::new(198, 18, 0, 0), 15, Reach::Private),     // benchmarks; some VPN clients map names here
    (Ipv4Addr::new(192, 88, 99, 0), 24, Reach::Private),    // 6to4 relays
    (Ipv4Addr::new(192, 0, 2, 0), 24, Reach::Private),      // documentation, as are the next two
    (Ipv4Addr::new(198, 51, 100, 0), 24, Reach::Private),
    (Ipv4Addr::new(203, 0, 113, 0), 24, Reach::Private),
    (Ipv4Addr::new(240, 0, 0, 0), 4, Reach::Private),       // reserved, and in use inside some clouds
];

pub(crate) fn reach(address: IpAddr) -> Reach {
    match address.to_canonical() {
        IpAddr::V4(address) => reach_v4(address),
        IpAddr::V6(address) => reach_v6(address),
    }
}

fn reach_v4(address: Ipv4Addr) -> Reach {
    let holds = |(network, bits, _): &&(Ipv4Addr, u32, _)| {
        (address.to_bits() ^ network.to_bits()).leading_zeros() >= *bits
    };
    V4.iter().find(holds).map_or(Reach::Public, |(_, _, reach)| *reach)
}

fn reach_v6(address: Ipv6Addr) -> Reach {
    let inner = |high: u16, low: u16| reach_v4(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)));
    match address.segments() {
        [0, 0, 0, 0, 0, 0, 0, 0] | [0xff00..=0xffff, ..] => Reach::Never,
        [0, 0, 0, 0, 0, 0, 0, 1] | [0xfe80..=0xfebf, ..] => Reach::Local,
        // The metadata services of AWS and Google Cloud.
        [0xfd00, 0xec2, ..] | [0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254] => Reach::Local,
        // NAT64 and 6to4 lead to the IPv4 address that they hold.
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => inner(high, low),
        // So may a site's own NAT64, and the retired IPv4-compatible and translated forms.
        [0x64, 0xff9b, 1, .., high, low] | [0, 0, 0, 0, 0 | 0xffff, 0, high, low] => {
            inner(high, low).max(Reach::Private)
        }
        // Teredo and other protocol assignments, and documentation.
        [0x2001, 0..=0x1ff | 0xdb8, ..] | [0x3fff, 0..=0xfff, ..] => Reach::Private,
        [0x2000..=0x3fff, ..] => Reach::Public,
        _ => Reach::Private,
    }
}

/// Refuses an address that no grant can open.
pub(crate) fn check_dialable(address: IpAddr) -> Result<(), Error> {
    match reach(address) {
        Reach::Never => Err(Error::new(format!("{address} is not the address of one host"))
            .hint("write \"*\" for any public host, or \"localhost:PORT\" for a service on this machine")),
        _ => Ok(()),
    }
}
