//! Requests to the kernel over netlink(7).
//!
//! Attributes are parsed one at a time and skipped on error, so that one whose format is newer than the library cannot
//! hide an interface, an address or a route.

use std::io;

use netlink_packet_core::{
    DefaultMessage, DefaultNla, Emitable, NLM_F_ACK, NLM_F_DUMP, NLM_F_DUMP_INTR, NLM_F_REQUEST, NetlinkHeader,
    NetlinkMessage, NetlinkPayload, NlaBuffer, NlasIterator, ParseableParametrized, parse_u16, parse_u64,
};
use netlink_packet_route::address::{AddressAttribute, AddressHeader};
use netlink_packet_route::link::{LinkAttribute, LinkHeader};
use netlink_packet_route::route::{RouteAttribute, RouteHeader, RouteLwEncapType};
use netlink_sys::Socket;

/// The kernel marks a dump as interrupted if its table changed meanwhile, in which case entries may be missing.
const MAX_DUMP_ATTEMPTS: usize = 100;

/// The lengths of `struct ifinfomsg`, `struct ifaddrmsg`, `struct rtmsg` and `struct genlmsghdr`.
const LINK_HEADER_LENGTH: usize = 16;
const ADDRESS_HEADER_LENGTH: usize = 8;
const ROUTE_HEADER_LENGTH: usize = 12;
const GENERIC_HEADER_LENGTH: usize = 4;

pub(super) type Link = (LinkHeader, Vec<LinkAttribute>);

/// The XDP features that a driver advertises.
#[derive(Clone, Copy, Debug)]
pub struct XdpFeatures {
    pub native: bool,
    pub zero_copy: bool,
    pub multi_buffer: bool,
}

pub(super) fn list_links() -> io::Result<Vec<Link>> {
    dump_table(libc::RTM_GETLINK, LINK_HEADER_LENGTH, parse_link)
}

/// Fails with `ENODEV` if no interface has `index`.
pub(super) fn get_link(index: u32) -> io::Result<Link> {
    let (mut header, mut payload) = (LinkHeader::default(), Vec::new());
    header.index = index;
    header.emit(&mut payload).map_err(io::Error::other)?;
    let request = DefaultMessage::new(libc::RTM_GETLINK, payload);
    let links = send_request(libc::NETLINK_ROUTE, request, NLM_F_ACK, parse_link)?;
    links.into_iter().next().ok_or_else(|| io::ErrorKind::InvalidData.into())
}

fn parse_link(payload: &[u8]) -> Option<Link> {
    let header = LinkHeader::parse(payload).ok()?;
    let attributes = parse_attributes(payload, LINK_HEADER_LENGTH, header.interface_family);
    Some((header, attributes))
}

/// Returns the results of `select` for the addresses of all interfaces.
pub(super) fn select_addresses<T>(
    select: impl Fn(&AddressHeader, &[AddressAttribute]) -> Option<T>,
) -> io::Result<Vec<T>> {
    dump_table(libc::RTM_GETADDR, ADDRESS_HEADER_LENGTH, |payload| {
        let header = AddressHeader::parse(payload).ok()?;
        select(&header, &parse_attributes(payload, ADDRESS_HEADER_LENGTH, header.family))
    })
}

/// Returns the results of `select` for the routes of all tables.
pub(super) fn select_routes<T>(select: impl Fn(&RouteHeader, &[RouteAttribute]) -> Option<T>) -> io::Result<Vec<T>> {
    dump_table(libc::RTM_GETROUTE, ROUTE_HEADER_LENGTH, |payload| {
        let header = RouteHeader::parse(payload).ok()?;
        let parameter = (header.address_family, RouteLwEncapType::None);
        select(&header, &parse_attributes(payload, ROUTE_HEADER_LENGTH, parameter))
    })
}

/// Returns `None` before Linux 6.3, which added the generic netlink family `netdev`.
pub(super) fn get_xdp_features(index: u32) -> Option<XdpFeatures> {
    // From `linux/netdev.h`.
    const NETDEV_CMD_DEV_GET: u8 = 1;
    const NETDEV_A_DEV_IFINDEX: u16 = 1;
    const NETDEV_A_DEV_XDP_FEATURES: u16 = 3;
    const NETDEV_XDP_ACT_BASIC: u64 = 1;
    const NETDEV_XDP_ACT_REDIRECT: u64 = 2;
    const NETDEV_XDP_ACT_XSK_ZEROCOPY: u64 = 8;
    const NETDEV_XDP_ACT_RX_SG: u64 = 32;

    let name = DefaultNla::new(libc::CTRL_ATTR_FAMILY_NAME as u16, b"netdev\0".to_vec());
    let (controller, command) = (libc::GENL_ID_CTRL as u16, libc::CTRL_CMD_GETFAMILY as u8);
    let family = get_generic_attribute(controller, command, name, libc::CTRL_ATTR_FAMILY_ID as u16)?;
    let index = DefaultNla::new(NETDEV_A_DEV_IFINDEX, index.to_ne_bytes().to_vec());
    let flags = get_generic_attribute(parse_u16(&family).ok()?, NETDEV_CMD_DEV_GET, index, NETDEV_A_DEV_XDP_FEATURES)?;
    let flags = parse_u64(&flags).ok()?;
    let has_flags = |mask| flags & mask == mask;
    Some(XdpFeatures {
        native: has_flags(NETDEV_XDP_ACT_BASIC | NETDEV_XDP_ACT_REDIRECT),
        zero_copy: has_flags(NETDEV_XDP_ACT_XSK_ZEROCOPY),
        multi_buffer: has_flags(NETDEV_XDP_ACT_RX_SG),
    })
}

/// Sends `command` with the attribute `key` to a generic netlink family, and returns one attribute of the response.
fn get_generic_attribute(family: u16, command: u8, key: DefaultNla, attribute_type: u16) -> Option<Vec<u8>> {
    const VERSION: u8 = 1;
    let mut payload = vec![command, VERSION, 0, 0];
    [key].emit(&mut payload).ok()?;
    let select = |response: &[u8]| {
        let mut attributes = iterate_attributes(response, GENERIC_HEADER_LENGTH);
        Some(attributes.find(|attribute| attribute.kind_bare() == attribute_type)?.value().to_vec())
    };
    send_request(libc::NETLINK_GENERIC, DefaultMessage::new(family, payload), NLM_F_ACK, select).ok()?.pop()
}

fn iterate_attributes(payload: &[u8], header_length: usize) -> impl Iterator<Item = NlaBuffer<'_>> {
    NlasIterator::new(payload.get(header_length..).unwrap_or_default()).into_iter().flatten()
}

fn parse_attributes<'a, T, P>(payload: &'a [u8], header_length: usize, parameter: P) -> Vec<T>
where
    T: ParseableParametrized<NlaBuffer<'a>, P>,
    P: Copy,
{
    iterate_attributes(payload, header_length)
        .filter_map(|buffer| T::parse_with_param(&buffer, parameter).ok())
        .collect()
}

/// Dumps a routing table for all address families, and repeats the dump while it is interrupted.
fn dump_table<T>(message_type: u16, header_length: usize, select: impl Fn(&[u8]) -> Option<T>) -> io::Result<Vec<T>> {
    for _ in 0..MAX_DUMP_ATTEMPTS {
        let request = DefaultMessage::new(message_type, vec![0; header_length]);
        match send_request(libc::NETLINK_ROUTE, request, NLM_F_DUMP, &select) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
    Err(io::Error::other(format!("the kernel's table changed during each of {MAX_DUMP_ATTEMPTS} attempts to read it")))
}

/// Returns the results of `select` for the payloads of the response, or `Interrupted` for an inconsistent dump.
fn send_request<T>(
    protocol: i32,
    request: DefaultMessage,
    flags: u16,
    select: impl Fn(&[u8]) -> Option<T>,
) -> io::Result<Vec<T>> {
    let (socket, mut bytes) = (Socket::new(protocol)?, Vec::new());
    let header = NetlinkHeader::new(NLM_F_REQUEST | flags, 0, 0);
    NetlinkMessage::new(header, NetlinkPayload::InnerMessage(request)).emit(&mut bytes).map_err(io::Error::other)?;
    socket.send(&bytes, 0)?;

    let mut selected = Vec::new();
    loop {
        let (datagram, _) = socket.recv_from_full()?;
        let mut remaining = &datagram[..];
        while !remaining.is_empty() {
            let message = NetlinkMessage::<DefaultMessage>::deserialize(remaining).map_err(io::Error::other)?;
            if message.header.flags & NLM_F_DUMP_INTR != 0 {
                return Err(io::ErrorKind::Interrupted.into());
            }
            match message.payload {
                NetlinkPayload::InnerMessage(message) => selected.extend(select(message.payload())),
                NetlinkPayload::Error(error) if !error.is_ack() => return Err(error.to_io()),
                NetlinkPayload::Done(done) if let Some(code @ ..0) = done.code => {
                    return Err(io::Error::from_raw_os_error(-code));
                }
                NetlinkPayload::Error(_) | NetlinkPayload::Done(_) => return Ok(selected),
                _ => {}
            }
            remaining = remaining.get((message.header.length as usize).next_multiple_of(4)..).unwrap_or_default();
        }
    }
}
