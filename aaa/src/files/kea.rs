//! A lease file of Kea's DHCPv4 or DHCPv6 server, whose current leases seed a cold start.
//!
//! Kea appends a row for each change, so the last row of an address is its state.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use ipnet::IpNet;
use serde_json::Value;
use tapline_record::Timestamp;
use tapline_subscriber::{AddressAssignment, AddressClass, LeaseRow, Sessions};
use tapline_text::{Column, CsvReader, Row, TextError};

use super::{MAX_TABLE_BYTES, get_value};
use crate::Error;

const ADDRESS: &str = "address";
const VALID_LIFETIME: &str = "valid_lifetime";
const EXPIRE: &str = "expire";

/// The other states are declined, reclaimed, released and registered.
const STATE_ASSIGNED: u8 = 0;
const LEASE_TYPE_PREFIX: u8 = 2;

/// The assigned leases, by address and by whether that is a prefix.
type LeaseMap = BTreeMap<(IpAddr, bool), LeaseRow>;

pub struct KeaLeases {
    pub(super) path: PathBuf,
    pub(super) rows: Vec<LeaseRow>,
}

impl KeaLeases {
    /// Also reads the files into which Kea's clean-up has moved the older rows.
    pub fn load(path: &Path) -> Result<Self, Error> {
        let [completed, previous, input] = ["completed", "2", "1"].map(|suffix| path.with_added_extension(suffix));
        let older = if completed.exists() { vec![completed] } else { vec![previous, input] };
        let mut leases = LeaseMap::new();
        for file in older.iter().filter(|file| file.exists()).map(PathBuf::as_path).chain([path]) {
            super::parse_file(file, MAX_TABLE_BYTES, |bytes| parse_content(bytes, &mut leases))?;
        }
        Ok(Self { path: path.into(), rows: group_by_client(leases) })
    }

    pub fn apply(self, sessions: &mut Sessions) {
        let before = sessions.counts().open;
        self.rows.iter().for_each(|row| sessions.add_lease_row(row));
        let session_count = sessions.counts().open.saturating_sub(before);
        tracing::info!("seeded {session_count} sessions from {}", self.path.display());
    }
}

/// Joins the addresses and prefixes that one DHCPv6 Reply granted.
fn group_by_client(leases: LeaseMap) -> Vec<LeaseRow> {
    let mut rows: Vec<_> = leases.into_values().collect();
    rows.sort_by(|a, b| (&a.client_id, a.renewal_time).cmp(&(&b.client_id, b.renewal_time)));
    rows.dedup_by(|row, first| {
        let is_same_reply = row.is_ipv6
            && first.is_ipv6
            && (&row.client_id, row.renewal_time) == (&first.client_id, first.renewal_time);
        if is_same_reply {
            first.assignments.append(&mut row.assignments);
            first.lifetime_seconds = first.lifetime_seconds.max(row.lifetime_seconds);
        }
        is_same_reply
    });
    rows
}

fn parse_content(bytes: &[u8], leases: &mut LeaseMap) -> Result<(), TextError> {
    let mut table = CsvReader::new(bytes, &[&[ADDRESS], &[VALID_LIFETIME], &[EXPIRE]])?;
    let [address, lifetime, expire, state, lease_type, prefix_length, hardware_address, context] =
        [ADDRESS, VALID_LIFETIME, EXPIRE, "state", "lease_type", "prefix_len", "hwaddr", "user_context"]
            .map(|name| (table.find_column(&[name]), name));
    let client_id = (table.find_column(&["duid", "client_id"]), "client identifier");
    while let Some(row) = table.next_row()? {
        let missing = |name| row.error(format!("the row has no {name}"));
        let address: IpAddr = parse_cell(row, address)?.ok_or_else(|| missing(ADDRESS))?;
        let lifetime_seconds: u32 = parse_cell(row, lifetime)?.ok_or_else(|| missing(VALID_LIFETIME))?;
        let expiry_seconds: u64 = parse_cell(row, expire)?.ok_or_else(|| missing(EXPIRE))?;
        let is_prefix = parse_cell(row, lease_type)? == Some(LEASE_TYPE_PREFIX);
        leases.remove(&(address, is_prefix));
        if lifetime_seconds == 0 || parse_cell(row, state)?.is_some_and(|state: u8| state != STATE_ASSIGNED) {
            continue;
        }
        let (class, network) = match address {
            _ if is_prefix => {
                let network = parse_cell(row, prefix_length)?.and_then(|length| IpNet::new(address, length).ok());
                (AddressClass::DelegatedPrefix, network.ok_or_else(|| missing("valid prefix_len"))?)
            }
            IpAddr::V4(_) => (AddressClass::Address, address.into()),
            IpAddr::V6(_) => (AddressClass::Ipv6Address, address.into()),
        };
        let renewal_seconds = expiry_seconds.checked_sub(lifetime_seconds.into()).and_then(|it| u32::try_from(it).ok());
        let renewal_seconds =
            renewal_seconds.ok_or_else(|| row.error(format!("{expiry_seconds} is not a Unix time")))?;
        let parse_bytes = |cell| Ok(parse_cell::<HexBytes>(row, cell)?.unwrap_or_default().0);
        let lease = LeaseRow {
            is_ipv6: address.is_ipv6(),
            mac: parse_bytes(hardware_address)?.try_into().ok(),
            client_id: parse_bytes(client_id)?,
            relay_options: get_value(row, context.0).and_then(parse_relay_options).unwrap_or_default(),
            assignments: AddressAssignment::new(class, network).into_iter().collect(),
            renewal_time: Timestamp::from_secs(renewal_seconds.into()),
            lifetime_seconds,
        };
        if !lease.assignments.is_empty() && (lease.mac.is_some() || !lease.client_id.is_empty()) {
            leases.insert((address, is_prefix), lease);
        }
    }
    Ok(())
}

fn parse_cell<T: FromStr>(row: Row, (column, name): (Option<Column>, &str)) -> Result<Option<T>, TextError> {
    let parse = |text: &str| text.parse().map_err(|_| row.error(format!("{text:?} is not a valid {name}")));
    get_value(row, column).map(parse).transpose()
}

/// Bytes in hexadecimal, after `0x` or with colons between them.
#[derive(Default)]
struct HexBytes(Vec<u8>);

impl FromStr for HexBytes {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let digits = text.trim_start_matches("0x").chars().filter(|&it| it != ':').map(|it| it.to_digit(16));
        let digits: Vec<_> = digits.collect::<Option<_>>().ok_or(())?;
        let (pairs, []) = digits.as_chunks() else { return Err(()) };
        Ok(Self(pairs.iter().map(|[high, low]| (high << 4 | low) as u8).collect()))
    }
}

/// Returns the options of each relay, which Kea stores under `store-extended-info`. Version 2.4 changed their keys.
fn parse_relay_options(user_context: &str) -> Option<Vec<Vec<u8>>> {
    let context: Value = serde_json::from_str(&user_context.replace("&#x2c", ",")).ok()?;
    let parse_options = |value: &Value| Some(value.as_str()?.parse::<HexBytes>().ok()?.0);
    let stored = context.get("ISC")?;
    if let Some(agent) = stored.get("relay-agent-info") {
        return Some(vec![parse_options(agent.get("sub-options").unwrap_or(agent))?]);
    }
    let mut relays: Vec<_> = stored.get("relay-info").or(stored.get("relays"))?.as_array()?.iter().collect();
    relays.sort_by_key(|relay| relay["hop"].as_u64());
    Some(relays.into_iter().filter_map(|relay| parse_options(&relay["options"])).collect())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use tapline_net::{Endpoint, Endpoints, TunnelStacks};
    use tapline_record::{Record, RecordType};

    use super::*;

    const V4_HEADER: &str =
        "address,hwaddr,client_id,valid_lifetime,expire,subnet_id,fqdn_fwd,fqdn_rev,hostname,state,user_context";
    const V6_HEADER: &str = "address,duid,valid_lifetime,expire,subnet_id,pref_lifetime,lease_type,iaid,prefix_len,\
        fqdn_fwd,fqdn_rev,hostname,hwaddr,state,user_context,hwtype,hwaddr_source,pool_id";

    /// Loads the first of `files`, each of which has a name, a header and rows.
    fn load_files(files: &[(&str, &str, &[&str])]) -> Result<Sessions, Error> {
        let (directory, mut sessions) = (tempfile::tempdir().unwrap(), Sessions::default());
        for (name, header, rows) in files {
            fs::write(directory.path().join(name), format!("{header}\n{}\n", rows.join("\n"))).unwrap();
        }
        KeaLeases::load(&directory.path().join(files[0].0))?.apply(&mut sessions);
        Ok(sessions)
    }

    fn lookup_subscriber(sessions: &Sessions, address: &str, seconds: u64) -> String {
        let [client, server] = [address, "198.51.100.1"].map(|ip| Endpoint { ip: ip.parse().unwrap(), port: None });
        let (subscribers, time) = (sessions.subscribers(), Timestamp::from_secs(1_700_000_000 + seconds));
        let (view, mut record) = (subscribers.view(), Record::new(RecordType::Flow, time));
        let attribution = view.attribute(&Endpoints { client, server, protocol: 1 }, TunnelStacks::default(), time);
        attribution.session.inspect(|session| session.fill(&mut record));
        record.subscriber.unwrap_or("-").into()
    }

    #[test]
    fn last_row_of_an_address_decides_across_cleanup_files() {
        let older = [
            "10.0.0.1,02:00:00:00:00:01,,600,1700000600,1,0,0,,0,",
            "10.0.0.2,02:00:00:00:00:02,,600,1700000600,1,0,0,,0,",
            "10.0.0.3,02:00:00:00:00:03,,600,1700000600,1,0,0,,0,",
        ];
        let current = [
            "10.0.0.2,02:00:00:00:00:02,,0,1700000000,1,0,0,,0,",
            "10.0.0.3,,,86400,1700086400,1,0,0,,1,",
            r#"10.0.0.4,02:00:00:00:00:04,01:02,600,1700000600,1,0,0,,0,{ "ISC": { "relay-agent-info": "0x010163020172" } }"#,
            r#"10.0.0.5,02:00:00:00:00:05,,600,1700000600,1,0,0,,0,{ "ISC": { "relay-agent-info": { "remote-id": "73"&#x2c "sub-options": "0x020173" } } }"#,
        ];
        let sessions = load_files(&[("4.csv", V4_HEADER, &current), ("4.csv.2", V4_HEADER, &older)]).unwrap();
        let names = [1, 2, 3, 4, 5].map(|host| lookup_subscriber(&sessions, &format!("10.0.0.{host}"), 10));
        assert_eq!(names, ["02:00:00:00:00:01", "-", "-", "r/c", "s"]);
        assert_eq!(lookup_subscriber(&sessions, "10.0.0.1", 600), "-");
    }

    #[test]
    fn address_and_prefix_of_one_reply_are_one_session() {
        let rows = [
            "2001:db8::5,00:03:00:01:02:00:00:00:00:01,600,1700000600,1,300,0,1,128,0,0,,,0,,,,0",
            "2001:db8:100::,00:03:00:01:02:00:00:00:00:01,600,1700000600,1,300,2,1,56,0,0,,,0,,,,0",
            r#"2001:db8:200::,00:02:00:00:00:09:01,600,1700000600,1,300,2,1,56,0,0,,,0,{ "ISC": { "relay-info": [ { "hop": 0&#x2c "options": "0x001200026765" } ] } },,,0"#,
        ];
        let sessions = load_files(&[("6.csv", V6_HEADER, &rows)]).unwrap();
        let names =
            ["2001:db8::5", "2001:db8:100:ff::1", "2001:db8:200::1"].map(|it| lookup_subscriber(&sessions, it, 10));
        assert_eq!(
            (names, sessions.counts().open),
            (["02:00:00:00:00:01", "02:00:00:00:00:01", "ge"].map(String::from), 2)
        );
    }

    #[test]
    fn invalid_cell_is_named() {
        let error = load_files(&[("4.csv", V4_HEADER, &["10.0.0.1,02:00:00:00:00:01,,600,1.7E+09,1,0,0,,0,"])]);
        let message = format!("{:?}", error.err().unwrap());
        assert!(message.contains("is not a valid expire"), "{message}");
    }
}
