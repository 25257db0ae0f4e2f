//! The flags for filters, look-up tables and pseudonyms, and the loading of their files.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use tapline_rules::{PseudonymKey, Rules};
use tapline_runtime::SharedRules;

use crate::asn_database::read_asn_database;

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Rules")]
pub struct RulesArgs {
    /// Keep HTTP requests for images, video, audio, fonts, scripts and style sheets
    #[arg(long)]
    pub keep_media: bool,

    /// TOML file of filters, look-up tables and exported fields; SIGHUP reads it again
    #[arg(long, value_name = "FILE")]
    pub rules: Option<PathBuf>,

    /// MMDB or iptoasn TSV file for remote_asn, remote_network and remote_country; repeatable; SIGHUP reads it again
    #[arg(long, value_name = "FILE")]
    pub asn_database: Vec<PathBuf>,

    /// Replace subscribers' identities and addresses with hashes keyed by this file
    #[arg(long, value_name = "KEYFILE")]
    pub pseudonymize: Option<PathBuf>,
}

impl RulesArgs {
    pub fn load(&self) -> Result<RulesLoader> {
        let key = self.pseudonymize.as_deref().map(read_key).transpose()?;
        let current = SharedRules::new(self.build_rules(key.as_ref())?);
        Ok(RulesLoader { args: self.clone(), key, current })
    }

    fn build_rules(&self, key: Option<&PseudonymKey>) -> Result<Rules> {
        let read_rules = |path| Rules::load(path, |path| fs::read(path));
        let mut rules = self.rules.as_deref().map_or_else(|| Ok(Rules::default()), read_rules)?;
        if self.keep_media {
            rules.disable_media_filter();
        }
        for path in &self.asn_database {
            rules.add_asn_database(read_asn_database(path)?);
        }
        if let Some(key) = key {
            rules.pseudonymize(key.clone());
        }
        Ok(rules)
    }
}

fn read_key(path: &Path) -> Result<PseudonymKey> {
    let read = || anyhow::Ok(PseudonymKey::new(&fs::read(path)?)?);
    read().with_context(|| format!("cannot use the pseudonym key {}", path.display()))
}

/// Owns the current rules, and reloads them while workers run.
pub struct RulesLoader {
    args: RulesArgs,
    /// Read once, since a new key would change every pseudonym.
    key: Option<PseudonymKey>,
    pub current: Arc<SharedRules>,
}

impl RulesLoader {
    /// Reads the rules file, its tables and the ASN databases again, and logs the result. After an error the previous
    /// ones stay.
    pub fn reload(&self) {
        let paths = self.args.rules.iter().chain(&self.args.asn_database);
        let names: Vec<_> = paths.map(|path| path.display().to_string()).collect();
        if names.is_empty() {
            return tracing::warn!("nothing to reload without --rules or --asn-database");
        }
        match self.args.build_rules(self.key.as_ref()) {
            Ok(rules) => {
                self.current.replace(rules);
                tracing::info!("reloaded {}", names.join(", "));
            }
            Err(error) => tracing::error!("the old rules stay in force: {error:#}"),
        }
    }
}
