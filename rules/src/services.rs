//! The look-up tables that fill `service` and `category`.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;

use foldhash::HashMap;
use tapline_text::{CsvReader, TextError};

use super::asn::parse_asn;
use super::filter::parse_range;
use super::lookup::{estimate_row_count, normalize_whitespace, parse_host_suffix, parse_network};
use super::matcher::{Matcher, MatcherBuilder};

const HOST_COLUMNS: &[&str] = &["host", "host_suffix", "suffix", "domain"];
const OTHER_KEY_COLUMNS: [&str; 4] = ["network", "asn", "port", "application"];

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Service {
    pub name: Arc<str>,
    pub category: Option<Arc<str>>,
}

/// The port and the application of a row. Both must match, in addition to one of its other keys if it has any.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Qualifier {
    ports: Option<RangeInclusive<u64>>,
    application: Option<String>,
}

impl Qualifier {
    fn parse(port: Option<&str>, application: Option<&str>) -> Result<Self, String> {
        let parse_ports = |cell: &str| {
            let ports = parse_range(cell.strip_suffix(".0").unwrap_or(cell));
            ports
                .filter(|ports| u16::try_from(*ports.start()).is_ok())
                .ok_or_else(|| format!("{cell:?} is not a port: write it like 443 or 27000-27100"))
        };
        Ok(Self { ports: port.map(parse_ports).transpose()?, application: application.map(str::to_ascii_lowercase) })
    }

    #[inline]
    fn matches(&self, traffic: &Traffic<'_>) -> bool {
        self.ports.as_ref().is_none_or(|ports| traffic.port.is_some_and(|port| ports.contains(&port.into())))
            && self.application.as_deref().is_none_or(|application| traffic.application == Some(application))
    }

    /// Returns a sort key that puts the most specific first.
    fn get_rank(&self) -> (u64, bool) {
        (self.ports.as_ref().map_or(u64::MAX, |ports| ports.end() - ports.start()), self.application.is_none())
    }
}

/// What a record offers to match, besides its name.
pub(super) struct Traffic<'a> {
    pub remote_address: Option<IpAddr>,
    pub remote_asn: Option<u64>,
    pub port: Option<u16>,
    pub application: Option<&'a str>,
}

/// The rows of one file that have the same qualifier.
#[derive(Default)]
struct RowGroup {
    hosts: MatcherBuilder,
    networks: MatcherBuilder,
    asns: HashMap<u64, u32>,
    /// From the row with no other key.
    fallback: Option<u32>,
}

/// Each list is in order of precedence: by file, and within a file from the most specific qualifier.
#[derive(Default)]
pub(super) struct ServiceTables {
    /// The rows without a qualifier, whose results can be cached by name.
    hosts: Vec<Matcher>,
    qualified_hosts: Vec<(Qualifier, Matcher)>,
    networks: Vec<(Qualifier, Matcher)>,
    asns: Vec<(Qualifier, HashMap<u64, u32>)>,
    fallbacks: Vec<(Qualifier, u32)>,
    services: Vec<Service>,
    labels: HashMap<Service, u32>,
}

impl ServiceTables {
    /// Adds a CSV file with a `service` column, optionally a `category`, and one or more columns to search by.
    pub fn add(&mut self, bytes: &[u8]) -> Result<(), TextError> {
        let mut table = CsvReader::new(bytes, &[&[HOST_COLUMNS, &OTHER_KEY_COLUMNS].concat(), &["service"]])?;
        let host = table.find_column(HOST_COLUMNS);
        let [network, asn, port, application] = OTHER_KEY_COLUMNS.map(|name| table.find_column(&[name]));
        let [service, category] = ["service", "category"].map(|name| table.find_column(&[name]));
        let hosts = MatcherBuilder::with_capacity(estimate_row_count(bytes));
        let mut groups = vec![(Qualifier::default(), RowGroup { hosts, ..RowGroup::default() })];
        let mut group_indexes = HashMap::from_iter([(Qualifier::default(), 0)]);
        let mut has_key = false;

        while let Some(row) = table.next_row()? {
            let cells = [service, category, host, network, asn, port, application];
            let cells = cells.map(|column| row.get(column).map(normalize_whitespace));
            // A row without a service is unclassified.
            let [Some(name), category, host, network, asn, port, application] = cells.each_ref().map(Option::as_deref)
            else {
                continue;
            };
            let Some(first_key) = host.or(network).or(asn).or(port).or(application) else { continue };
            let label = self.add_service(Service { name: name.into(), category: category.map(Arc::from) });
            let mut add_keys = || {
                let qualifier = Qualifier::parse(port, application)?;
                let index = *group_indexes.entry(qualifier).or_insert_with_key(|qualifier| {
                    groups.push((qualifier.clone(), RowGroup::default()));
                    groups.len() - 1
                });
                let group = &mut groups[index].1;
                let check_label = |cell: &str, existing_label: u32| match &*self.get(existing_label).name {
                    existing if existing == name => Ok(()),
                    existing => Err(format!("{cell:?} is {name:?} here and {existing:?} above; keep one of the rows")),
                };
                if let Some(cell) = host {
                    check_label(cell, group.hosts.add(parse_host_suffix(cell)?, label))?;
                }
                if let Some(cell) = network {
                    check_label(cell, group.networks.add_network(parse_network(cell)?, label))?;
                }
                if let Some(cell) = asn {
                    let number =
                        parse_asn(cell).ok_or_else(|| format!("{cell:?} is not an ASN: write it like 64500"))?;
                    check_label(cell, *group.asns.entry(number.into()).or_insert(label))?;
                }
                match host.or(network).or(asn) {
                    Some(_) => Ok(()),
                    None => check_label(first_key, *group.fallback.get_or_insert(label)),
                }
            };
            add_keys().map_err(|message| row.error(message))?;
            has_key = true;
        }
        if !has_key {
            return Err(TextError { line: 1, message: "no row has both a key and a service".into() });
        }
        groups.sort_by_key(|(qualifier, _)| qualifier.get_rank());
        groups.into_iter().for_each(|(qualifier, group)| self.add_group(qualifier, group));
        self.fill_categories();
        Ok(())
    }

    fn add_service(&mut self, service: Service) -> u32 {
        *self.labels.entry(service).or_insert_with_key(|service| {
            self.services.push(service.clone());
            self.services.len() as u32 - 1
        })
    }

    fn add_group(&mut self, qualifier: Qualifier, RowGroup { hosts, networks, asns, fallback }: RowGroup) {
        match hosts {
            hosts if hosts.is_empty() => {}
            hosts if qualifier == Qualifier::default() => self.hosts.push(hosts.build()),
            hosts => self.qualified_hosts.push((qualifier.clone(), hosts.build())),
        }
        self.networks.extend((!networks.is_empty()).then(|| (qualifier.clone(), networks.build())));
        self.asns.extend((!asns.is_empty()).then(|| (qualifier.clone(), asns)));
        self.fallbacks.extend(fallback.map(|label| (qualifier, label)));
    }

    /// Gives each service without a category the first one that another row has for its name.
    fn fill_categories(&mut self) {
        let with_category = |service: &Service| Some((service.name.clone(), service.category.clone()?));
        let categories: HashMap<_, _> = self.services.iter().rev().filter_map(with_category).collect();
        for service in self.services.iter_mut().filter(|service| service.category.is_none()) {
            service.category = categories.get(&service.name).cloned();
        }
    }

    #[inline]
    pub fn get(&self, label: u32) -> &Service {
        &self.services[label as usize]
    }

    /// Searches the rows without a port or application.
    pub fn find_by_host(&self, host: &str) -> Option<u32> {
        self.hosts.iter().find_map(|table| find_longest_suffix(table, host))
    }

    #[inline]
    pub fn find_by_qualified_host(&self, host: &str, traffic: &Traffic<'_>) -> Option<u32> {
        find_first(&self.qualified_hosts, traffic, |table| find_longest_suffix(table, host))
    }

    /// Searches by network, then by ASN, then by port and application alone.
    #[inline]
    pub fn find_by_traffic(&self, traffic: &Traffic<'_>) -> Option<u32> {
        find_first(&self.networks, traffic, |table| table.get_address(traffic.remote_address?))
            .or_else(|| find_first(&self.asns, traffic, |table| table.get(&traffic.remote_asn?).copied()))
            .or_else(|| find_first(&self.fallbacks, traffic, |&label| Some(label)))
    }
}

#[inline]
fn find_first<T>(tables: &[(Qualifier, T)], traffic: &Traffic<'_>, search: impl Fn(&T) -> Option<u32>) -> Option<u32> {
    tables.iter().filter(|(qualifier, _)| qualifier.matches(traffic)).find_map(|(_, table)| search(table))
}

/// A suffix consists of whole labels.
fn find_longest_suffix(table: &Matcher, host: &str) -> Option<u32> {
    let mut suffixes = [host].into_iter().chain(memchr::memchr_iter(b'.', host.as_bytes()).map(|dot| &host[dot + 1..]));
    suffixes.find_map(|suffix| table.get_exact(suffix)).or_else(|| table.get_inexact(host))
}

/// Returns the category of an `application` that has one use. HTTP, TLS, DTLS and QUIC have any.
pub(super) fn get_application_category(application: &str) -> Option<&'static str> {
    Some(match application {
        "bittorrent" => "p2p",
        "ipsec" | "openvpn" | "pptp" | "socks" | "wireguard" => "vpn",
        "discord" | "rtp" | "sip" | "stun" | "zoom" => "calls",
        "mpegts" | "rtmp" | "rtsp" => "video",
        "raknet" => "gaming",
        "telegram" | "whatsapp" | "xmpp" => "messaging",
        "imap" | "pop3" | "smtp" => "mail",
        "rdp" | "ssh" | "teamviewer" | "telnet" | "vnc" => "remote-access",
        "ftp" | "smb" => "files",
        "mqtt" => "iot",
        "dhcp" | "dns" | "mdns" | "ntp" | "snmp" | "ssdp" => "network",
        _ => return None,
    })
}
