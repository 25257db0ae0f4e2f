//! The record's fields. Each line declares a field's protobuf number, names, type, record types and [`Privacy`] class.
//! A new field takes the next free number, up to 255; a number is never reused.

use std::net::IpAddr;

use crate::{List, RecordType, RecordTypes, Timestamp, Type, Value};

/// Incremented only when a field changes its meaning or type. Readers skip unknown fields.
pub const SCHEMA_VERSION: u32 = 1;

/// How a field can identify a person, which determines what pseudonymisation does to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Privacy {
    /// Contains no identifier or address of a subscriber. Exported unchanged.
    Clear,
    /// Names an account, device, line or session. Replaced by its pseudonym, here and inside [`Self::FreeText`].
    Identifier,
    /// Replaced by its pseudonym if it is a subscriber's address.
    EndpointAddress,
    /// A session's addresses, networks and port blocks. Each is replaced by its pseudonym.
    AssignedAddresses,
    /// Text from the wire, which is scanned for subscribers' addresses and for the record's identifiers.
    FreeText,
}

impl Privacy {
    const fn supports(self, value_type: Type) -> bool {
        matches!(
            (self, value_type),
            (Self::Clear, _)
                | (Self::Identifier | Self::FreeText, Type::Text)
                | (Self::EndpointAddress, Type::Address)
                | (Self::AssignedAddresses | Self::FreeText, Type::List)
        )
    }
}

struct Declaration {
    name: &'static str,
    value_type: Type,
    record_types: RecordTypes,
    privacy: Privacy,
    description: &'static str,
}

impl Declaration {
    /// Declares a field that every record has.
    const fn common(name: &'static str, value_type: Type, description: &'static str) -> Self {
        Self { name, value_type, record_types: RecordTypes::ALL, privacy: Privacy::Clear, description }
    }
}

const HTTP: RecordTypes = RecordTypes::from_slice(&[RecordType::Http]);
const TLS: RecordTypes = RecordTypes::from_slice(&[RecordType::Tls]);
const QUIC: RecordTypes = RecordTypes::from_slice(&[RecordType::Quic]);
const DNS: RecordTypes = RecordTypes::from_slice(&[RecordType::Dns]);
const FLOW: RecordTypes = RecordTypes::from_slice(&[RecordType::Flow]);
const SESSION: RecordTypes = RecordTypes::from_slice(&[RecordType::Session]);
const HEALTH: RecordTypes = RecordTypes::from_slice(&[RecordType::Health]);
const TRAFFIC: RecordTypes = HTTP.union(TLS).union(QUIC).union(DNS).union(FLOW);

macro_rules! rust_type {
    (Address) => { IpAddr };
    (U16) => { u16 };
    (U64) => { u64 };
    (Bool) => { bool };
    (Text) => { &'a str };
    (List) => { List<'a> };
}

/// Receives the fields that have a value, in order. `json_key` is `,"name":`.
pub(crate) trait Visitor {
    fn visit_field(&mut self, number: u8, json_key: &'static str, value: Value<'_>);
}

macro_rules! record {
    ($(#[doc = $doc:literal] $number:literal $variant:ident $name:ident: $type:ident, $($types:ident)|+, $privacy:ident;)*) => {
        /// One flat record. Which fields have a value depends on its `record_type`.
        #[derive(Debug, PartialEq)]
        pub struct Record<'a> {
            pub record_type: RecordType,
            pub time: Timestamp,
            $(#[doc = $doc] pub $name: Option<rust_type!($type)>,)*
        }

        /// The name of a field. The discriminant is its protobuf number.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr(u8)]
        pub enum Field {
            Type = 1,
            Time = 2,
            $($variant = $number,)*
        }

        impl Field {
            pub const ALL: &[Self] = &[Self::Type, Self::Time, $(Self::$variant,)*];

            #[inline(always)]
            const fn declaration(self) -> Declaration {
                match self {
                    Self::Type => Declaration::common("type", Type::RecordType, "What the record describes"),
                    Self::Time => Declaration::common("time", Type::Time, "Packet time, in microseconds since 1970, UTC"),
                    $(Self::$variant => Declaration {
                        name: stringify!($name),
                        value_type: Type::$type,
                        record_types: const { RecordTypes::from_slice(&[])$(.union($types))+ },
                        privacy: Privacy::$privacy,
                        description: $doc,
                    },)*
                }
            }

            #[inline]
            pub const fn from_number(number: u64) -> Option<Self> {
                match number {
                    1 => Some(Self::Type),
                    2 => Some(Self::Time),
                    $($number => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }

        $(const _: () = assert!(
            Privacy::$privacy.supports(Type::$type),
            concat!("the privacy class of `", stringify!($name), "` does not support its type"),
        );)*

        impl Clone for Record<'_> {
            /// Unlike a derived clone, this does not branch on each field.
            #[inline]
            fn clone(&self) -> Self {
                Self { ..*self }
            }
        }

        impl<'a> Record<'a> {
            /// A record with no other field.
            #[inline]
            pub const fn new(record_type: RecordType, time: Timestamp) -> Self {
                Self { record_type, time, $($name: None,)* }
            }

            #[inline]
            pub fn get(&self, field: Field) -> Option<Value<'a>> {
                match field {
                    Field::Type => Some(Value::RecordType(self.record_type)),
                    Field::Time => Some(Value::Time(self.time)),
                    $(Field::$variant => self.$name.map(Value::$type),)*
                }
            }

            /// Sets a field. Returns false, and changes nothing, if the value is of another type.
            #[inline(always)]
            pub fn set(&mut self, field: Field, value: Value<'a>) -> bool {
                match (field, value) {
                    (Field::Type, Value::RecordType(record_type)) => self.record_type = record_type,
                    (Field::Time, Value::Time(time)) => self.time = time,
                    $((Field::$variant, Value::$type(value)) => self.$name = Some(value),)*
                    _ => return false,
                }
                true
            }

            /// Removes a field's value. `type` and `time` cannot be removed.
            #[inline]
            pub fn clear(&mut self, field: Field) {
                match field {
                    Field::Type | Field::Time => {}
                    $(Field::$variant => self.$name = None,)*
                }
            }

            /// Unrolled, so that an inlined visitor sees each field's number, key and type as constants.
            #[inline(always)]
            pub(crate) fn visit(&self, visitor: &mut impl Visitor) {
                visitor.visit_field(1, "{\"type\":", Value::RecordType(self.record_type));
                visitor.visit_field(2, ",\"time\":", Value::Time(self.time));
                $(if let Some(value) = self.$name {
                    visitor.visit_field($number, concat!(",\"", stringify!($name), "\":"), Value::$type(value));
                })*
            }
        }
    };
}

record! {
    /// The side that opened the connection, from the innermost IP header. Of a NAT mapping, the inside address
    3 ClientIp client_ip: Address, TRAFFIC | SESSION, EndpointAddress;
    /// Its TCP or UDP port
    4 ClientPort client_port: U16, TRAFFIC, Clear;
    /// The other side
    5 ServerIp server_ip: Address, TRAFFIC, EndpointAddress;
    /// Its TCP or UDP port
    6 ServerPort server_port: U16, TRAFFIC, Clear;
    /// The account that held the client's (else the server's) address at `time`, named by --subscriber-id
    7 Subscriber subscriber: Text, TRAFFIC | SESSION, Identifier;
    /// The session's phone number
    8 Msisdn msisdn: Text, TRAFFIC | SESSION, Identifier;
    /// The session's SIM identity
    9 Imsi imsi: Text, TRAFFIC | SESSION, Identifier;
    /// The session's handset identity
    10 Imei imei: Text, TRAFFIC | SESSION, Identifier;
    /// The session's cell at `time`
    11 Cell cell: Text, TRAFFIC | SESSION, Clear;
    /// The access server or gateway that reported the session
    12 Nas nas: Text, TRAFFIC | SESSION, Clear;
    /// HTTP authority, TLS server name or DNS question: lower case, with no port, brackets or final dot
    13 Host host: Text, TRAFFIC, FreeText;
    /// The registrable part of `host`, by the Public Suffix List
    14 Domain domain: Text, TRAFFIC, Clear;
    /// From the look-up table of host suffixes
    15 Service service: Text, TRAFFIC, Clear;
    /// From the look-up tables of TACs and User-Agent patterns
    16 Terminal terminal: Text, TRAFFIC | SESSION, Clear;
    /// From the look-up tables of cells, access servers and networks
    17 Region region: Text, TRAFFIC | SESSION, Clear;
    /// The method, as sent
    18 Method method: Text, HTTP, Clear;
    /// The target up to the first `?`, `;` or `#`
    19 Path path: Text, HTTP, FreeText;
    /// The rest of the target, only with --keep-query
    20 Query query: Text, HTTP, FreeText;
    /// The final status; 101 counts
    21 Status status: U16, HTTP, Clear;
    /// The response's Content-Type
    22 ContentType content_type: Text, HTTP, Clear;
    /// The request's User-Agent
    23 UserAgent user_agent: Text, HTTP, FreeText;
    /// The request's Referer, truncated like `path` and without its user part
    24 Referer referer: Text, HTTP, FreeText;
    /// The request's size on the wire, head and body
    25 RequestBytes request_bytes: U64, HTTP, Clear;
    /// The final response's size on the wire, head and body
    26 ResponseBytes response_bytes: U64, HTTP, Clear;
    /// Microseconds from the first packet of the request to that of its response
    27 LatencyUs latency_us: U64, HTTP | DNS, Clear;
    /// The application protocols that the client offered
    28 Alpn alpn: List, TLS | QUIC, Clear;
    /// true if the hello has the Encrypted ClientHello extension; `host` is then the outer name
    29 Ech ech: Bool, TLS | QUIC, Clear;
    /// The question's type, such as AAAA
    30 QueryType query_type: Text, DNS, Clear;
    /// The response code, such as NXDOMAIN
    31 Rcode rcode: Text, DNS, Clear;
    /// The addresses and names in the answer section
    32 Answers answers: List, DNS, FreeText;
    /// tcp, udp, icmp, or the IP protocol number
    33 Protocol protocol: Text, FLOW | SESSION, Clear;
    /// Packets from the subscriber where known, else from the client
    34 PacketsUp packets_up: U64, FLOW, Clear;
    /// Packets the other way
    35 PacketsDown packets_down: U64, FLOW, Clear;
    /// Innermost IP lengths of `packets_up`, headers included
    36 BytesUp bytes_up: U64, FLOW, Clear;
    /// Innermost IP lengths of `packets_down`, headers included
    37 BytesDown bytes_down: U64, FLOW, Clear;
    /// start, update or stop
    38 Event event: Text, SESSION, Clear;
    /// The identifier that its access server gave it
    39 SessionId session_id: Text, SESSION, Identifier;
    /// Its APN or VRF
    40 Apn apn: Text, SESSION, Clear;
    /// The addresses, networks and port blocks that it holds
    41 Addresses addresses: List, SESSION, AssignedAddresses;
    /// Octets from the subscriber since its start, as the access server counts them
    42 OctetsUp octets_up: U64, SESSION, Clear;
    /// Octets to the subscriber since its start, as the access server counts them
    43 OctetsDown octets_down: U64, SESSION, Clear;
    /// The probe's name
    44 Probe probe: Text, HEALTH, Clear;
    /// Packets that arrived in the minute that begins at `time`
    45 PacketsReceived packets_received: U64, HEALTH, Clear;
    /// Packets that a worker processed
    46 PacketsProcessed packets_processed: U64, HEALTH, Clear;
    /// Packets that the kernel counted instead of a worker
    47 PacketsShunted packets_shunted: U64, HEALTH, Clear;
    /// Packets dropped for any cause, duplicates and frames without IP included
    48 PacketsDropped packets_dropped: U64, HEALTH, Clear;
    /// The part of `packets_dropped` that was traffic, and is missing from the records
    49 PacketsLost packets_lost: U64, HEALTH, Clear;
    /// Records made
    50 RecordsMade records_made: U64, HEALTH, Clear;
    /// Records that the media filter or a rule dropped
    51 RecordsFiltered records_filtered: U64, HEALTH, Clear;
    /// Records that the broker acknowledged or that were written
    52 RecordsDelivered records_delivered: U64, HEALTH, Clear;
    /// Records put in the spool
    53 RecordsSpooled records_spooled: U64, HEALTH, Clear;
    /// Records that could be neither delivered nor spooled
    54 RecordsLost records_lost: U64, HEALTH, Clear;
    /// In place of `subscriber`, while signalling may have been missed since the session's last evidence
    55 UnconfirmedSubscriber unconfirmed_subscriber: Text, TRAFFIC, Identifier;
    /// On `stop`, one of stop, timeout, displaced and nas_restart
    56 EndReason end_reason: Text, SESSION, Clear;
    /// On a stop, the cause that the signalling gave, such as User-Request
    57 TerminateCause terminate_cause: Text, SESSION, Clear;
    /// The protocol that reported it: radius, gtp, pfcp, diameter, dhcp, dhcpv6, pppoe or nat
    64 Source source: Text, SESSION, Clear;
    /// The MAC address of the subscriber's device, where signalled
    65 Mac mac: Text, SESSION, Identifier;
    /// The access node's name for the line's port
    66 CircuitId circuit_id: Text, SESSION, Identifier;
    /// The access node's name for the line's far end
    67 RemoteId remote_id: Text, SESSION, Identifier;
    /// The access server's name for the line's port
    68 NasPortId nas_port_id: Text, SESSION, Identifier;
    /// The protocol that the payload shows, such as tls or bittorrent
    58 Application application: Text, FLOW, Clear;
    /// Of `service`, else of `application`, such as video or vpn
    59 Category category: Text, TRAFFIC, Clear;
    /// Where there is no `host`: the name that the client's own DNS query resolved to this server
    60 ResolvedHost resolved_host: Text, FLOW, FreeText;
    /// The autonomous system of the end that is not the subscriber's, from --asn-database
    61 RemoteAsn remote_asn: U64, TRAFFIC, Clear;
    /// The name of that autonomous system
    62 RemoteNetwork remote_network: Text, TRAFFIC, Clear;
    /// That end's country, as its ISO 3166-1 two-letter code
    63 RemoteCountry remote_country: Text, TRAFFIC, Clear;
    /// Mean round trip in microseconds from the probe to the sender of `packets_up`
    73 AccessRttUs access_rtt_us: U64, FLOW, Clear;
    /// The minimum of those round trips
    74 AccessRttMinUs access_rtt_min_us: U64, FLOW, Clear;
    /// Mean round trip in microseconds from the probe to the other end
    75 RemoteRttUs remote_rtt_us: U64, FLOW, Clear;
    /// The minimum of those round trips
    76 RemoteRttMinUs remote_rtt_min_us: U64, FLOW, Clear;
    /// TCP segments up whose bytes had passed the probe before: loss on the remote side
    77 RetransmissionsUp retransmissions_up: U64, FLOW, Clear;
    /// The same down: loss on the access side
    78 RetransmissionsDown retransmissions_down: U64, FLOW, Clear;
    /// Holes in the TCP sequence space up: loss on the access side
    79 SequenceGapsUp sequence_gaps_up: U64, FLOW, Clear;
    /// The same down: loss on the remote side
    80 SequenceGapsDown sequence_gaps_down: U64, FLOW, Clear;
    /// Microseconds from the record's first packet to its last
    81 DurationUs duration_us: U64, FLOW, Clear;
    /// Bits of `bytes_up` in the busiest second of the clock
    82 PeakBpsUp peak_bps_up: U64, FLOW, Clear;
    /// The same for `bytes_down`
    83 PeakBpsDown peak_bps_down: U64, FLOW, Clear;
    /// The union of the TCP flags of both directions: FIN 1, SYN 2, RST 4, PSH 8, ACK 16, URG 32, ECE 64, CWR 128
    84 TcpFlags tcp_flags: U16, FLOW, Clear;
    /// true if the subscriber is the server, so that up is from `server_ip`
    85 Inbound inbound: Bool, FLOW, Clear;
    /// true on the first record after capture starts, before which traffic may have been missed
    86 CaptureStarted capture_started: Bool, HEALTH, Clear;
    /// Bytes up and down in the `flow` records that were made in the minute
    87 FlowBytes flow_bytes: U64, HEALTH, Clear;
    /// The part of `flow_bytes` whose records have a `subscriber`
    88 FlowBytesAttributed flow_bytes_attributed: U64, HEALTH, Clear;
    /// true if the tunnel around the connection shows that its addresses do not identify the subscriber
    89 ForeignAddresses foreign_addresses: Bool, TRAFFIC, Clear;
}

impl Field {
    pub const fn name(self) -> &'static str {
        self.declaration().name
    }

    #[inline]
    pub const fn value_type(self) -> Type {
        self.declaration().value_type
    }

    /// The record types in which the field can have a value.
    pub const fn record_types(self) -> RecordTypes {
        self.declaration().record_types
    }

    #[inline]
    pub const fn privacy(self) -> Privacy {
        self.declaration().privacy
    }

    /// What the field means, in one line.
    pub const fn description(self) -> &'static str {
        self.declaration().description.trim_ascii_start()
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|field| field.name().eq_ignore_ascii_case(name))
    }
}

impl Record<'_> {
    /// Limits each text and list to `max_bytes`. A text keeps complete characters, and a list complete items.
    pub fn truncate_fields(&mut self, max_bytes: usize) {
        for &field in Field::ALL {
            match self.get(field) {
                Some(Value::Text(text)) => self.set(field, Value::Text(&text[..text.floor_char_boundary(max_bytes)])),
                Some(Value::List(list)) => self.set(field, Value::List(list.truncate(max_bytes))),
                _ => continue,
            };
        }
    }
}
