//! The other names of a subscriber's line, such as the one that DHCP gives a line whose account RADIUS reports.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use anyhow::Result;
use futures::TryStreamExt;
use hashbrown::{HashMap, HashSet};
use tapline_analytics_store::time::TimeRange;
use tapline_record::Field;

use crate::columns::{ListColumn, build_membership_filter, hash_text};
use crate::history::{History, HistorySource, MAX_SILENCE, Scope, Selection};

/// Returns the items of `addresses` in the `session` records of the subscribers with `names`.
pub async fn list_address_items(source: &HistorySource, names: &BTreeSet<String>) -> Result<BTreeSet<String>> {
    let (column, filter) = (Field::Addresses.name(), build_membership_filter(Field::Subscriber.name(), names));
    let (mut batches, mut items) =
        (source.0.read_rows(TimeRange::ALL, Some(filter), &[column]).await?, BTreeSet::new());
    while let Some(batch) = batches.try_next().await? {
        let lists = ListColumn::new(batch.column_by_name(column))?;
        items.extend((0..batch.num_rows()).flat_map(|row| lists.list_items(row)).map(str::to_owned));
    }
    Ok(items)
}

/// Returns the names of [`History::list_joined_subscribers`].
async fn list_joined_names(source: &HistorySource, name: &str, source_order: Ordering) -> Result<BTreeSet<String>> {
    let items = list_address_items(source, &[name.to_owned()].into()).await?;
    let keys = items.iter().filter_map(|item| Some(Scope::parse(item, 0)?.key));
    let keys: HashSet<_> = keys.filter(|key| !key.is_port_block()).collect();
    if keys.is_empty() {
        return Ok(BTreeSet::new());
    }
    let (mut observations, mut names) = (Vec::new(), HashMap::<u64, String>::new());
    source
        .visit_batches(TimeRange::ALL, Selection::Keys(&keys), false, |batch| {
            for row in 0..batch.times.len() {
                batch.push_observations(row, &mut observations);
                if let Some(name) = batch.get_subscriber(row) {
                    names.entry(hash_text(Some(name))).or_insert_with(|| name.into());
                }
            }
        })
        .await?;
    let history = History::build(&mut observations, MAX_SILENCE);
    Ok(history
        .list_joined_subscribers(hash_text(Some(name)), source_order)
        .filter_map(|hash| names.get(&hash).cloned())
        .collect())
}

/// Returns the names that only the line of `name` has had, and those that were joined to another subscriber too.
pub async fn find_line_names(source: &HistorySource, name: &str) -> Result<[BTreeSet<String>; 2]> {
    let (joined, mut own, mut shared) =
        (list_joined_names(source, name, Ordering::Greater).await?, BTreeSet::new(), BTreeSet::new());
    for line_name in &joined {
        let others = list_joined_names(source, line_name, Ordering::Less).await?;
        let is_own = others.iter().all(|other| other == name || joined.contains(other));
        if is_own { &mut own } else { &mut shared }.insert(line_name.clone());
    }
    Ok([own, shared])
}
