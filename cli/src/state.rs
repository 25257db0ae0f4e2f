//! The directory in which live capture keeps its spool and its sessions.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tapline_exporter::{SpoolConfig, is_spool_abandoned};

use crate::values::parse_size;

const SPOOL_DIRECTORY: &str = "spool";

#[derive(clap::Args)]
#[command(next_help_heading = "State")]
pub struct StateArgs {
    /// The directory for the spool and the sessions [default: one for these interfaces in /var/lib/tapline, or in
    /// ~/.local/state/tapline for a user other than root]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,

    /// The maximum disk space for records that wait for Kafka
    #[arg(long, value_name = "SIZE", value_parser = parse_size, default_value = "4GiB")]
    spool_size: u64,
}

impl StateArgs {
    /// `label` names the interfaces.
    pub fn resolve_directory(&self, label: &str) -> Result<PathBuf> {
        let get_path = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let get_user_base = || get_path("XDG_STATE_HOME").or_else(|| Some(get_path("HOME")?.join(".local/state")));
        let base = if rustix::process::geteuid().is_root() { Some("/var/lib".into()) } else { get_user_base() };
        let default = base.map(|base: PathBuf| base.join("tapline").join(label));
        self.state_dir.clone().or(default).context("there is no home directory to keep state in; give --state-dir")
    }

    pub fn build_spool_config(&self, directory: &Path) -> SpoolConfig {
        SpoolConfig { directory: directory.join(SPOOL_DIRECTORY), max_bytes: self.spool_size }
    }

    /// Returns the directories whose spool no process drains: this run's if it has no Kafka, and those of runs on other interfaces.
    ///
    /// Those are not adopted, since they may be another probe's, for another cluster.
    pub fn find_orphaned_spools(&self, directory: &Path) -> Vec<PathBuf> {
        let base = directory.parent().filter(|_| self.state_dir.is_none()).unwrap_or(directory);
        let children = base.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        children.chain([base.into()]).filter(|directory| is_spool_abandoned(&directory.join(SPOOL_DIRECTORY))).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn orphaned_spool_is_searched_for_only_in_the_default_directories() {
        let base = tempfile::tempdir().unwrap();
        let [old, emptied, new] = ["eth1", "eth2", "eth1+eth2"].map(|label| base.path().join(label));
        [&old, &emptied].iter().for_each(|directory| fs::create_dir_all(directory.join(SPOOL_DIRECTORY)).unwrap());
        fs::write(old.join(SPOOL_DIRECTORY).join("0000000000.spool1"), "records").unwrap();
        let find_orphans = |state_dir| StateArgs { state_dir, spool_size: 0 }.find_orphaned_spools(&new);
        assert_eq!((find_orphans(None), find_orphans(Some(new.clone()))), (vec![old], vec![]));
    }
}
