//! The ports of each protocol: its own, and those that the operator adds.

use std::num::NonZeroU16;
use std::str::FromStr;

use tapline_net::{PortSet, SignallingPort};

use super::create_protocols;
use super::protocol::SignallingProtocol;

/// A value of `--signalling-port`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExtraPort {
    /// The index in the list of protocols.
    protocol: usize,
    port: u16,
}

impl FromStr for ExtraPort {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let names: Vec<_> = create_protocols()
            .iter()
            .filter(|protocol| !protocol.default_ports().is_empty())
            .map(|protocol| protocol.name())
            .collect();
        let (name, port) = text.split_once('=').ok_or("expected PROTOCOL=PORT, such as radius=11813")?;
        let name = names.iter().find(|known| known.eq_ignore_ascii_case(name.trim()));
        let protocol = create_protocols().iter().position(|protocol| name == Some(&protocol.name()));
        Ok(Self {
            protocol: protocol.ok_or_else(|| format!("the protocol must be one of {}", names.join(", ")))?,
            port: port.trim().parse::<NonZeroU16>().map_err(|_| "the port must be from 1 to 65535")?.get(),
        })
    }
}

/// Returns each port with the index of its protocol, the operator's first.
pub(super) fn assign_ports(
    protocols: &[Box<dyn SignallingProtocol>],
    extra_ports: &[ExtraPort],
) -> Vec<(SignallingPort, usize)> {
    let extra = extra_ports.iter().map(|extra| (extra.protocol, extra.port));
    let defaults = protocols
        .iter()
        .enumerate()
        .flat_map(|(index, protocol)| protocol.default_ports().iter().map(move |&port| (index, port)));
    let assign = |(index, port): (usize, u16)| {
        protocols[index].transports().iter().map(move |&transport| (SignallingPort { transport, port }, index))
    };
    extra.chain(defaults).flat_map(assign).collect()
}

/// Returns the ports whose packets are for [`crate::Sessions::observe`].
pub fn list_signalling_ports(extra_ports: &[ExtraPort]) -> PortSet {
    assign_ports(&create_protocols(), extra_ports).into_iter().map(|(port, _)| port).collect()
}
