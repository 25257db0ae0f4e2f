//! Finding subscribers by any of their identities.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use datafusion::prelude::Expr;
use futures::TryStreamExt;
use serde::Serialize;
use tapline_analytics_store::Store;
use tapline_analytics_store::time::{DAY, Micros, TimeRange, rfc3339};
use tapline_record::Field;

use crate::columns::{TableVersion, TextColumn, build_membership_filter, get_times};
use crate::history::HistorySource;

const MAX_MATCHES: usize = 100;
/// The job's table that lists the subscribers with traffic, including those without sessions.
const SUBSCRIBERS_TABLE: &str = "subscribers_1d";

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SubscriberMatch {
    pub subscriber: String,
    /// The field that has the value.
    pub field: &'static str,
    pub last_seen: String,
}

/// Returns the digits of a phone number or another number, without its punctuation.
pub(crate) fn extract_digits(text: &str) -> Option<String> {
    let digits: String = text.chars().filter(char::is_ascii_digit).collect();
    (digits.len() >= 6 && text.chars().all(|c| c.is_ascii_digit() || "+-./() ".contains(c))).then_some(digits)
}

/// Returns a MAC address as records have it, with hyphens, as Cisco writes it, and without separators.
pub(crate) fn list_mac_spellings(text: &str) -> Option<[String; 4]> {
    let digits: String = text.chars().filter(|&c| !":-. ".contains(c)).collect::<String>().to_ascii_lowercase();
    let join_groups = |length: usize, separator: &str| {
        (0..12).step_by(length).map(|start| &digits[start..start + length]).collect::<Vec<_>>().join(separator)
    };
    (digits.len() == 12 && digits.bytes().all(|byte| byte.is_ascii_hexdigit()))
        .then(|| [join_groups(2, ":"), join_groups(2, "-"), join_groups(4, "."), digits.clone()])
}

/// The fields in which `text` can be, each with the spellings that records may have. Later groups have no index.
fn list_search_terms(text: &str) -> [Vec<(Field, BTreeSet<String>)>; 2] {
    let (mut indexed, mut others) = (Vec::new(), Vec::new());
    let mut names = BTreeSet::from([text.to_owned(), text.to_lowercase(), text.to_uppercase()]);
    if let Some(digits) = extract_digits(text) {
        let international = digits.strip_prefix("00").unwrap_or(&digits);
        let numbers = BTreeSet::from([format!("+{international}"), international.to_owned(), digits.clone()]);
        names.extend(numbers.clone());
        indexed.extend([(Field::Msisdn, numbers), (Field::Imsi, [digits.clone()].into())]);
        others.push((Field::Imei, [digits].into()));
    }
    if let Some([mac, ..]) = list_mac_spellings(text) {
        names.insert(mac.clone());
        indexed.push((Field::Mac, [mac].into()));
    }
    indexed.insert(0, (Field::Subscriber, names));
    others.extend([Field::CircuitId, Field::RemoteId, Field::NasPortId].map(|field| (field, [text.to_owned()].into())));
    [indexed, others]
}

async fn search_table(
    table: &TableVersion,
    time_range: TimeRange,
    terms: &[(Field, BTreeSet<String>)],
) -> Result<Vec<SubscriberMatch>> {
    let terms: Vec<_> = terms.iter().filter(|(field, _)| table.has_column(field.name())).collect();
    let filters = terms.iter().map(|(field, values)| build_membership_filter(field.name(), values));
    let Some(filter) = filters.reduce(Expr::or) else { return Ok(Vec::new()) };
    let time_column = table.snapshot.layout.time.as_str();
    let columns: BTreeSet<_> = terms.iter().map(|(field, _)| field.name()).chain([time_column, "subscriber"]).collect();
    let mut batches = table.read_rows(time_range, Some(filter), &Vec::from_iter(columns)).await?;
    let mut found = BTreeMap::<String, (Micros, Field)>::new();
    while let Some(batch) = batches.try_next().await? {
        let (names, times) = (TextColumn::new(&batch, Field::Subscriber)?, get_times(&batch, time_column)?);
        for (field, values) in &terms {
            let column = TextColumn::new(&batch, *field)?;
            for row in (0..batch.num_rows()).filter(|&row| column.get(row).is_some_and(|value| values.contains(value)))
            {
                let Some(name) = names.get(row) else { continue };
                let (last_seen, _) = found.entry(name.into()).or_insert((times[row], *field));
                *last_seen = times[row].max(*last_seen);
            }
        }
    }
    let mut found = Vec::from_iter(found);
    found.sort_by_key(|&(_, (time, _))| -time);
    let to_match = |(subscriber, (time, field)): (_, (_, Field))| SubscriberMatch {
        subscriber,
        field: field.name(),
        last_seen: rfc3339(time),
    };
    Ok(found.into_iter().take(MAX_MATCHES).map(to_match).collect())
}

/// Returns the subscribers that had `text` as their account, phone number, IMSI, IMEI, MAC address or line identifier
/// in `time_range`, the most recently seen first.
pub async fn search_subscribers(store: &Store, text: &str, time_range: TimeRange) -> Result<Vec<SubscriberMatch>> {
    let ([indexed, others], history) = (list_search_terms(text.trim()), HistorySource::open(store).await?.0);
    // A session that lasts through the range may have its last record before it.
    let time_range = TimeRange::new(time_range.start.saturating_sub(DAY), time_range.end);
    let subscribers = TableVersion::open(store, SUBSCRIBERS_TABLE).await?;
    for (table, terms) in [(Some(&history), &indexed), (subscribers.as_ref(), &indexed), (Some(&history), &others)] {
        if let Some(table) = table
            && let found = search_table(table, time_range, terms).await?
            && !found.is_empty()
        {
            return Ok(found);
        }
    }
    Ok(Vec::new())
}
