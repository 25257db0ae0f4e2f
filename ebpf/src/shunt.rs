//! The key of flows whose payload the XDP program discards.

/// One direction of a connection. The map's value is a recent TCP sequence number of that direction.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct ShuntKey {
    /// The source address, then the destination address, as host-order words. IPv4 addresses are IPv4-mapped.
    pub addresses: [u32; 8],
    /// The source port in the upper half, and the destination port in the lower half.
    pub ports: u32,
    pub protocol: u32,
}

impl ShuntKey {
    pub fn new(addresses: &[[u8; 16]; 2], [source_port, destination_port]: [u16; 2], protocol: u8) -> Self {
        let words = addresses.as_flattened().as_chunks().0;
        Self {
            addresses: core::array::from_fn(|index| u32::from_be_bytes(words[index])),
            ports: u32::from(source_port) << 16 | u32::from(destination_port),
            protocol: protocol.into(),
        }
    }
}
