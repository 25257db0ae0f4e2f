//! The immutable rules that all workers share.

use tapline_record::Field;

use crate::asn::AsnDatabase;
use crate::pseudonym::PseudonymKey;
use crate::{filter, lookup, media};

/// The built-in rules, or the operator's changes to them.
pub struct Rules {
    pub(crate) media: Option<media::Media>,
    pub(crate) filter: filter::Filter,
    pub(crate) tables: lookup::Tables,
    pub(crate) asn_databases: Vec<AsnDatabase>,
    pub(crate) key: Option<PseudonymKey>,
    pub(crate) omitted: Vec<Field>,
}

impl Default for Rules {
    /// The media filter and the starter table of services.
    fn default() -> Self {
        let mut tables = lookup::Tables::default();
        tables.add_starter_services();
        Self {
            media: Some(media::Lists::default().build()),
            filter: filter::Filter::default(),
            tables,
            asn_databases: Vec::new(),
            key: None,
            omitted: Vec::new(),
        }
    }
}

impl Rules {
    /// Turns the media filter off.
    pub fn disable_media_filter(&mut self) {
        self.media = None;
    }

    /// Adds a source of the `remote_` fields. Those added earlier take precedence.
    pub fn add_asn_database(&mut self, database: AsnDatabase) {
        self.asn_databases.push(database);
    }

    /// Replaces what identifies a subscriber with keyed hashes.
    pub fn pseudonymize(&mut self, key: PseudonymKey) {
        self.key = Some(key);
    }
}
