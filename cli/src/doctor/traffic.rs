//! The findings about a sample of the mirror, and the flags that it calls for.

use std::collections::BTreeSet;
use std::net::IpAddr;

use bytesize::ByteSize;
use ipnet::IpNet;
use tapline_dpi::Counters;
use tapline_subscriber::{ObservedSignalling, Outcome};

use super::finding::{Finding, report_ok, report_warning};
use super::sample::Sample;

const MAX_LISTED_SENDERS: usize = 8;
/// With a smaller share of bytes, the finding says what may be missing.
const MIN_EXPECTED_SHARE: f64 = 0.9;

fn format_share(part: u64, total: u64) -> String {
    // Rounded down, so that 100% means all.
    format!("{:.1}%", (1000.0 * part as f64 / total.max(1) as f64).floor() / 10.0)
}

fn format_network(network: &IpNet) -> String {
    if network.prefix_len() == network.max_prefix_len() { network.addr().to_string() } else { network.to_string() }
}

fn check_packets(sample: &Sample) -> Finding {
    let Counters { received, received_bytes, .. } = sample.counters;
    let text = format!("{received}, {}", ByteSize::b(received_bytes).display().si());
    match sample.dropped_count {
        _ if received == 0 => {
            report_warning("packets", "none; check the mirror, and that no running capture takes them")
        }
        0 => report_ok("packets", text),
        dropped_count => report_warning(
            "packets",
            format!("{text}; one core could not sample {dropped_count} more, which may have had signalling"),
        ),
    }
}

fn check_encapsulations(sample: &Sample) -> Finding {
    let format_entry =
        |(name, &count): (_, &u64)| format!("{name} on {} of packets", format_share(count, sample.counters.received));
    let entries: Vec<_> = sample.encapsulations.iter().map(format_entry).collect();
    report_ok("encapsulation", if entries.is_empty() { "none".into() } else { entries.join(", ") })
}

/// A protocol may only supply names for the sessions of another, so `has_sessions` is about all of them.
fn check_signalling(observed: &ObservedSignalling, has_sessions: bool) -> Finding {
    let message_count = observed.count_messages();
    let mut text = format!("{message_count} message{}", if message_count == 1 { "" } else { "s" });
    text.extend(observed.extra_port.map(|port| format!(" on port {port}")));
    let senders: Vec<_> = observed.senders.iter().take(MAX_LISTED_SENDERS).map(IpAddr::to_string).collect();
    text.extend((!senders.is_empty()).then(|| format!(" from {}", senders.join(", "))));
    let unlisted_count = observed.senders.len() - senders.len();
    text.extend((unlisted_count > 0).then(|| format!(" and {unlisted_count} more")));
    match observed.outcomes[Outcome::BadAuthenticator] {
        0 if has_sessions => report_ok(observed.protocol, text),
        0 => report_warning(
            observed.protocol,
            format!("{text}, with no effect on a session; they may lack a field or their other direction"),
        ),
        count => report_warning(
            observed.protocol,
            format!("{text}; {count} others are not signed with the secret in --aaa-secrets"),
        ),
    }
}

fn check_attribution(sample: &Sample) -> Finding {
    let text = format!("{} of bytes would have a subscriber", format_share(sample.attributed_bytes, sample.flow_bytes));
    if sample.attributed_bytes as f64 >= MIN_EXPECTED_SHARE * sample.flow_bytes as f64 {
        report_ok("subscribers", text)
    } else if sample.signalling.is_empty() {
        report_warning(
            "subscribers",
            format!("{text}; mirror the signalling too, or use --aaa-listen or --fixed-addresses"),
        )
    } else {
        report_warning(
            "subscribers",
            format!("{text}; a session is known only from its next message, so a longer run gives more"),
        )
    }
}

/// Returns the flags that read all of the sample's signalling. The operator's trusted networks are kept.
fn format_flags(sample: &Sample, trusted_networks: &[IpNet]) -> String {
    let senders = sample.signalling.iter().flat_map(|observed| &observed.senders).map(|&sender| IpNet::from(sender));
    let networks = IpNet::aggregate(&senders.chain(trusted_networks.iter().copied()).collect());
    let format_port = |observed: &ObservedSignalling| Some(format!("{}={}", observed.protocol, observed.extra_port?));
    let ports: BTreeSet<_> = sample.signalling.iter().filter_map(format_port).collect();
    let flags =
        [("--aaa-from", networks.iter().map(format_network).collect()), ("--signalling-port", Vec::from_iter(ports))];
    flags
        .iter()
        .filter(|(_, values)| !values.is_empty())
        .map(|(flag, values)| format!(" {flag} {}", values.join(",")))
        .collect()
}

/// `command` is the start of the command that would make records from the sampled source.
pub fn check_sample(sample: &Sample, trusted_networks: &[IpNet], command: &str) -> Vec<Finding> {
    let mut findings = vec![check_packets(sample)];
    if sample.counters.received == 0 {
        return findings;
    }
    findings.push(check_encapsulations(sample));
    let diagnoses = sample.counters.diagnose(&Counters::default());
    findings.extend(diagnoses.iter().map(|diagnosis| report_warning("mirror", diagnosis.to_string())));
    let has_sessions = sample.signalling.iter().any(ObservedSignalling::is_effective);
    findings.extend(sample.signalling.iter().map(|observed| check_signalling(observed, has_sessions)));
    findings.extend(sample.signalling.is_empty().then(|| report_warning("signalling", "none in the sample")));
    findings.push(check_attribution(sample));
    let flags = format_flags(sample, trusted_networks);
    let advice = "add these to your other flags, once you have checked that each sender is your own equipment";
    findings.extend((!flags.is_empty()).then(|| report_ok("flags", advice).with_fix(format!("{command}{flags}"))));
    findings
}
