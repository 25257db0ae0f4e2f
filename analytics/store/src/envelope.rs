//! The format number and checksum around each commit's transaction and each saved snapshot.

use anyhow::{Result, bail};
use object_store::path::Path;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::Damage;
use super::checksum::compute_checksum;

/// Format 2 adds checksums, copies of commits, manifests and the writer feature to format 1.
pub const FORMAT: u64 = 2;

#[derive(Deserialize)]
pub struct Envelope<'a> {
    pub format: u64,
    /// Of the JSON text of `content`. A later format must compute it differently, or it is taken for damage.
    checksum: Option<u64>,
    #[serde(borrow)]
    content: &'a RawValue,
}

impl Envelope<'_> {
    pub fn encode(content: &impl Serialize) -> Result<Value> {
        let content = serde_json::to_value(content)?;
        let checksum = compute_checksum(content.to_string().as_bytes());
        Ok(json!({"format": FORMAT, "checksum": checksum, "content": content}))
    }

    /// `path` names the file in errors. A later format is not [`Damage`], so `repair` leaves it alone.
    pub fn decode<T: DeserializeOwned>(&self, path: &Path) -> Result<T> {
        let is_intact = self.checksum == Some(compute_checksum(self.content.get().as_bytes()));
        match (self.format, self.checksum) {
            (1, None) => {}
            (FORMAT, _) if is_intact => {}
            (..=FORMAT, _) => bail!(Damage::new(path, "its checksum does not match")),
            _ if is_intact => bail!(Damage::new(path, "its format number does not match its checksum")),
            (format, _) => bail!("/{path} has format {format}, and this program reads formats 1 to {FORMAT}"),
        }
        Ok(serde_json::from_str(self.content.get()).map_err(|error| Damage::new(path, error))?)
    }
}
