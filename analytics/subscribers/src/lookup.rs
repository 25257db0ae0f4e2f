//! Who had an address, or an address and port, at a given time.

use std::net::IpAddr;

use anyhow::{Context, Result, anyhow, bail, ensure};
use datafusion::prelude::{ident, lit};
use futures::TryStreamExt;
use hashbrown::{HashMap, HashSet};
use serde::Serialize;
use tapline_analytics_store::time::{DAY, MINUTE, Micros, SECOND, TimeRange, rfc3339};
use tapline_analytics_store::{Store, calendar};
use tapline_record::Field;
use tapline_text::{ParsedTime, ValueError, parse_address};

use crate::columns::{TableVersion, TextColumn};
use crate::history::{
    ADDRESS_LEVEL, Address, AddressIndex, Binding, Ending, Endpoint, History, HistorySource, Key, MAX_SILENCE, Match,
    Observation, Selection, SessionRecord, parse_protocol, select_holder,
};

/// How far from the requested time the history is read, until a binding is found.
const SEARCH_DISTANCES: [Micros; 3] = [MAX_SILENCE + MINUTE, 32 * DAY, 3660 * DAY];
/// A change of holder this close to the requested time is within the usual error of two clocks.
const CLOCK_TOLERANCE: Micros = 5 * SECOND;
/// How far from the requested time traffic records are read, for an address without sessions.
const TRAFFIC_DISTANCE: Micros = 2 * MINUTE;
const MAX_LISTED_SESSIONS: usize = 20;

#[derive(Clone, Debug, PartialEq)]
pub struct LookupRequest {
    pub address: IpAddr,
    pub port: Option<u16>,
    /// `tcp`, `udp` or `sctp`.
    pub protocol: Option<String>,
    /// Only sessions in this APN or VRF are considered.
    pub apn: Option<String>,
    pub time: Micros,
}

impl LookupRequest {
    /// `endpoint` is an address with an optional port. `zone` applies if `time` has no UTC offset.
    pub fn parse(endpoint: &str, port: Option<u16>, protocol: Option<&str>, time: &str, zone: &str) -> Result<Self> {
        let parse_with_port = || {
            let (address, port) = endpoint.trim().rsplit_once(':')?;
            let is_delimited = !address.contains(':') || address.starts_with('[');
            Some((parse_address(address).filter(|_| is_delimited)?, Some(port.parse().ok()?)))
        };
        let (address, endpoint_port) =
            (parse_address(endpoint).map(|address| (address, None)).or_else(parse_with_port)).with_context(|| {
                format!("{endpoint:?} is not an address: write 192.0.2.1, 192.0.2.1:443 or [2001:db8::1]:443")
            })?;
        ensure!(port.zip(endpoint_port).is_none_or(|(first, second)| first == second), "two different ports are given");
        let protocol = protocol.map(|name| name.trim().to_ascii_lowercase()).filter(|name| !name.is_empty());
        if let Some(name) = protocol.as_deref().filter(|&name| parse_protocol(Some(name)) == 0) {
            bail!("the protocol {name:?} is not tcp, udp or sctp");
        }
        Ok(Self { address, port: port.or(endpoint_port), protocol, apn: None, time: parse_instant(time, zone)? })
    }
}

fn parse_instant(text: &str, zone: &str) -> Result<Micros> {
    let describe = |error: ValueError| anyhow!("{text:?} {error}: write it as 2026-03-01T18:30:00Z");
    // Abuse reports quote the access logs of Apache and nginx: [01/Mar/2026:18:30:00 +0000].
    let parse_web_log_time =
        || tapline_text::parse_time(&text.trim().trim_matches(['[', ']']).replacen(':', " ", 1), None);
    let parsed = tapline_text::parse_time(text.trim(), None).or_else(|error| parse_web_log_time().map_err(|_| error));
    match parsed.map_err(describe)? {
        ParsedTime::Instant(instant) => Ok(instant.as_microsecond()),
        ParsedTime::Date(_) => bail!("{text:?} has no time of day, and an address can have many holders in one day"),
        ParsedTime::Local(local) => {
            let instant = calendar::parse_zone(zone)?.to_ambiguous_timestamp(local).unambiguous().ok();
            let describe =
                || format!("{text:?} is skipped or repeated by a change of the clocks in {zone}: add its UTC offset");
            Ok(instant.with_context(describe)?.as_microsecond())
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum LookupStatus {
    Confirmed,
    /// The history names one subscriber, and does not exclude that the address had been released or reassigned.
    Unconfirmed,
    Ambiguous,
    Unknown,
}

#[derive(Clone, Debug, Serialize)]
pub struct SessionEvidence {
    /// `holder`, `translation` (the NAT's mapping), `candidate`, `previous` or `next`.
    pub role: &'static str,
    pub subscriber: Option<String>,
    pub msisdn: Option<String>,
    pub imsi: Option<String>,
    pub mac: Option<String>,
    pub nas: Option<String>,
    pub session_id: Option<String>,
    pub source: Option<String>,
    pub apn: Option<String>,
    /// The address, network or port block.
    pub binding: String,
    pub protocol: Option<String>,
    pub inside_address: Option<IpAddr>,
    pub first_seen: String,
    pub last_seen: String,
    pub end: Option<String>,
    pub end_reason: Option<&'static str>,
}

#[derive(Clone, Debug, Serialize)]
pub struct LookupResult {
    pub address: IpAddr,
    pub port: Option<u16>,
    pub time: String,
    pub subscriber: Option<String>,
    pub status: LookupStatus,
    pub doubts: Vec<String>,
    pub sessions: Vec<SessionEvidence>,
}

/// The `session` records that have been read for one request.
#[derive(Default)]
struct Evidence {
    observations: Vec<Observation>,
    /// The latest record of each session and subscriber.
    records: HashMap<(u64, u64), SessionRecord>,
}

impl Evidence {
    async fn read(
        &mut self,
        source: &HistorySource,
        time_range: TimeRange,
        selection: Selection<'_>,
        is_relevant: impl Fn(&Observation) -> bool,
        apn: Option<&str>,
    ) -> Result<()> {
        let visit = source.visit_batches(time_range, selection, true, |batch| {
            for row in 0..batch.times.len() {
                let count = self.observations.len();
                batch.push_observations(row, &mut self.observations);
                let record = self.observations[count..].iter().any(&is_relevant).then(|| batch.get_record(row));
                let is_in_pool = |record: &SessionRecord| {
                    let is_named =
                        |apn: &str| record.get(Field::Apn).is_some_and(|name| name.eq_ignore_ascii_case(apn));
                    record.session.get_inside_address().is_some() || apn.is_none_or(is_named)
                };
                let Some(record) = record.filter(is_in_pool) else {
                    self.observations.truncate(count);
                    continue;
                };
                let key = (record.session.id, record.session.subscriber);
                if self.records.get(&key).is_none_or(|known| known.time < record.time) {
                    self.records.insert(key, record);
                }
            }
        });
        visit.await
    }

    /// Reads the records that cover `endpoint`, and the later ones of those sessions, which may have released it.
    async fn read_endpoint(
        &mut self,
        source: &HistorySource,
        time_range: TimeRange,
        endpoint: Endpoint,
        request: &LookupRequest,
    ) -> Result<()> {
        let Endpoint { address, port, protocol } = endpoint;
        let keys = (address.get_min_level()..=ADDRESS_LEVEL).map(|level| Key::new(address, 0, level)).collect();
        let covers = |observation: &Observation| {
            observation.scope.is_some_and(|scope| scope.contains_address(address) && scope.has_port(port, protocol))
        };
        self.read(source, time_range, Selection::Keys(&keys), covers, request.apn.as_deref()).await?;

        let history = self.build_history();
        let open = history.list_bindings().iter().filter(|binding| {
            matches!(binding.ending, Ending::Open | Ending::Superseded)
                && (binding.last_seen..binding.end).contains(&request.time)
                && binding.scope.contains_address(address)
        });
        let open: Vec<_> = open.take(MAX_LISTED_SESSIONS).collect();
        let Some(start) = open.iter().map(|binding| binding.last_seen).min() else { return Ok(()) };
        let ids: Vec<_> = open.iter().filter_map(|binding| self.get_value(binding, Field::SessionId)).collect();
        let ids: Vec<_> = ids.iter().map(String::as_str).collect();
        let is_open =
            |observation: &Observation| open.iter().any(|binding| binding.session.id == observation.session.id);
        let later = TimeRange::new(start, request.time + MAX_SILENCE);
        self.read(source, later, Selection::SessionIds(&ids), is_open, None).await
    }

    fn build_history(&mut self) -> History {
        History::build(&mut self.observations, Micros::MAX)
    }

    fn get_value(&self, binding: &Binding, field: Field) -> Option<String> {
        Some(self.records.get(&(binding.session.id, binding.session.subscriber))?.get(field)?.into())
    }

    fn describe_binding(&self, role: &'static str, binding: &Binding) -> SessionEvidence {
        let get_value = |field| self.get_value(binding, field);
        let end_reason = match binding.ending {
            Ending::Open => None,
            Ending::Stop => Some("stop"),
            Ending::Timeout => Some("timeout"),
            Ending::Displaced | Ending::Superseded => Some("displaced"),
            Ending::NasRestart => Some("nas_restart"),
            Ending::Released => Some("released"),
        };
        SessionEvidence {
            role,
            subscriber: get_value(Field::Subscriber),
            msisdn: get_value(Field::Msisdn),
            imsi: get_value(Field::Imsi),
            mac: get_value(Field::Mac),
            nas: get_value(Field::Nas),
            session_id: get_value(Field::SessionId),
            source: get_value(Field::Source),
            apn: get_value(Field::Apn),
            binding: binding.scope.to_string(),
            protocol: get_value(Field::Protocol),
            inside_address: binding.session.get_inside_address().map(Address::to_ip),
            first_seen: rfc3339(binding.start),
            last_seen: rfc3339(binding.last_seen),
            end: end_reason.map(|_| rfc3339(binding.end)),
            end_reason,
        }
    }
}

fn find_matches(history: &History, endpoint: Endpoint, time: Micros) -> Vec<Match<'_>> {
    let (mut index, mut matches) = (AddressIndex::default(), Vec::new());
    history.locate_address(endpoint.address, &mut index);
    history.find_matches(&index, endpoint, time, &mut matches);
    matches
}

/// Reads the history of `endpoint` outwards from the requested time, until it has a binding there.
async fn load_evidence(source: &HistorySource, endpoint: Endpoint, request: &LookupRequest) -> Result<Evidence> {
    let (mut evidence, mut pending, mut visited) = (Evidence::default(), vec![endpoint], HashSet::new());
    while let Some(endpoint) = pending.pop() {
        for distance in SEARCH_DISTANCES {
            let time_range = TimeRange::new(request.time - distance, request.time + distance);
            evidence.read_endpoint(source, time_range, endpoint, request).await?;
            let history = evidence.build_history();
            let inside_addresses = find_matches(&history, endpoint, request.time);
            let inside_addresses =
                inside_addresses.iter().filter_map(|found| found.binding.session.get_inside_address());
            let unvisited =
                inside_addresses.filter(|&address| visited.len() < MAX_LISTED_SESSIONS && visited.insert(address));
            pending.extend(unvisited.map(|address| Endpoint { address, port: None, protocol: 0 }));
            let has_started = |binding: &Binding| {
                binding.scope.contains_address(endpoint.address) && binding.start < binding.end.min(request.time + 1)
            };
            if history.list_bindings().iter().any(has_started)
                || !source.0.snapshot.files.values().any(|file| !time_range.covers(file.time_range))
            {
                break;
            }
        }
    }
    Ok(evidence)
}

/// Returns what makes it uncertain that the session of `binding` still had the address at `time`.
fn list_doubts(binding: &Binding, time: Micros, records: &TableVersion, history_end: Micros) -> Vec<String> {
    if binding.last_seen >= time {
        return Vec::new();
    }
    let (last_seen, end) = (rfc3339(binding.last_seen), rfc3339(binding.end.min(history_end.max(time) + 3660 * DAY)));
    let ending = match binding.ending {
        Ending::Timeout => Some(format!(
            "the session was last reported at {last_seen} and timed out at {end}, so its Stop may be lost"
        )),
        Ending::Displaced | Ending::Superseded => Some(format!(
            "the session was last reported at {last_seen} and has no Stop; another session had the address by {end}"
        )),
        Ending::NasRestart => {
            Some(format!("the session was last reported at {last_seen}, and its NAS had restarted by {end}"))
        }
        Ending::Open if time - binding.last_seen > MAX_SILENCE => {
            Some(format!("the session has no Stop, and was last reported at {last_seen}, over a day earlier"))
        }
        Ending::Open if time > history_end => Some(format!(
            "the session was last reported at {last_seen}, and the archive ends at {}",
            rfc3339(history_end)
        )),
        _ => None,
    };
    let loss = records.snapshot.has_loss(TimeRange::new(binding.last_seen, time + 1)).then(|| {
        format!("a probe was down or records were lost after {last_seen}, so a Stop or another session may be missing")
    });
    ending.into_iter().chain(loss).collect()
}

/// The names in the traffic records of `request.address` near its time, and whether any of those is unconfirmed.
async fn list_traffic_names(
    records: &TableVersion,
    request: &LookupRequest,
    port: Option<u16>,
) -> Result<(Vec<String>, bool)> {
    let mut filter = ident(Field::ClientIp.name()).eq(lit(request.address.to_string()));
    filter = filter.and(ident(Field::Type.name()).not_eq(lit("session")));
    if records.has_column(Field::ForeignAddresses.name()) {
        filter = filter.and(ident(Field::ForeignAddresses.name()).is_not_true());
    }
    if let Some(port) = port {
        filter = filter.and(ident(Field::ClientPort.name()).eq(lit(i32::from(port))));
    }
    let fields = [Field::Subscriber, Field::UnconfirmedSubscriber];
    let time_range = TimeRange::new(request.time - TRAFFIC_DISTANCE, request.time + TRAFFIC_DISTANCE);
    let mut batches = records.read_rows(time_range, Some(filter), &fields.map(Field::name)).await?;
    let (mut names, mut has_unconfirmed) = (std::collections::BTreeSet::new(), false);
    while let Some(batch) = batches.try_next().await? {
        let (confirmed, unconfirmed) = (TextColumn::new(&batch, fields[0])?, TextColumn::new(&batch, fields[1])?);
        for row in 0..batch.num_rows() {
            names.extend(confirmed.get(row).or(unconfirmed.get(row)).map(str::to_owned));
            has_unconfirmed |= unconfirmed.get(row).is_some();
        }
    }
    Ok((names.into_iter().collect(), has_unconfirmed))
}

impl LookupResult {
    fn add_sessions(&mut self, evidence: &Evidence, role: &'static str, matches: &[Match<'_>]) {
        let listed = &matches[..matches.len().min(MAX_LISTED_SESSIONS)];
        for (index, Match { binding, holder, .. }) in listed.iter().enumerate() {
            self.sessions.push(evidence.describe_binding(role, holder));
            // Several sources can report the line behind one mapping.
            let is_last_holder = listed[index + 1..].iter().all(|later| later.binding != *binding);
            self.sessions.extend(
                (binding != holder && is_last_holder).then(|| evidence.describe_binding("translation", binding)),
            );
        }
    }

    /// Fixed addresses and customers' tunnels have no `session` records.
    async fn add_traffic_evidence(&mut self, records: &TableVersion, request: &LookupRequest) -> Result<()> {
        self.doubts.push("no session record covers the address".into());
        let (mut names, _) = list_traffic_names(records, request, None).await?;
        if names.len() > 1 && request.port.is_some() {
            names = list_traffic_names(records, request, request.port).await?.0;
        }
        let listed = names[..names.len().min(MAX_LISTED_SESSIONS)].join(", ");
        match names.len() {
            0 => return Ok(()),
            1 => (self.status, self.subscriber) = (LookupStatus::Unconfirmed, names.pop()),
            _ => self.status = LookupStatus::Ambiguous,
        }
        self.doubts.push(format!(
            "traffic records within two minutes name {listed}, which may come from --fixed-addresses, from a tunnel \
             or from the server's address"
        ));
        Ok(())
    }
}

pub async fn lookup_address(store: &Store, request: &LookupRequest) -> Result<LookupResult> {
    let (records, source) = (TableVersion::open_records(store).await?, HistorySource::open(store).await?);
    let LookupRequest { address, port, time, .. } = *request;
    let endpoint = Endpoint { address: address.into(), port, protocol: parse_protocol(request.protocol.as_deref()) };
    let mut evidence = load_evidence(&source, endpoint, request).await?;
    let history = evidence.build_history();
    let (status, (subscriber, doubts, sessions)) = (LookupStatus::Unknown, Default::default());
    let mut result = LookupResult { address, port, time: rfc3339(time), subscriber, status, doubts, sessions };

    let covering = || {
        history.list_bindings().iter().filter(|Binding { scope, .. }| {
            scope.contains_address(endpoint.address) && scope.has_port(port, endpoint.protocol)
        })
    };
    let is_active_block =
        |binding: &&Binding| binding.scope.key.is_port_block() && (binding.start..binding.end).contains(&time);
    let blocks: Vec<_> = covering().filter(is_active_block).collect();
    if port.is_none() && !blocks.is_empty() {
        result.status = LookupStatus::Ambiguous;
        result
            .doubts
            .push(format!("the address is shared by port, in {} blocks at that time: give the port", blocks.len()));
        return Ok(result);
    }

    let matches = find_matches(&history, endpoint, time);
    if let Some(found) = select_holder(&matches) {
        let history_end =
            records.snapshot.max_plausible_time().max(source.0.snapshot.max_plausible_time()).unwrap_or(time);
        for binding in
            std::iter::once(found.holder).chain(Some(found.binding).filter(|&binding| binding != found.holder))
        {
            result.doubts.extend(list_doubts(binding, time, &records, history_end));
        }
        if result.doubts.is_empty()
            && found.get_last_seen() < time
            && list_traffic_names(&records, request, port).await?.1
        {
            result
                .doubts
                .push("the probe marked the traffic unconfirmed, and no later record confirms the session".into());
        }
        result.status = if result.doubts.is_empty() { LookupStatus::Confirmed } else { LookupStatus::Unconfirmed };
        result.subscriber = evidence.get_value(found.holder, Field::Subscriber);
        result.add_sessions(&evidence, "holder", &matches);
    } else if matches.len() > 1 {
        result.status = LookupStatus::Ambiguous;
        result.doubts.push("several sessions had it at once; their APNs, VRFs or protocols may tell them apart".into());
        result.add_sessions(&evidence, "candidate", &matches);
    } else if !matches.is_empty() {
        result.doubts.push("the session that had it names no subscriber".into());
        result.add_sessions(&evidence, "holder", &matches);
    } else if covering().next().is_none() {
        result.add_traffic_evidence(&records, request).await?;
    } else {
        result.doubts.push("no session is known to have had it at that time".into());
    }

    let previous = covering().filter(|binding| binding.end <= time).max_by_key(|binding| binding.end);
    let next = covering().filter(|binding| binding.start > time).min_by_key(|binding| binding.start);
    let neighbours = [
        previous.map(|binding| ("previous", binding, binding.end)),
        next.map(|binding| ("next", binding, binding.start)),
    ];
    for (role, binding, boundary) in neighbours.into_iter().flatten() {
        let is_rival = matches.iter().all(|found| found.subscriber != binding.session.subscriber);
        let is_near = is_rival && (boundary - time).abs() <= CLOCK_TOLERANCE;
        if is_near {
            result
                .doubts
                .push(format!("the {role} session is only seconds away, at {}: check the clocks", rfc3339(boundary)));
        }
        if is_near || matches.is_empty() {
            result.sessions.push(evidence.describe_binding(role, binding));
        }
    }
    if matches.is_empty()
        && records
            .snapshot
            .has_loss(TimeRange::new(previous.map_or(time - MAX_SILENCE, |binding| binding.end), time + 1))
    {
        result
            .doubts
            .push("a probe was down or records were lost before that time, so a session may be missing".into());
    }
    if result.status == LookupStatus::Unknown
        && source.0.snapshot.expired.overlaps(TimeRange::new(time - MAX_SILENCE, time + 1))
    {
        result.doubts.push("retention has removed session history from that time".into());
    }
    Ok(result)
}
