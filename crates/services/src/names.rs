//! The addresses that stand for allowed names inside the box.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Mutex;

use stockade_policy::Host;

use crate::{GATEWAY, lock};

/// A wildcard lets the program invent names, so the table has an end. 198.18.0.0/15 holds them all.
pub(crate) const MAX_NAMES: usize = 8192;
const FIRST: u32 = GATEWAY.to_bits() + 1;

/// A name keeps its address for the whole run, since clients cache addresses past any lifetime.
#[derive(Default)]
pub(crate) struct Names(Mutex<Table>);

#[derive(Default)]
struct Table {
    hosts: Vec<Host>,
    addresses: BTreeMap<Host, Ipv4Addr>,
}

impl Names {
    /// `None` if the name is new and the table is full.
    pub(crate) fn address_of(&self, host: &Host) -> Option<Ipv4Addr> {
        let mut table = lock(&self.0);
        if let Some(address) = table.addresses.get(host) {
            return Some(*address);
        }
        if table.hosts.len() >= MAX_NAMES {
            return None;
        }
        let address = Ipv4Addr::from_bits(FIRST + u32::try_from(table.hosts.len()).ok()?);
        table.hosts.push(host.clone());
        table.addresses.insert(host.clone(), address);
        Some(address)
    }

    /// What the box means by `address`: the name that it was given for, or else itself.
    pub(crate) fn host_at(&self, address: IpAddr) -> Host {
        let name = match address {
            IpAddr::V4(address) => address.to_bits().checked_sub(FIRST),
            IpAddr::V6(_) => None,
        };
        let name = name.and_then(|index| lock(&self.0).hosts.get(index as usize).cloned());
        name.unwrap_or(Host::Address(address))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_name_keeps_its_own_address_and_the_table_has_an_end() {
        let names = Names::default();
        let host = |n: usize| format!("h{n}.test").parse::<Host>().unwrap();
        let given: Vec<_> = (0..MAX_NAMES).map(|n| names.address_of(&host(n)).unwrap()).collect();
        assert_eq!(given[0], Ipv4Addr::new(198, 18, 0, 2));
        assert_eq!(names.address_of(&host(MAX_NAMES)), None);
        for (n, address) in given.into_iter().enumerate() {
            assert_eq!(address.to_bits() >> 17, GATEWAY.to_bits() >> 17);
            assert_eq!(names.address_of(&host(n)), Some(address));
            assert_eq!(names.host_at(address.into()), host(n));
        }
        for other in [GATEWAY, Ipv4Addr::new(198, 19, 255, 1), Ipv4Addr::new(10, 0, 0, 1)] {
            assert_eq!(names.host_at(other.into()), Host::Address(other.into()));
        }
    }
}
