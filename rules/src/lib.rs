//! Processing of finished records: filters, look-up tables, pseudonyms and field selection.
//!
//! [`Rules`] are immutable and shared. Each worker applies them through its own [`Policy`], which holds the caches.

mod asn;
mod error;
mod file;
mod filter;
mod identifier_scan;
mod lookup;
mod lookup_cache;
mod matcher;
mod media;
mod networks;
mod patterns;
mod policy;
mod pseudonym;
mod rule_set;
mod services;

#[cfg(test)]
mod tests;

pub use asn::{AsnDatabase, AsnDatabaseBuilder, NetworkInfo, parse_asn};
pub use error::{LoadError, RulesError};
pub use policy::{FilterCause, Policy};
pub use pseudonym::{PseudonymKey, ShortKeyError};
pub use rule_set::Rules;
