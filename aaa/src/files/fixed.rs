//! Addresses, networks and ports that belong to a subscriber, or to an inside address, without any session.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::path::Path;

use ipnet::IpNet;
use tapline_subscriber::{AddressAssignment, AddressClass, Attribute, Identity, Sessions};
use tapline_text::{Column, CsvReader, Row, TextError};

use super::port_ranges::{
    BlockOwners, PortBlock, map_deterministically, parse_address_range, parse_ports, parse_transport,
};
use super::{MAX_TABLE_BYTES, get_name, get_value, parse_network};
use crate::Error;

const ADDRESS: &[&str] =
    &["address", "network", "ip", "ip_address", "cidr", "prefix", "subnet", "outside_address", "public_ip"];
const SUBSCRIBER: &[&str] = &["subscriber", "account", "user_name", "user", "customer"];
const INSIDE_ADDRESS: &[&str] = &["inside_address", "inside", "private_ip"];

struct Columns {
    address: Option<Column>,
    subscriber: Option<Column>,
    msisdn: Option<Column>,
    ports: Option<Column>,
    first_port: Option<Column>,
    last_port: Option<Column>,
    protocol: Option<Column>,
    inside_address: Option<Column>,
    block_size: Option<Column>,
}

struct Loader<'a> {
    columns: Columns,
    sessions: &'a mut Sessions,
    /// The line and subscriber of each network.
    network_owners: HashMap<IpNet, (usize, Box<str>)>,
    block_owners: BlockOwners,
}

pub fn load_fixed_addresses(path: &Path, sessions: &mut Sessions) -> Result<(), Error> {
    super::parse_file(path, MAX_TABLE_BYTES, |bytes| parse_content(bytes, sessions))
}

fn parse_content(bytes: &[u8], sessions: &mut Sessions) -> Result<(), TextError> {
    let mut table = CsvReader::new(bytes, &[ADDRESS, &[SUBSCRIBER, INSIDE_ADDRESS].concat()])?;
    let columns = Columns {
        address: table.find_column(ADDRESS),
        subscriber: table.find_column(SUBSCRIBER),
        msisdn: table.find_column(&["msisdn"]),
        ports: table.find_column(&["ports", "port_range"]),
        first_port: table.find_column(&["first_port", "start_port", "port_start"]),
        last_port: table.find_column(&["last_port", "end_port", "port_end"]),
        protocol: table.find_column(&["protocol"]),
        inside_address: table.find_column(INSIDE_ADDRESS),
        block_size: table.find_column(&["block_size"]),
    };
    let mut loader = Loader { columns, sessions, network_owners: HashMap::new(), block_owners: BlockOwners::default() };
    while let Some(row) = table.next_row()? {
        loader.add_row(row)?;
    }
    Ok(())
}

impl Loader<'_> {
    fn add_row(&mut self, row: Row) -> Result<(), TextError> {
        let columns = &self.columns;
        let address = get_value(row, columns.address).ok_or_else(|| row.error("the row has no address"))?;
        let port_cells = [columns.first_port, columns.last_port].map(|column| get_value(row, column));
        // As in a `session` record, the ports may follow the address.
        let (address, ports) = match (address.split_once(':'), port_cells) {
            (Some((address, ports)), _) if address.parse::<Ipv4Addr>().is_ok() => (address, Some(ports.to_owned())),
            (_, [None, None]) => (address, get_value(row, columns.ports).map(str::to_owned)),
            (_, cells) => (address, Some(cells.map(Option::unwrap_or_default).join("-"))),
        };
        let (user, inside) = (get_name(row, columns.subscriber)?, get_value(row, columns.inside_address));
        let msisdn = get_name(row, columns.msisdn)?;
        let result = match (ports, user, inside) {
            (None, Some(user), _) => self.add_network(row, address, user, msisdn),
            (Some(ports), Some(user), _) => self.add_ports(row, address, &ports, user, msisdn),
            (Some(ports), None, Some(inside)) => self.add_translations(row, address, &ports, inside),
            (None, None, Some(inside)) => Err(format!("{inside} has no ports; write them as in 1024-65535")),
            (_, None, None) => Err(format!("{address} has no subscriber")),
        };
        result.map_err(|message| row.error(message))
    }

    fn add_network(&mut self, row: Row, address: &str, user: &str, msisdn: Option<&str>) -> Result<(), String> {
        let network = parse_network(address)?;
        let class = if network.addr().is_ipv4() { AddressClass::Address } else { AddressClass::Ipv6Prefix };
        let assignment = AddressAssignment::new(class, network).ok_or_else(|| {
            format!("no one subscriber can hold {network}: it is reserved, or wider than /8 (/16 in IPv6)")
        })?;
        let (line, owner) = self.network_owners.entry(network).or_insert_with(|| (row.line(), user.into()));
        if **owner != *user {
            return Err(format!("line {line} gives {address} to another subscriber; remove one of the two"));
        }
        self.sessions.add_fixed_address(assignment, create_identity(user, msisdn)?);
        Ok(())
    }

    fn add_ports(
        &mut self,
        row: Row,
        address: &str,
        ports: &str,
        user: &str,
        msisdn: Option<&str>,
    ) -> Result<(), String> {
        let address = address.strip_suffix("/32").unwrap_or(address);
        let block = PortBlock {
            address: address
                .parse()
                .map_err(|_| format!("a subscriber's ports must be on one IPv4 address, not {address}"))?,
            ports: parse_ports(ports)?,
            transport: parse_transport(get_value(row, self.columns.protocol))?,
        };
        self.block_owners.insert(&block, user, row.line())?;
        self.sessions.add_fixed_address(block.to_assignment()?, create_identity(user, msisdn)?);
        Ok(())
    }

    fn add_translations(&mut self, row: Row, outside: &str, ports: &str, inside: &str) -> Result<(), String> {
        let transport = parse_transport(get_value(row, self.columns.protocol))?;
        let block_size = get_value(row, self.columns.block_size);
        for (inside, address, ports) in
            map_deterministically(inside, parse_address_range(outside)?, parse_ports(ports)?, block_size)?
        {
            let block = PortBlock { address, ports, transport };
            self.block_owners.insert(&block, &inside.to_string(), row.line())?;
            self.sessions.add_fixed_translation(block.to_assignment()?, inside);
        }
        Ok(())
    }
}

fn create_identity(user: &str, msisdn: Option<&str>) -> Result<Identity, String> {
    let msisdn = msisdn.map(|number| number.replace(|c: char| c.is_whitespace() || "+-".contains(c), ""));
    if let Some(number) = msisdn.as_ref().filter(|number| !number.bytes().all(|byte| byte.is_ascii_digit())) {
        return Err(format!("the MSISDN {number:?} is not just digits; format that column as text"));
    }
    Ok(Identity::default().with(Attribute::UserName, Some(user)).with(Attribute::Msisdn, msisdn))
}
