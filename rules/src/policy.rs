//! Applies the rules to one worker's records.

use std::net::IpAddr;
use std::sync::Arc;

use tapline_record::{Field, Record, RecordType, find_registrable_domain};

use super::filter::{Filter, SearchState};
use super::lookup::{Key, Tables};
use super::lookup_cache::LookupCache;
use super::media::Media;
use super::services::{ServiceTables, Traffic, get_application_category};
use super::{Rules, networks, pseudonym};
use tapline_net::{Side, counter_enum};

counter_enum! {
    /// Why a record was filtered out.
    pub enum FilterCause {
        Media = "media",
        Rule = "rule",
    }
}

/// Applies [`Rules`] to records. To change the rules, make a new one.
pub struct Policy {
    rules: Arc<Rules>,
    caches: Caches,
    pseudonyms: pseudonym::Buffers,
}

impl Policy {
    pub fn new(rules: Arc<Rules>) -> Self {
        let caches = Caches {
            content_types: LookupCache::new(),
            hosts: LookupCache::new(),
            user_agents: rules.tables.has(Key::UserAgent).then(LookupCache::new),
            search: SearchState::new(),
        };
        Self { rules, caches, pseudonyms: pseudonym::Buffers::default() }
    }

    /// Prefetches the cache slot of `host`.
    #[inline]
    pub fn prefetch_host(&self, host: &[u8]) {
        self.caches.hosts.prefetch(host);
    }

    /// Prepares a record for export in place, or returns why it is filtered out.
    ///
    /// `record.host` must be normalised. `subscriber_side` is the endpoint that the subscriber holds. `is_assigned`
    /// returns whether any session holds an address, and is called only for pseudonyms. A record with
    /// `unconfirmed_subscriber` may have the session's other identifiers: filters and pseudonyms use them, and they are
    /// then removed. A look-up fills only a field that has no value.
    #[inline]
    pub fn apply<'a>(
        &'a mut self,
        record: &mut Record<'a>,
        subscriber_side: Option<Side>,
        is_assigned: impl Fn(IpAddr) -> bool,
    ) -> Result<(), FilterCause> {
        let (rules, caches) = (&*self.rules, &mut self.caches);
        if record.record_type == RecordType::Http
            && rules.media.as_ref().is_some_and(|media| caches.is_media(media, record))
        {
            return Err(FilterCause::Media);
        }
        let (subscriber_address, remote_address) = match subscriber_side {
            Some(Side::Server) => (record.server_ip, record.client_ip),
            _ => (record.client_ip, record.server_ip),
        };
        if let Some(address) = remote_address {
            rules.asn_databases.iter().for_each(|database| database.fill_record(record, address));
        }
        caches.fill_service(&rules.tables.services, record, remote_address);
        if record.terminal.is_none() && [Key::Tac, Key::UserAgent].into_iter().any(|key| rules.tables.has(key)) {
            record.terminal = caches.find_terminal(&rules.tables, record).map(|label| rules.tables.label(label));
        }
        if record.region.is_none() && [Key::Cell, Key::Nas, Key::Network].into_iter().any(|key| rules.tables.has(key)) {
            record.region =
                caches.find_region(&rules.tables, record, subscriber_address).map(|label| rules.tables.label(label));
        }
        if !rules.filter.is_empty() && is_dropped(&rules.filter, record, &mut caches.search) {
            return Err(FilterCause::Rule);
        }
        if let Some(key) = &rules.key {
            pseudonym::apply(
                key,
                record,
                &|address| Some(address) == subscriber_address || is_assigned(address),
                &mut self.pseudonyms,
            );
        }
        if record.unconfirmed_subscriber.is_some() {
            clear_unconfirmed_identifiers(record);
        }
        for &field in &rules.omitted {
            record.clear(field);
        }
        Ok(())
    }
}

/// A record with `resolved_host` is exported only if the rules keep it both as it is and with that name as its `host`.
#[inline(never)]
fn is_dropped(filter: &Filter, record: &mut Record<'_>, state: &mut SearchState) -> bool {
    if is_dropped_for_any_subscriber(filter, record, state) {
        return true;
    }
    let Some(name) = record.resolved_host.filter(|_| filter.uses_host) else { return false };
    let original = (record.host, record.domain);
    (record.host, record.domain) = (Some(name), find_registrable_domain(name));
    let is_dropped = is_dropped_for_any_subscriber(filter, record, state);
    (record.host, record.domain) = original;
    is_dropped
}

/// The traffic of an unconfirmed binding belongs either to the named subscriber or to an unknown one. Its record is
/// exported only if the rules keep it in both cases.
#[inline]
fn is_dropped_for_any_subscriber(filter: &Filter, record: &Record<'_>, state: &mut SearchState) -> bool {
    let Some(name) = record.unconfirmed_subscriber else { return filter.is_dropped(record, state) };
    let mut unattributed = record.clone();
    clear_unconfirmed_identifiers(&mut unattributed);
    filter.is_dropped(&Record { subscriber: Some(name), ..record.clone() }, state)
        || filter.is_dropped(&unattributed, state)
}

/// Leaves `unconfirmed_subscriber` as the only identifier in a traffic record.
fn clear_unconfirmed_identifiers(record: &mut Record<'_>) {
    if record.record_type != RecordType::Session {
        let others = pseudonym::IDENTIFIERS.into_iter().filter(|&field| field != Field::UnconfirmedSubscriber);
        others.for_each(|field| record.clear(field));
    }
}

struct Caches {
    content_types: LookupCache<1024>,
    /// The length of the domain in the upper half, the service in the lower.
    hosts: LookupCache<{ 1 << 18 }>,
    user_agents: Option<LookupCache<16384>>,
    search: SearchState,
}

const NO_LABEL: u32 = u32::MAX;

impl Caches {
    #[inline]
    fn is_media(&mut self, media: &Media, record: &Record<'_>) -> bool {
        record.path.is_some_and(|path| media.has_path(path))
            || record.content_type.is_some_and(|value| {
                self.content_types
                    .get_or_compute(value, || media.has_content_type(value, &mut self.search.scratch).into())
                    != 0
            })
    }

    /// Sets `domain`, `service` and `category`.
    #[inline]
    fn fill_service<'a>(&mut self, tables: &'a ServiceTables, record: &mut Record<'a>, remote_address: Option<IpAddr>) {
        let application = match record.record_type {
            RecordType::Session | RecordType::Health => return,
            RecordType::Flow => record.application,
            other => Some(other.name()),
        };
        let traffic = Traffic { remote_address, remote_asn: record.remote_asn, port: record.server_port, application };
        let mut label = None;
        if let Some(name) = record.host.or(record.resolved_host).or(record.domain) {
            let packed = self.hosts.get_or_compute(name, || look_up_host(tables, name));
            let (domain_length, cached) = ((packed >> 32) as usize, packed as u32);
            let host = record.host.filter(|_| domain_length != 0);
            record.domain = record.domain.or_else(|| host.map(|host| &host[host.len() - domain_length..]));
            label = tables.find_by_qualified_host(name, &traffic).or((cached != NO_LABEL).then_some(cached));
        }
        // A `dns` record is about its question, not about the resolver.
        if label.is_none() && record.record_type != RecordType::Dns {
            label = tables.find_by_traffic(&traffic);
        }
        let service = label.map(|label| tables.get(label));
        record.service = record.service.or(service.map(|service| &*service.name));
        record.category = record
            .category
            .or_else(|| service?.category.as_deref())
            .or_else(|| get_application_category(record.application?));
    }

    fn find_terminal(&mut self, tables: &Tables, record: &Record<'_>) -> Option<u32> {
        record
            .imei
            .filter(|_| record.unconfirmed_subscriber.is_none())
            .and_then(|imei| tables.find_by_imei(imei))
            .or_else(|| {
                let agent = record.user_agent?;
                let search =
                    || tables.find_by_text(Key::UserAgent, agent, &mut self.search.scratch).unwrap_or(NO_LABEL).into();
                Some(self.user_agents.as_mut()?.get_or_compute(agent, search) as u32).filter(|&label| label != NO_LABEL)
            })
    }

    fn find_region(&mut self, tables: &Tables, record: &Record<'_>, subscriber_address: Option<IpAddr>) -> Option<u32> {
        let mut find_by = |key, text: Option<&str>| tables.find_by_text(key, text?, &mut self.search.scratch);
        let find_by_session_address =
            || record.addresses?.iter().find_map(|item| tables.find_by_address(networks::parse_leading_address(item)?));
        find_by(Key::Cell, record.cell)
            .or_else(|| find_by(Key::Nas, record.nas))
            .or_else(|| tables.find_by_address(subscriber_address?))
            .or_else(find_by_session_address)
    }
}

#[inline(never)]
fn look_up_host(tables: &ServiceTables, host: &str) -> u64 {
    (find_registrable_domain(host).map_or(0, str::len) as u64) << 32
        | u64::from(tables.find_by_host(host).unwrap_or(NO_LABEL))
}
