//! The operator's rules to drop or keep records, compiled into a decision tree.
//!
//! Each level of the tree resolves one condition of a rule by a look-up of the record's value. A record therefore costs
//! one look-up for each field that rules begin with, and more only below the values that it matches.

mod condition;
mod ranges;
mod tree;

use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use tapline_record::{Field, Record, RecordType};

pub(super) use condition::{Condition, Key, parse_range};
pub(super) use tree::SearchState;
use tree::{NO_RULE, Node, TreeBuilder};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    Drop,
    Keep,
}

/// Matches a record that satisfies all of its conditions.
#[derive(Clone)]
pub(super) struct Rule {
    pub action: Action,
    pub conditions: Vec<Condition>,
}

#[derive(Default)]
pub(super) struct Filter {
    actions: Vec<Action>,
    root: Arc<Node>,
    /// Health records report loss downstream, so only a rule with a `type` condition matches them.
    health_root: Arc<Node>,
    /// Whether a rule has a condition on `host` or `domain`.
    pub uses_host: bool,
}

impl Filter {
    pub fn new(mut rules: Vec<Rule>) -> Self {
        // The field with the most distinct values excludes the most rules, so it is looked up first.
        let mut keys = HashMap::<Field, HashSet<&Key>>::default();
        for condition in rules.iter().flat_map(|rule| &rule.conditions) {
            keys.entry(condition.field).or_default().extend(&condition.keys);
        }
        let key_counts: HashMap<Field, usize> = keys.into_iter().map(|(field, keys)| (field, keys.len())).collect();
        for rule in &mut rules {
            rule.conditions.sort_by_key(|condition| (Reverse(key_counts[&condition.field]), condition.field));
        }
        let health_keys = [Key::Present, Key::from_number(RecordType::Health as u64)];
        let selects_health = |condition: &Condition| {
            condition.field == Field::Type && condition.keys.iter().any(|key| health_keys.contains(key))
        };
        let indexes = 0..rules.len() as u32;
        let health_indexes =
            indexes.clone().filter(|&index| rules[index as usize].conditions.iter().any(selects_health));
        let mut builder = TreeBuilder::new(&rules);
        Self {
            actions: rules.iter().map(|rule| rule.action).collect(),
            root: builder.build_root(&indexes.collect::<Vec<_>>()),
            health_root: builder.build_root(&health_indexes.collect::<Vec<_>>()),
            uses_host: [Field::Host, Field::Domain].iter().any(|field| key_counts.contains_key(field)),
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.actions.is_empty()
    }

    /// Returns the index of the first rule that matches.
    #[inline]
    pub fn find_first(&self, record: &Record<'_>, state: &mut SearchState) -> Option<usize> {
        let root = if record.record_type == RecordType::Health { &self.health_root } else { &self.root };
        let first = root.find_first(record, NO_RULE, state);
        (first != NO_RULE).then_some(first as usize)
    }

    #[inline]
    pub fn is_dropped(&self, record: &Record<'_>, state: &mut SearchState) -> bool {
        self.find_first(record, state).is_some_and(|index| self.actions[index] == Action::Drop)
    }
}
