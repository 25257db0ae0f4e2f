//! A network interface's attributes and counters.

use std::{fs, io};

use netlink_packet_route::link::{InfoKind, LinkAttribute, LinkFlags, LinkInfo, LinkLayerType, LinkXdp, Stats64};

use super::ethtool::Ethtool;
use super::netlink::{self, XdpFeatures};
use crate::error::{Context, Error};

/// The number of interfaces that [`Error::UnknownInterface`] lists.
const MAX_LISTED_NAMES: usize = 20;

/// A snapshot of an interface.
#[derive(Clone, Debug, Default)]
pub struct Interface {
    pub name: String,
    pub index: u32,
    pub mtu: u32,
    /// The type of a software interface, such as `veth` or `bond`.
    pub kind: Option<String>,
    /// The ID of the attached XDP program.
    pub xdp_program: Option<u32>,
    /// The number of times that the link has gone up or down.
    pub(crate) carrier_change_count: u32,
    pub(crate) statistics: Stats64,
    /// The index of the bond or bridge of which it is a member.
    pub(super) controller_index: Option<u32>,
    /// The index of the interface on which a VLAN or similar device is stacked.
    pub(super) lower_index: Option<u32>,
    link_layer_type: LinkLayerType,
    flags: LinkFlags,
}

impl Interface {
    pub fn find_by_name(name: &str) -> Result<Self, Error> {
        let mut interfaces = Self::list_all().context("look up", name)?;
        if let Some(index) = interfaces.iter().position(|interface| interface.name == name) {
            return Ok(interfaces.swap_remove(index));
        }
        let names: Vec<_> = interfaces.into_iter().map(|interface| interface.name).take(MAX_LISTED_NAMES).collect();
        Err(Error::UnknownInterface { name: name.into(), known: names.join(", ") })
    }

    /// Like [`Self::find_by_name`], but fails if the interface is administratively down.
    pub(crate) fn find_enabled(name: &str) -> Result<Self, Error> {
        Some(Self::find_by_name(name)?).filter(Self::is_up).ok_or_else(|| Error::Down(name.into()))
    }

    pub(crate) fn list_all() -> io::Result<Vec<Self>> {
        Ok(netlink::list_links()?.into_iter().map(Self::from_link).collect())
    }

    /// Returns a new snapshot of the same interface.
    pub(crate) fn reload(&self) -> Result<Self, Error> {
        match netlink::get_link(self.index) {
            Err(error) if error.raw_os_error() == Some(libc::ENODEV) => Err(Error::Removed(self.name.clone())),
            result => result.map(Self::from_link).context("look up", &self.name),
        }
    }

    fn from_link((header, attributes): netlink::Link) -> Self {
        let mut interface = Self {
            index: header.index,
            link_layer_type: header.link_layer_type,
            flags: header.flags,
            ..Self::default()
        };
        // `IFLA_LINK` also names a veth's peer, or an index in another namespace.
        let mut is_stacked = true;
        for attribute in attributes {
            match attribute {
                LinkAttribute::IfName(name) => interface.name = name,
                LinkAttribute::Mtu(mtu) => interface.mtu = mtu,
                LinkAttribute::CarrierChanges(count) => interface.carrier_change_count = count,
                LinkAttribute::Stats64(statistics) => interface.statistics = statistics,
                LinkAttribute::Controller(index) => interface.controller_index = Some(index),
                LinkAttribute::Link(index) => interface.lower_index = Some(index),
                LinkAttribute::LinkNetNsId(_) => is_stacked = false,
                LinkAttribute::LinkInfo(ref items) if let Some(LinkInfo::Kind(kind)) = items.first() => {
                    is_stacked &= *kind != InfoKind::Veth;
                    interface.kind = Some(kind.to_string());
                }
                LinkAttribute::Xdp(items) => {
                    interface.xdp_program =
                        items.iter().find_map(|item| if let LinkXdp::ProgId(id) = item { Some(*id) } else { None });
                }
                _ => {}
            }
        }
        interface.lower_index = interface.lower_index.filter(|_| is_stacked);
        interface
    }

    /// Returns whether the interface is administratively up.
    pub fn is_up(&self) -> bool {
        self.flags.contains(LinkFlags::Up)
    }

    /// Returns whether the interface is up and has a carrier.
    pub fn has_link(&self) -> bool {
        self.flags.contains(LinkFlags::LowerUp)
    }

    pub fn is_loopback(&self) -> bool {
        self.link_layer_type == LinkLayerType::Loopback
    }

    /// Returns whether its packets start with an Ethernet header.
    pub fn is_ethernet(&self) -> bool {
        self.link_layer_type == LinkLayerType::Ether || self.is_loopback()
    }

    /// Returns the number of receive queues in use.
    pub fn read_queue_count(&self) -> u32 {
        let channels = Ethtool::new(&self.name).read_channels().ok();
        let count_in_sysfs = || {
            let queues = fs::read_dir(format!("/sys/class/net/{}/queues", self.name)).ok()?.flatten();
            Some(queues.filter(|queue| queue.file_name().as_encoded_bytes().starts_with(b"rx-")).count() as u32)
        };
        channels.map(|channels| channels.receive + channels.combined).or_else(count_in_sysfs).unwrap_or(1).max(1)
    }

    /// Returns `None` before Linux 6.3.
    pub fn read_xdp_features(&self) -> Option<XdpFeatures> {
        netlink::get_xdp_features(self.index)
    }
}
