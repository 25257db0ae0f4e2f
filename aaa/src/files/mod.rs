//! The operator's files: shared secrets, fixed addresses, and the open sessions of an AAA or DHCP server.

mod fixed;
mod kea;
mod port_ranges;
mod radacct;
mod secrets;
mod seed;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, Read};
use std::net::IpAddr;
use std::path::Path;

use ipnet::IpNet;
use tapline_text::{Column, Row, TextError};

pub use self::fixed::load_fixed_addresses;
pub use self::kea::KeaLeases;
pub use self::radacct::Radacct;
pub use self::secrets::load_secrets;
pub use self::seed::Seed;
use crate::Error;

/// Several times an export of five million sessions with all columns.
const MAX_TABLE_BYTES: u64 = 8 << 30;

/// A network, or one address. Host bits are refused: 192.0.2.7/24 could mean either.
pub fn parse_network(text: &str) -> Result<IpNet, String> {
    let text = text.trim();
    match text.parse::<IpNet>().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)) {
        Ok(network) if network == network.trunc() => Ok(network),
        Ok(network) => Err(format!(
            "{network} has host bits set; write {} for the network or {} for the one address",
            network.trunc(),
            network.addr()
        )),
        Err(_) => Err(format!("{text:?} is not an address or a network such as 192.0.2.0/24")),
    }
}

/// A value of `--aaa-from`: a network, or the MAC address of a PPPoE concentrator, which stands for its link-local address.
pub fn parse_sender(text: &str) -> Result<IpNet, String> {
    match tapline_subscriber::parse_mac_address(text.trim().as_bytes()) {
        Some(mac) if text.trim().parse::<IpAddr>().is_err() => {
            Ok(IpAddr::V6(tapline_net::convert_mac_to_link_local(mac)).into())
        }
        _ => parse_network(text),
    }
}

fn parse_file<T>(path: &Path, limit: u64, parser: impl FnOnce(&[u8]) -> Result<T, TextError>) -> Result<T, Error> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| {
        if file.metadata()?.len() <= limit && file.take(limit + 1).read_to_end(&mut bytes)? as u64 <= limit {
            return Ok(());
        }
        Err(io::Error::other(format!("it is larger than the limit of {} MiB", limit >> 20)))
    });
    read.map_err(|cause| Error::Read { path: path.into(), cause })?;
    parser(&bytes).map_err(|cause| Error::Content { path: path.into(), cause })
}

/// A cell, unless it is how a database writes no value.
fn get_value<'a>(row: Row<'a>, column: Option<Column>) -> Option<&'a str> {
    row.get(column).filter(|cell| !matches!(*cell, "NULL" | "\\N"))
}

/// A cell that names something. A spreadsheet may have taken it for a number and rounded it, which merges names.
fn get_name<'a>(row: Row<'a>, column: Option<Column>) -> Result<Option<&'a str>, TextError> {
    let is_rounded = |cell: &&str| {
        cell.split_once("E+").or(cell.split_once("e+")).is_some_and(|(mantissa, exponent)| {
            mantissa.replace(',', ".").parse::<f64>().is_ok() && exponent.parse::<u16>().is_ok()
        })
    };
    match get_value(row, column).map(|cell| cell.trim_end_matches('\0')) {
        Some(cell @ ("#N/A" | "#REF!" | "#VALUE!" | "#NAME?" | "#DIV/0!")) => {
            Err(row
                .error(format!("{cell} is a spreadsheet's error, not a name; correct its formula, or remove the row")))
        }
        Some(cell) if cell.contains(char::is_control) => {
            Err(row.error(format!("{cell:?} has a line break or another control character; remove it")))
        }
        Some(cell) if is_rounded(&cell) => Err(row.error(format!(
            "a spreadsheet has rounded a long number to {cell}; import that column as text, and save the file again"
        ))),
        Some(cell) if cell.len() > 253 => Err(row.error("a name is longer than 253 bytes")),
        cell => Ok(cell),
    }
}
