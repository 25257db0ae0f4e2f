//! Classic BPF programs, which need no privilege.

use std::io;
use std::os::fd::OwnedFd;

use ipnet::IpNet;
use libc::{
    BPF_A, BPF_ABS, BPF_ALU, BPF_AND, BPF_B, BPF_H, BPF_IND, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_LDX, BPF_MEM,
    BPF_MISC, BPF_MOD, BPF_MSH, BPF_RET, BPF_RSH, BPF_ST, BPF_TAX, BPF_X, BPF_XOR, SKF_NET_OFF, sock_filter,
};

use crate::host::{Interface, sys};
use crate::live::signalling::SignallingFilter;

/// The offsets of an IP header's fields.
struct IpLayout {
    ether_type: i32,
    protocol: i32,
    source: i32,
    address_words: i32,
}

const IPV4: IpLayout = IpLayout { ether_type: libc::ETH_P_IP, protocol: 9, source: 12, address_words: 1 };
const IPV6: IpLayout = IpLayout { ether_type: libc::ETH_P_IPV6, protocol: 6, source: 8, address_words: 4 };
const IPV6_HEADER_LENGTH: u32 = 40;

fn build_instruction(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

/// Returns code that runs `body` only if the accumulator satisfies `condition` against `operand`.
fn build_if(condition: u32, operand: u32, body: &[sock_filter]) -> Vec<sock_filter> {
    // A conditional jump reaches only 255 instructions, so it guards an unconditional one.
    let test = sock_filter { jt: 1, ..build_instruction(BPF_JMP | condition, operand) };
    [&[test, build_instruction(BPF_JMP | libc::BPF_JA, body.len() as u32)], body].concat()
}

/// Returns code that runs `body` only for packets of the IP version that `layout` describes.
fn build_if_ip(layout: &IpLayout, body: &[sock_filter]) -> Vec<sock_filter> {
    let load = build_load(libc::SKF_AD_OFF + libc::SKF_AD_PROTOCOL);
    [vec![load], build_if(BPF_JEQ, layout.ether_type as u32, body)].concat()
}

fn build_load(offset: i32) -> sock_filter {
    build_instruction(BPF_LD | BPF_ABS, offset as u32)
}

fn install_program(socket: &OwnedFd, level: i32, option: i32, mut code: Vec<sock_filter>) -> io::Result<()> {
    let len = code.len().try_into().map_err(|_| io::ErrorKind::InvalidInput)?;
    sys::set_option(socket, level, option, &libc::sock_fprog { len, filter: code.as_mut_ptr() })
}

pub(super) fn reject_all_packets(socket: &OwnedFd) -> io::Result<()> {
    install_program(socket, libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, vec![build_instruction(BPF_RET, 0)])
}

/// Makes `socket` accept each packet of `interface` once.
pub(super) fn accept_packets(socket: &OwnedFd, interface: &Interface) -> io::Result<()> {
    let mut code = Vec::new();
    // Loopback shows each packet twice, outgoing and incoming.
    if interface.is_loopback() {
        code.push(build_load(libc::SKF_AD_OFF + libc::SKF_AD_PKTTYPE));
        code.extend(build_if(BPF_JEQ, libc::PACKET_OUTGOING.into(), &[build_instruction(BPF_RET, 0)]));
    }
    code.push(build_instruction(BPF_RET, u32::MAX));
    install_program(socket, libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, code)
}

/// Makes the fan-out group of `socket` select by the outermost IP header: the member after the `worker_count` workers'
/// for packets that match `signalling`, otherwise the owner of the addresses, or the first worker if there are none.
pub(super) fn install_fan_out(socket: &OwnedFd, worker_count: u32, signalling: &SignallingFilter) -> io::Result<()> {
    let install = |code| install_program(socket, libc::SOL_PACKET, libc::PACKET_FANOUT_DATA, code);
    let owner_code = build_owner_selection(worker_count);
    // The kernel limits a program's size. With too many networks, signalling shares the bulk rings.
    install([build_signalling_selection(signalling, worker_count), owner_code.clone()].concat())
        .or_else(|_| install(owner_code))
}

/// Returns code that returns `socket_index` for a packet that matches `filter`, and otherwise falls through.
fn build_signalling_selection(filter: &SignallingFilter, socket_index: u32) -> Vec<sock_filter> {
    const IS_LISTED: u32 = 0;
    let mut code = Vec::new();
    for layout in [IPV4, IPV6] {
        let is_ipv4 = layout.ether_type == libc::ETH_P_IP;
        let load_header_length = if is_ipv4 {
            build_instruction(BPF_LDX | BPF_B | BPF_MSH, SKF_NET_OFF as u32)
        } else {
            build_instruction(BPF_LDX, IPV6_HEADER_LENGTH)
        };
        let mut body = vec![build_instruction(BPF_LD, 0), build_instruction(BPF_ST, IS_LISTED), load_header_length];
        for port in &filter.ports {
            // The accumulator is non-zero for any port but 0.
            let on_match = build_if(BPF_JEQ, port.port.into(), &[build_instruction(BPF_ST, IS_LISTED)]);
            let load_port =
                |offset: i32| vec![build_instruction(BPF_LD | BPF_H | BPF_IND, (SKF_NET_OFF + offset) as u32)];
            body.push(build_instruction(BPF_LD | BPF_B | BPF_ABS, (SKF_NET_OFF + layout.protocol) as u32));
            let compare_ports = [load_port(0), on_match.clone(), load_port(2), on_match].concat();
            body.extend(build_if(BPF_JEQ, port.transport as u32, &compare_ports));
        }
        let networks = filter.trusted_networks.iter().filter(|network| network.addr().is_ipv4() == is_ipv4);
        let compare_networks: Vec<_> =
            networks.flat_map(|network| build_network_match(&layout, network, socket_index)).collect();
        if !compare_networks.is_empty() {
            body.push(build_instruction(BPF_LD | BPF_MEM, IS_LISTED));
            body.extend(build_if(BPF_JSET, u32::MAX, &compare_networks));
            code.extend(build_if_ip(&layout, &body));
        }
    }
    code
}

/// Returns code that returns `socket_index` if the source address is in `network`.
fn build_network_match(layout: &IpLayout, network: &IpNet, socket_index: u32) -> Vec<sock_filter> {
    let (address, mask) = match network {
        IpNet::V4(network) => (network.network().to_bits().into(), network.netmask().to_bits().into()),
        IpNet::V6(network) => (network.network().to_bits(), network.netmask().to_bits()),
    };
    (0..layout.address_words).fold(vec![build_instruction(BPF_RET, socket_index)], |body, index| {
        let get_word = |bits: u128| (bits >> (32 * (layout.address_words - 1 - index))) as u32;
        let load = build_load(SKF_NET_OFF + layout.source + 4 * index);
        let apply_mask = build_instruction(BPF_ALU | BPF_AND, get_word(mask));
        [vec![load, apply_mask], build_if(BPF_JEQ, get_word(address), &body)].concat()
    })
}

/// Returns code that computes [`tapline_ebpf::compute_owner`] of the outermost addresses.
fn build_owner_selection(worker_count: u32) -> Vec<sock_filter> {
    const FOLDED_ADDRESSES: u32 = 0;
    const HASH: u32 = 1;
    let (copy_to_x, xor_with_x) =
        (build_instruction(BPF_MISC | BPF_TAX, 0), build_instruction(BPF_ALU | BPF_XOR | BPF_X, 0));
    let (load_zero, load_hash) = (build_instruction(BPF_LD, 0), build_instruction(BPF_LD | BPF_MEM, HASH));
    let (store_folded, store_hash) = (build_instruction(BPF_ST, FOLDED_ADDRESSES), build_instruction(BPF_ST, HASH));
    let mut code = vec![load_zero, store_folded, store_hash];
    for layout in [IPV4, IPV6] {
        let offsets = (0..2 * layout.address_words).map(|index| SKF_NET_OFF + layout.source + 4 * index);
        let mut body = vec![load_zero];
        body.extend(offsets.flat_map(|offset| [copy_to_x, build_load(offset), xor_with_x]));
        body.extend([copy_to_x, build_instruction(BPF_ALU | BPF_RSH, 16), xor_with_x, store_folded]);
        code.extend(build_if_ip(&layout, &body));
    }
    // The hash is linear: it is the exclusive or of the hashes of the individual bits.
    for bit in 0..16 {
        let bit_hash = tapline_ebpf::compute_owner(&(1u128 << bit).to_be_bytes(), &[0; 16], u32::MAX);
        code.push(build_instruction(BPF_LD | BPF_MEM, FOLDED_ADDRESSES));
        code.extend(build_if(
            BPF_JSET,
            1 << bit,
            &[load_hash, build_instruction(BPF_ALU | BPF_XOR, bit_hash), store_hash],
        ));
    }
    code.extend([load_hash, build_instruction(BPF_ALU | BPF_MOD, worker_count), build_instruction(BPF_RET | BPF_A, 0)]);
    code
}
