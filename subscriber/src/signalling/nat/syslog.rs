//! Port blocks in syslog messages, by the vendors' patterns and the operator's own.

use std::net::IpAddr;
use std::str::FromStr;
use std::sync::LazyLock;

use regex_lite::{Captures, Regex};
use smallvec::SmallVec;
use tapline_record::Timestamp;

use super::event::{Action, NatEvent, OutsidePorts, Scope, is_clock_synchronized};
use crate::Outcome;

const REQUIRED_GROUPS: [&str; 3] = ["inside", "outside", "first_port"];
const OPTIONAL_GROUPS: [&str; 4] = ["last_port", "port_count", "protocol", "release"];

/// For each format, a keyword that all of its messages have, the pattern of one event, and the patterns of the fields
/// that can come in any order.
const VENDOR_FORMATS: &[(&str, &str, &[&str])] = &[
    // Juniper MX with MS-DPC or MS-MPC.
    (
        "JSERVICES_NAT_PORT_BLOCK_",
        r"JSERVICES_NAT_PORT_BLOCK_(?:ALLOC|ACTIVE|(?<release>RELEASE)): +(?<inside>\S+) -> (?<outside>[\d.]+):(?<first_port>\d+)-(?<last_port>\d+)",
        &[],
    ),
    // Juniper SRX, and MX with SPC3, in plain text and as structured data.
    (
        "RT_SRC_NAT_PBA_",
        r"RT_SRC_NAT_PBA_(?:ALLOC|INTERIM|(?<release>RELEASE)): Subscriber (?<inside>\S+) .*?\[(?<first_port>\d+)-(?<last_port>\d+)\] from (?<outside>[\d.]+)",
        &[],
    ),
    (
        "RT_SRC_NAT_PBA_",
        r#"RT_SRC_NAT_PBA_(?:ALLOC|INTERIM|(?<release>RELEASE)) \[.*?internal-ip="(?<inside>[^"]+)""#,
        &[
            r#"block-port-low="(?<first_port>\d+)""#,
            r#"block-port-high="(?<last_port>\d+)""#,
            r#"reflexive-ip="(?<outside>[\d.]+)""#,
        ],
    ),
    // Cisco IOS XR. The fields are the protocol, IPv4 source, VRF, IPv6 source, outside address and inside port.
    (
        "[Userbased",
        r"\[Userbased(?:A|(?<release>W)) \S+ (?<inside>\S+) \S+ - (?<outside>[\d.]+) \S+ (?<first_port>\d+) (?<last_port>\d+)",
        &[],
    ),
    (
        "[Userbased",
        r"\[Userbased(?:A|(?<release>W)) \S+ \S+ \S+ (?<inside>\S*:\S*) (?<outside>[\d.]+) \S+ (?<first_port>\d+) (?<last_port>\d+)",
        &[],
    ),
    // Cisco ASA and Firepower Threat Defense.
    (
        "-30501",
        r"%(?:ASA|FTD)-(?:\w+-)?\d-30501[45]: (?:Allocated|(?<release>Released)) (?:(?<protocol>TCP|UDP|ICMP)|\S+) block of ports for translation from [^:\s]+: ?(?<inside>\S+) to [^:\s]+: ?(?<outside>[\d.]+)/(?<first_port>\d+)-(?<last_port>\d+)",
        &[],
    ),
    // Fortinet FortiOS. The last five digits of the log id are the message id.
    (
        "portbegin=",
        r#"\blogid="?\d{5}(?:22015|22024|(?<release>22016))\b"#,
        &[
            r#"\bsaddr="?(?<inside>[\da-fA-F.:]+)"#,
            r#"\bnat="?(?<outside>[\d.]+)"#,
            r#"\bportbegin="?(?<first_port>\d+)"#,
            r#"\bportend="?(?<last_port>\d+)"#,
        ],
    ),
];

/// The start of another message: a process id, or the tag of a Cisco, Junos or FortiOS event. The text after it may
/// quote a subscriber, as in the user name of a failed login.
const OTHER_MESSAGE_PATTERN: &str = r"\w\[\d+\]:|%[\w-]+-\d-\w+|\b[A-Z]+_[A-Z]+_[A-Z_]+(?::| \[)|\blogid=";

struct VendorFormat {
    keyword: &'static str,
    event: Regex,
    fields: Vec<Regex>,
}

fn compile_pattern(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the built-in patterns are valid")
}

static OTHER_MESSAGE: LazyLock<Regex> = LazyLock::new(|| compile_pattern(OTHER_MESSAGE_PATTERN));
static FORMATS: LazyLock<Vec<VendorFormat>> = LazyLock::new(|| {
    let compile_format = |&(keyword, event, fields): &(_, _, &[&str])| VendorFormat {
        keyword,
        event: compile_pattern(event),
        fields: fields.iter().copied().map(compile_pattern).collect(),
    };
    VENDOR_FORMATS.iter().map(compile_format).collect()
});

/// A value of `--nat-pattern`: a regular expression whose named groups are the fields of a port block.
#[derive(Clone, Debug)]
pub struct NatPattern(Regex);

impl FromStr for NatPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let regex = Regex::new(text).map_err(|error| format!("it is not a regular expression: {error}"))?;
        let names: Vec<_> = regex.capture_names().flatten().collect();
        if let Some(name) = names.iter().find(|name| !REQUIRED_GROUPS.contains(name) && !OPTIONAL_GROUPS.contains(name))
        {
            return Err(format!(
                "the group {name} is not one of {}",
                [&REQUIRED_GROUPS[..], &OPTIONAL_GROUPS].concat().join(", ")
            ));
        }
        match REQUIRED_GROUPS.iter().find(|name| !names.contains(name)) {
            Some(name) => Err(format!("it has no group named {name}; write one as (?<{name}>...)")),
            None => Ok(Self(regex)),
        }
    }
}

/// Returns the timestamp of an RFC 5424 header. Older formats have no time zone.
fn parse_header_time(line: &str) -> Option<Timestamp> {
    let (_, header) = line.strip_prefix('<')?.split_once('>')?;
    let time: jiff::Timestamp = header.strip_prefix("1 ")?.split(' ').next()?.parse().ok()?;
    Some(Timestamp::from_micros(time.as_microsecond().try_into().ok()?))
}

fn parse_protocol(text: &str) -> Option<u8> {
    let names = [("", 0), ("-", 0), ("icmp", 1), ("tcp", 6), ("udp", 17)];
    names.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)).map(|&(_, number)| number).or(text.parse().ok())
}

fn parse_event(matches: &[Captures], time: Timestamp) -> Option<NatEvent> {
    let get_group = |name| matches.iter().find_map(|captures| captures.name(name)).map(|group| group.as_str());
    let first = get_group("first_port")?.parse().ok()?;
    // A NAT64 or DS-Lite subscriber may be logged as a prefix.
    let inside: IpAddr = get_group("inside")?.split('/').next()?.parse().ok()?;
    Some(NatEvent {
        action: if get_group("release").is_some_and(|text| !text.is_empty()) { Action::Delete } else { Action::Create },
        time,
        inside: inside.to_canonical(),
        outside: get_group("outside")?.parse().ok()?,
        ports: match (get_group("last_port"), get_group("port_count")) {
            (Some(last), _) => OutsidePorts::from_range(first, last.parse().ok()?)?,
            (None, count) => OutsidePorts::from_count(first, count.map_or(Some(1), |count| count.parse().ok())?, 1)?,
        },
        protocol: parse_protocol(get_group("protocol").unwrap_or_default())?,
        scope: Scope::Exclusive,
    })
}

/// Appends the events in a message, which may have several lines and several events in a line.
pub(super) fn parse_message(
    payload: &[u8],
    patterns: &[NatPattern],
    arrival: Timestamp,
    events: &mut Vec<Result<NatEvent, Outcome>>,
) {
    for line in String::from_utf8_lossy(payload).lines() {
        let get_time =
            || parse_header_time(line).filter(|&time| is_clock_synchronized(time, arrival)).unwrap_or(arrival);
        let count_before = events.len();
        for NatPattern(regex) in patterns {
            events.extend(regex.captures_iter(line).map(|it| parse_event(&[it], get_time()).ok_or(Outcome::Malformed)));
        }
        if events.len() > count_before {
            continue;
        }
        for format in FORMATS.iter().filter(|format| line.contains(format.keyword)) {
            let mut event_matches = format.event.captures_iter(line).peekable();
            let header = event_matches.peek().and_then(|first| first.get(0)).map(|first| &line[..first.start()]);
            if header.is_none_or(|header| OTHER_MESSAGE.is_match(header)) {
                continue;
            }
            // A format with separate fields has one event in a line.
            for event_match in event_matches.take(if format.fields.is_empty() { usize::MAX } else { 1 }) {
                let fields = format.fields.iter().filter_map(|field| field.captures(line));
                let matches: SmallVec<Captures, 5> = std::iter::once(event_match).chain(fields).collect();
                events.push(parse_event(&matches, get_time()).ok_or(Outcome::Malformed));
            }
        }
    }
}
