//! The probe's rules, applied to the rows of a stream that is mapped onto `records`.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::{fmt, fs};

use anyhow::{Context, Result};
use tapline_net::Side;
use tapline_record::{Field, Record, RecordType, Timestamp, Value as FieldValue};
use tapline_rules::{FilterCause, Policy, PseudonymKey, Rules};

use super::column::{Column, Value};
use super::column_builder::ColumnBuilder;

/// The fields that look-ups fill.
pub const LOOKUP_FIELDS: [Field; 5] = [Field::Domain, Field::Service, Field::Category, Field::Terminal, Field::Region];

pub struct StreamRules {
    rules: Arc<Rules>,
    pub has_pseudonyms: bool,
    /// Policies that are not in use. Reusing them keeps their caches across files and requests.
    free_list: Mutex<Vec<Policy>>,
}

impl fmt::Debug for StreamRules {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("StreamRules").finish_non_exhaustive()
    }
}

impl StreamRules {
    /// The parameters are those of the probe's `--rules`, `--pseudonymize` and `--keep-media`.
    pub fn load(rules_path: Option<&Path>, key_path: Option<&Path>, keep_media: bool) -> Result<Self> {
        let read_rules = |path| Rules::load(path, |path| fs::read(path));
        let mut rules = rules_path.map_or_else(|| Ok(Rules::default()), read_rules)?;
        if keep_media {
            rules.disable_media_filter();
        }
        if let Some(path) = key_path {
            let read_key = || anyhow::Ok(PseudonymKey::new(&fs::read(path)?)?);
            rules.pseudonymize(read_key().with_context(|| format!("cannot use the pseudonym key {}", path.display()))?);
        }
        Ok(Self { rules: Arc::new(rules), has_pseudonyms: key_path.is_some(), free_list: Mutex::default() })
    }
}

/// A policy that is borrowed from a [`StreamRules`] until it is dropped.
pub struct RowPolicy {
    owner: Arc<StreamRules>,
    policy: Option<Policy>,
}

impl RowPolicy {
    pub fn new(owner: Arc<StreamRules>) -> Self {
        Self { owner, policy: None }
    }

    /// Starts to load what [`Self::apply`] reads for `host`.
    pub fn prefetch_host(&self, host: &str) {
        self.policy.iter().for_each(|policy| policy.prefetch_host(host.as_bytes()));
    }

    /// Appends the resulting values of the first columns to `builders`, unless the row is filtered out.
    ///
    /// `values` has an element for each of `columns`. `url` is the cell that `host` was taken from.
    pub fn apply(
        &mut self,
        columns: &[Column],
        values: &[Value<'_>],
        url: Option<&str>,
        builders: &mut [ColumnBuilder],
    ) -> Result<(), FilterCause> {
        let policy = self.policy.get_or_insert_with(|| {
            let reused = self.owner.free_list.lock().expect("the lock is not poisoned").pop();
            reused.unwrap_or_else(|| Policy::new(self.owner.rules.clone()))
        });
        let mut record = Record::new(RecordType::Flow, Timestamp::from_micros(0));
        for (column, value) in columns.iter().zip(values).filter(|(_, value)| !matches!(value, Value::Missing)) {
            column.record_field.into_iter().for_each(|field| set_field(&mut record, field, value));
        }
        // Without a `path` column, the media filter and the rules see the path of the URL.
        record.path = match record.path {
            Some(text) => find_path(text, Some(text) == url),
            None => url.and_then(|url| find_path(url, true)),
        };
        let subscriber_side = (record.inbound == Some(true)).then_some(Side::Server);
        policy.apply(&mut record, subscriber_side, |_| false)?;
        for ((column, value), builder) in columns.iter().zip(values).zip(builders) {
            let Some(field) = column.record_field else {
                builder.append_value(value);
                continue;
            };
            // Matching by reference avoids a copy that stalls store forwarding.
            match &record.get(field) {
                None => builder.append_null(),
                Some(FieldValue::Text(text)) => builder.append_text(text),
                Some(FieldValue::Address(address)) if !matches!(value, Value::Address(old, _) if old == address) => {
                    builder.append_value(&Value::Address(*address, None));
                }
                Some(_) => builder.append_value(value),
            }
        }
        Ok(())
    }
}

impl Drop for RowPolicy {
    fn drop(&mut self) {
        if let Ok(mut free_list) = self.owner.free_list.lock() {
            free_list.extend(self.policy.take());
        }
    }
}

/// The column's checks have limited `value` to the range of `field`.
#[inline(always)]
fn set_field<'a>(record: &mut Record<'a>, field: Field, value: &'a Value<'_>) {
    match value {
        Value::Text(name) if field == Field::Type => {
            record.record_type = RecordType::from_name(name).unwrap_or(record.record_type);
        }
        Value::Text(text) if text.is_empty() => {}
        Value::Text(text) => _ = record.set(field, FieldValue::Text(text)),
        &Value::Address(address, _) => _ = record.set(field, FieldValue::Address(address)),
        &Value::Integer(integer) => {
            // Only the value of the field's own type is set.
            _ = record.set(field, FieldValue::U64(integer as u64))
                || record.set(field, FieldValue::U16(integer as u16))
                || record.set(field, FieldValue::Time(Timestamp::from_micros(integer as u64)));
        }
        &Value::Boolean(flag) => _ = record.set(field, FieldValue::Bool(flag)),
        Value::Missing | Value::Number(_) => {}
    }
}

/// Returns the `path` that a probe records for a URL or a request target. With `has_host`, `text` begins with a host
/// even if it has no scheme.
fn find_path(text: &str, has_host: bool) -> Option<&str> {
    let text = &text[..memchr::memchr3(b'?', b';', b'#', text.as_bytes()).unwrap_or(text.len())];
    // A scheme and a host are too short for `memchr` to pay off.
    let find_slash = |text: &str| text.bytes().position(|byte| byte == b'/');
    match find_slash(text).map(|offset| text.split_at(offset)) {
        Some((scheme, rest)) if scheme.ends_with(':') && rest.starts_with("//") => {
            Some(find_slash(&rest[2..]).map_or("/", |offset| &rest[2 + offset..]))
        }
        parts if has_host => parts.map(|(_, path)| path),
        _ => Some(text).filter(|text| !text.is_empty()),
    }
}
