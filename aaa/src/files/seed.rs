//! The files that give a cold start its open sessions.

use std::path::Path;
use std::time::Duration;

use tapline_subscriber::Sessions;

use super::{KeaLeases, Radacct};
use crate::{Error, MAX_DOWNTIME};

pub enum Seed {
    Radacct(Radacct),
    Kea(KeaLeases),
}

impl Seed {
    pub fn apply(self, sessions: &mut Sessions) {
        match self {
            Self::Radacct(export) => export.apply(sessions),
            Self::Kea(leases) => leases.apply(sessions),
        }
    }

    pub(crate) fn get_path(&self) -> &Path {
        match self {
            Self::Radacct(export) => &export.path,
            Self::Kea(leases) => &leases.path,
        }
    }

    /// For live use, where the file must be of the present.
    pub(crate) fn apply_if_recent(mut self, sessions: &mut Sessions) -> Result<(), Error> {
        let (path, now) = (self.get_path(), crate::read_clock());
        let saved = path.metadata().and_then(|metadata| metadata.modified());
        let saved = crate::to_timestamp(saved.map_err(|cause| Error::Read { path: path.into(), cause })?);
        if now.since(saved) > MAX_DOWNTIME {
            tracing::warn!("{} is over five minutes old, too old to trust; export it again", path.display());
            return Ok(());
        }
        match &mut self {
            Self::Radacct(export) => export.remove_silent(sessions.max_age(), now),
            Self::Kea(leases) => {
                leases.rows.retain(|row| now < row.renewal_time + Duration::from_secs(row.lifetime_seconds.into()));
            }
        }
        self.apply(sessions);
        Ok(())
    }
}
