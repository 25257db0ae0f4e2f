//! NAT events in IPFIX and NetFlow v9 (RFC 8158), and in syslog.

use std::net::{IpAddr, Ipv4Addr, SocketAddrV4};

pub const IPFIX_PORT: u16 = 4739;
pub const SYSLOG_PORT: u16 = 514;

/// Values of `natEvent`. Each deletion has the next number.
pub const NAT44_SESSION_CREATE: u8 = 4;
pub const NAT44_SESSION_DELETE: u8 = 5;
pub const PORT_BLOCK_ALLOCATION: u8 = 16;
pub const PORT_BLOCK_DEALLOCATION: u8 = 17;

/// A data record, as the id and value of each information element.
#[derive(Clone, Debug, Default)]
pub struct DataRecord(pub Vec<(u16, Vec<u8>)>);

impl DataRecord {
    pub fn new(nat_event: u8, time_millis: u64, inside: IpAddr, outside: Ipv4Addr) -> Self {
        let record = Self::default().with(323, time_millis.to_be_bytes()).with(230, [nat_event]);
        let record = match inside {
            IpAddr::V4(address) => record.with(8, address.octets()),
            IpAddr::V6(address) => record.with(27, address.octets()),
        };
        record.with(225, outside.octets())
    }

    #[must_use]
    pub fn with(mut self, element_id: u16, value: impl Into<Vec<u8>>) -> Self {
        self.0.push((element_id, value.into()));
        self
    }

    #[must_use]
    pub fn with_block(self, first_port: u16, last_port: u16) -> Self {
        self.with(361, first_port.to_be_bytes()).with(362, last_port.to_be_bytes())
    }

    #[must_use]
    pub fn with_port(self, protocol: u8, outside_port: u16) -> Self {
        self.with(4, [protocol]).with(227, outside_port.to_be_bytes())
    }

    #[must_use]
    pub fn with_remote_end(self, remote: SocketAddrV4) -> Self {
        self.with(12, remote.ip().octets()).with(11, remote.port().to_be_bytes())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    Ipfix,
    NetflowV9,
}

/// An observation domain of an exporter, with one template.
#[derive(Clone, Debug, Default)]
pub struct Exporter {
    format: Format,
    domain: u32,
    sequence: u32,
}

impl Exporter {
    const TEMPLATE_ID: u16 = 256;

    pub fn new(format: Format, domain: u32) -> Self {
        Self { format, domain, sequence: 0 }
    }

    /// Returns a message with `records`, after the template of `template_of` if that is given.
    pub fn export(&mut self, time_seconds: u32, template_of: Option<&DataRecord>, records: &[DataRecord]) -> Vec<u8> {
        let mut sets = Vec::new();
        if let Some(DataRecord(fields)) = template_of {
            let specifiers = fields.iter().flat_map(|(id, value)| [*id, value.len() as u16]);
            let words = [Self::TEMPLATE_ID, fields.len() as u16].into_iter().chain(specifiers);
            append_set(&mut sets, if self.format == Format::Ipfix { 2 } else { 0 }, words.flat_map(u16::to_be_bytes));
        }
        if !records.is_empty() {
            let values = records.iter().flat_map(|record| &record.0).flat_map(|(_, value)| value.iter().copied());
            append_set(&mut sets, Self::TEMPLATE_ID, values);
        }
        let (header, sequence_step) = match self.format {
            Format::Ipfix => (vec![10 << 16 | (16 + sets.len() as u32)], records.len() as u32),
            Format::NetflowV9 => {
                (vec![9 << 16 | (records.len() as u32 + u32::from(template_of.is_some())), 3_600_000], 1)
            }
        };
        let header = header.into_iter().chain([time_seconds, self.sequence, self.domain]);
        self.sequence += sequence_step;
        header.flat_map(u32::to_be_bytes).chain(sets).collect()
    }
}

fn append_set(message: &mut Vec<u8>, set_id: u16, body: impl Iterator<Item = u8>) {
    let mut body: Vec<u8> = body.collect();
    body.resize(body.len().next_multiple_of(4), 0);
    message.extend([set_id, body.len() as u16 + 4].into_iter().flat_map(u16::to_be_bytes).chain(body));
}

/// The allocation or release of a port block, as a Juniper MX logs it.
pub fn format_block_syslog(is_release: bool, inside: Ipv4Addr, outside: Ipv4Addr, [first, last]: [u16; 2]) -> Vec<u8> {
    let event = if is_release { "RELEASE" } else { "ALLOC" };
    let header = "<142>Jan  1 00:00:00 cgn {nat}[jservices-nat]";
    format!("{header}: JSERVICES_NAT_PORT_BLOCK_{event}: {inside} -> {outside}:{first}-{last}\n").into_bytes()
}
