//! The UDP ports on which switches and routers send mirrored packets to a collector.

use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MirrorFormat {
    Juniper,
    Nokia,
    HpErm,
    Tzsp,
}

const FORMAT_NAMES: [(&str, MirrorFormat); 4] = [
    ("juniper", MirrorFormat::Juniper),
    ("nokia", MirrorFormat::Nokia),
    ("hp-erm", MirrorFormat::HpErm),
    ("tzsp", MirrorFormat::Tzsp),
];

/// A UDP destination port that receives mirrored packets, parsed from `FORMAT=PORT`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MirrorPort {
    pub format: MirrorFormat,
    pub port: u16,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum MirrorPortError {
    #[error("expected FORMAT=PORT, where FORMAT is juniper, nokia, hp-erm or tzsp")]
    Format,
    #[error("expected a UDP port from 1 to 65535, other than 443, after `=`")]
    Port,
}

impl FromStr for MirrorPort {
    type Err = MirrorPortError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, port) = text.split_once('=').ok_or(MirrorPortError::Format)?;
        let named = FORMAT_NAMES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name.trim()));
        let &(_, format) = named.ok_or(MirrorPortError::Format)?;
        // The decoder's fast path never searches port 443 for a tunnel.
        let port = port.trim().parse().ok().filter(|port| !matches!(port, 0 | 443)).ok_or(MirrorPortError::Port)?;
        Ok(Self { format, port })
    }
}
