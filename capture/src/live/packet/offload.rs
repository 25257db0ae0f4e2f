//! Disables receive offloads during capture, because coalesced packets would be counted as one.

use crate::error::Error;
use crate::host::Interface;
use crate::host::ethtool::{COALESCING_FEATURES, Ethtool};

/// Enables the disabled features again on drop.
pub(super) struct OffloadGuard {
    ethtool: Ethtool,
    pub disabled_features: Vec<String>,
}

impl OffloadGuard {
    /// Leaves an interface that the host uses unchanged, with a warning.
    pub fn new(interface: &Interface) -> Result<Self, Error> {
        let (name, ethtool) = (&interface.name, Ethtool::new(&interface.name));
        let features = ethtool.read_features().unwrap_or_default();
        let is_dedicated = interface.find_host_use()?.is_none();
        let (disabled_features, enabled_features): (Vec<_>, Vec<_>) = COALESCING_FEATURES
            .into_iter()
            .filter(|&feature| features.get(feature).is_some_and(|feature| feature.is_enabled))
            .partition(|feature| is_dedicated && ethtool.set_feature(feature, false).is_ok());
        if !enabled_features.is_empty() && !interface.is_loopback() {
            let arguments = enabled_features.join(" off ");
            tracing::warn!(
                "{name} coalesces packets, so fewer are counted than were sent; run `ethtool -K {name} {arguments} off`"
            );
        }
        Ok(Self::inherit(name, disabled_features.into_iter().map(String::from).collect()))
    }

    /// Returns the guard of features that are already disabled.
    pub fn inherit(interface_name: &str, disabled_features: Vec<String>) -> Self {
        Self { ethtool: Ethtool::new(interface_name), disabled_features }
    }
}

impl Drop for OffloadGuard {
    fn drop(&mut self) {
        // This fails only if the interface was removed.
        self.disabled_features.iter().for_each(|feature| drop(self.ethtool.set_feature(feature, true)));
    }
}
