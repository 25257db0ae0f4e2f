//! The decision tree: its construction and its search. A rule is identified by its index in the file.

use std::net::IpAddr;
use std::sync::Arc;

use foldhash::HashMap;
use ipnet::IpNet;
use tapline_record::{Field, Record, Value};

use super::Rule;
use super::condition::{Key, MINUTES_PER_DAY};
use super::ranges::RangeMap;
use crate::lookup_cache::LookupCache;
use crate::matcher::{TextMap, to_lower_case};
use crate::networks;
use crate::patterns::{Pattern, Patterns};

pub(super) const NO_RULE: u32 = u32::MAX;

/// Up to this many rules that share a value are searched one by one, which saves an index for their combination.
const MAX_SEPARATE_RULES: usize = 2;

/// A rule with a list of values is indexed below each of them, which can multiply at every level. Once the tree has
/// this many keys for each key of the rules, or `MIN_KEY_BUDGET`, the remaining rules are searched one by one.
const MAX_KEY_EXPANSION: usize = 16;
const MIN_KEY_BUDGET: usize = 1 << 19;

/// The rules whose earlier conditions a record has satisfied.
pub(super) struct Node {
    /// The first that has no further condition.
    rule: u32,
    /// The next conditions of the rules before it, in ascending order of `first_rule`.
    indexes: Vec<Arc<FieldIndex>>,
}

impl Default for Node {
    fn default() -> Self {
        Self { rule: NO_RULE, indexes: Vec::new() }
    }
}

impl Node {
    /// Returns a node with the rules of all `nodes`.
    fn merge<'a>(nodes: impl Iterator<Item = &'a Arc<Self>> + Clone) -> Arc<Self> {
        let rule = nodes.clone().map(|node| node.rule).min().unwrap_or(NO_RULE);
        let indexes = nodes.flat_map(|node| &node.indexes).filter(|index| index.first_rule < rule);
        let mut indexes: Vec<_> = indexes.cloned().collect();
        indexes.sort_by_key(|index| index.first_rule);
        Arc::new(Self { rule, indexes })
    }

    /// Returns the first rule that matches `record`, or `first` if that is earlier.
    #[inline]
    pub fn find_first(&self, record: &Record<'_>, mut first: u32, state: &mut SearchState) -> u32 {
        first = first.min(self.rule);
        for index in &self.indexes {
            if index.first_rule >= first {
                break;
            }
            first = index.find_first(record, first, state);
        }
        first
    }
}

/// A worker's buffers and cache.
pub(crate) struct SearchState {
    pub scratch: String,
    /// The matches of the text look-ups in progress, as indexes into their `text_nodes`.
    matches: Vec<u32>,
    /// The match of each User-Agent, which is long and repeats.
    user_agents: LookupCache<16384>,
}

impl SearchState {
    pub fn new() -> Self {
        Self { scratch: String::new(), matches: Vec::new(), user_agents: LookupCache::new() }
    }
}

/// Maps the values of one field to the rules that have a condition on them.
struct FieldIndex {
    field: Field,
    first_rule: u32,
    absent: Option<Arc<Node>>,
    present: Option<Arc<Node>>,
    /// Numbers, or IPv4 addresses.
    numbers: Option<RangeMap<Arc<Node>>>,
    ipv6: Option<RangeMap<Arc<Node>>>,
    texts: TextMap,
    patterns: Patterns,
    text_nodes: Vec<Arc<Node>>,
    /// Distinguishes this index's entries in a cache.
    id: u64,
}

impl FieldIndex {
    fn find_first(&self, record: &Record<'_>, mut first: u32, state: &mut SearchState) -> u32 {
        let value = record.get(self.field);
        if let Some(node) = if value.is_some() { &self.present } else { &self.absent } {
            first = node.find_first(record, first, state);
        }
        let node = match value {
            None => return first,
            Some(Value::Text(text)) => return self.find_first_by_text(text, record, first, state),
            Some(Value::List(list)) => {
                return list.iter().fold(first, |first, item| self.find_first_by_text(item, record, first, state));
            }
            Some(Value::Address(address)) => self.get_by_address(address),
            Some(Value::Time(time)) => self.get_by_number(time.micros() / 60_000_000 % MINUTES_PER_DAY),
            Some(Value::RecordType(record_type)) => self.get_by_number(record_type as u64),
            Some(Value::Bool(flag)) => self.get_by_number(flag.into()),
            Some(Value::U16(number)) => self.get_by_number(number.into()),
            Some(Value::U64(number)) => self.get_by_number(number),
        };
        node.map_or(first, |node| node.find_first(record, first, state))
    }

    #[inline]
    fn get_by_number(&self, number: u64) -> Option<&Arc<Node>> {
        self.numbers.as_ref()?.get(number.into())
    }

    #[inline]
    fn get_by_address(&self, address: IpAddr) -> Option<&Arc<Node>> {
        match address {
            IpAddr::V4(address) => self.get_by_number(address.to_bits().into()),
            IpAddr::V6(address) => self.ipv6.as_ref()?.get(address.to_bits()),
        }
    }

    #[inline]
    fn find_first_by_text(&self, text: &str, record: &Record<'_>, mut first: u32, state: &mut SearchState) -> u32 {
        let start = state.matches.len();
        self.push_matches(text, state);
        while state.matches.len() > start
            && let Some(index) = state.matches.pop()
        {
            first = self.text_nodes[index as usize].find_first(record, first, state);
        }
        if (self.numbers.is_some() || self.ipv6.is_some())
            && let Some(node) = networks::parse_leading_address(text).and_then(|address| self.get_by_address(address))
        {
            first = node.find_first(record, first, state);
        }
        first
    }

    /// Appends the texts and patterns that match `text` to `state.matches`.
    #[inline]
    fn push_matches(&self, text: &str, SearchState { scratch, matches, user_agents }: &mut SearchState) {
        const NONE: u64 = u64::MAX;
        const SEVERAL: u64 = u64::MAX - 1;
        let mut search = |matches: &mut Vec<u32>| {
            let text = to_lower_case(text, scratch);
            matches.extend(self.texts.get(text));
            self.patterns.for_each_match(text, |value| matches.push(value));
        };
        if self.field != Field::UserAgent {
            return search(matches);
        }
        let cached = user_agents.get_or_compute_in(self.id, text, || {
            let start = matches.len();
            search(matches);
            match matches.drain(start..).as_slice() {
                [] => NONE,
                &[index] => index.into(),
                _ => SEVERAL,
            }
        });
        match cached {
            NONE => {}
            SEVERAL => search(matches),
            index => matches.push(index as u32),
        }
    }
}

/// A list of rules is in ascending order. `depth` is the count of their conditions that are already resolved.
pub(super) struct TreeBuilder<'a> {
    rules: &'a [Rule],
    /// The values of one list usually select the same rules, and then share a node.
    nodes: HashMap<(usize, Vec<u32>), Arc<Node>>,
    key_budget: usize,
    index_count: u64,
}

impl<'a> TreeBuilder<'a> {
    pub fn new(rules: &'a [Rule]) -> Self {
        let key_count: usize = rules.iter().flat_map(|rule| &rule.conditions).map(|it| it.keys.len()).sum();
        let key_budget = (key_count * MAX_KEY_EXPANSION).max(MIN_KEY_BUDGET);
        Self { rules, nodes: HashMap::default(), key_budget, index_count: 0 }
    }

    pub fn build_root(&mut self, rules: &[u32]) -> Arc<Node> {
        self.build_node(0, rules)
    }

    fn build_node(&mut self, depth: usize, rules: &[u32]) -> Arc<Node> {
        let (mut node, mut groups) = (Node::default(), Vec::<(Field, Vec<u32>)>::new());
        for &rule in rules {
            let Some(condition) = self.rules[rule as usize].conditions.get(depth) else {
                node.rule = rule;
                break;
            };
            match groups.iter_mut().find(|(field, _)| *field == condition.field) {
                Some((_, group)) => group.push(rule),
                None => groups.push((condition.field, vec![rule])),
            }
        }
        node.indexes = groups.iter().map(|(field, rules)| Arc::new(self.build_index(*field, depth, rules))).collect();
        Arc::new(node)
    }

    /// Returns the node of the rules that one value selects.
    fn get_child(&mut self, depth: usize, rules: &[u32]) -> Arc<Node> {
        if self.rules[rules[0] as usize].conditions.len() == depth {
            return self.build_node(depth, rules);
        }
        let mut key = (depth, rules.to_vec());
        key.1.dedup();
        if let Some(node) = self.nodes.get(&key) {
            return node.clone();
        }
        let node = if key.1.len() == 1 || (key.1.len() > MAX_SEPARATE_RULES && self.key_budget > 0) {
            self.build_node(depth, &key.1)
        } else {
            Node::merge(key.1.iter().map(|&rule| self.get_child(depth, &[rule])).collect::<Vec<_>>().iter())
        };
        self.nodes.insert(key, node.clone());
        node
    }

    fn build_index(&mut self, field: Field, depth: usize, rules: &[u32]) -> FieldIndex {
        let (mut absent, mut present, mut numbers, mut ipv6) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let mut by_text = HashMap::<&str, Vec<u32>>::default();
        for &rule in rules {
            let keys = &self.rules[rule as usize].conditions[depth].keys;
            self.key_budget = self.key_budget.saturating_sub(keys.len());
            for key in keys {
                match key {
                    Key::Absent => absent.push(rule),
                    Key::Present => present.push(rule),
                    Key::Text(text) => by_text.entry(text).or_default().push(rule),
                    Key::Range(range) => numbers.push(((*range.start()).into(), (*range.end()).into(), rule)),
                    Key::Network(IpNet::V4(network)) => {
                        numbers.push((network.addr().to_bits().into(), network.broadcast().to_bits().into(), rule));
                    }
                    Key::Network(IpNet::V6(network)) => {
                        ipv6.push((network.addr().to_bits(), network.broadcast().to_bits(), rule));
                    }
                }
            }
        }
        let (mut texts, mut patterns, mut text_nodes) = (TextMap::default(), Vec::new(), Vec::new());
        for ((text, rules), value) in by_text.into_iter().zip(0..) {
            text_nodes.push(self.get_child(depth + 1, &rules));
            match Pattern::new(text, value) {
                Some(pattern) => patterns.push(pattern),
                None => _ = texts.add(text, value),
            }
        }
        let [absent, present] =
            [absent, present].map(|rules| (!rules.is_empty()).then(|| self.get_child(depth + 1, &rules)));
        let [numbers, ipv6] = [numbers, ipv6].map(|ranges| {
            let build = |rules: &[u32], wider: Option<&Arc<Node>>| {
                let node = self.get_child(depth + 1, rules);
                wider.map(|wider| Node::merge([&node, wider].into_iter())).unwrap_or(node)
            };
            (!ranges.is_empty()).then(|| RangeMap::new(&ranges, build))
        });
        self.index_count += 1;
        let (first_rule, patterns, id) = (rules[0], Patterns::new(patterns), self.index_count);
        FieldIndex { field, first_rule, absent, present, numbers, ipv6, texts, patterns, text_nodes, id }
    }
}
