//! Tells servers from clients on a link, where both have link-local addresses.
//!
//! A server that the operator lists by its exact address is one. Where trust covers subscribers too, as it does in a
//! replay by default, an address keeps the role in which it was first observed.

use std::net::IpAddr;

use foldhash::HashMap;

use crate::Trust;

const MAX_ADDRESS_COUNT: usize = 1 << 19;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Client,
    Server,
}

#[derive(Default)]
pub(super) struct LinkRoles {
    by_interface_id: HashMap<u64, Role>,
}

fn get_interface_id(address: IpAddr) -> Option<u64> {
    match address {
        IpAddr::V6(address) if address.is_unicast_link_local() => Some(address.to_bits() as u64),
        _ => None,
    }
}

pub(super) fn is_link_local(address: IpAddr) -> bool {
    get_interface_id(address).is_some()
}

impl LinkRoles {
    /// An address that is not trusted is a client.
    pub fn find_role(&self, address: IpAddr, trust: &Trust) -> Option<Role> {
        match trust.find_prefix_length(address) {
            None => Some(Role::Client),
            Some(128) => Some(Role::Server),
            Some(_) => self.by_interface_id.get(&get_interface_id(address)?).copied(),
        }
    }

    /// Gives `role` to a link-local address that has none yet.
    pub fn learn_role(&mut self, address: IpAddr, role: Role, trust: &Trust) {
        // Half of the entries are reserved for servers.
        let limit = if role == Role::Server { MAX_ADDRESS_COUNT } else { MAX_ADDRESS_COUNT / 2 };
        if self.by_interface_id.len() < limit && self.find_role(address, trust).is_none() {
            self.by_interface_id.extend(get_interface_id(address).map(|id| (id, role)));
        }
    }
}
