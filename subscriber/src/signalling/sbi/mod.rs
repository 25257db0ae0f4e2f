//! The 5G core's service-based interfaces: two HTTP requests that name the subscriber of a PFCP session.
//!
//! They open no session. The HTTP parsers extract them from any port, and pass each as its path, a newline and its body.

mod transfer;

use compact_str::CompactString;
use ipnet::Ipv6Net;
use serde::Deserialize;
use tapline_net::Datagram;

use super::mobile;
use super::protocol::Context;
use crate::update::{IdentityReport, PoolName};
use crate::{Attribute, Outcome};

enum Operation<'a> {
    /// Npcf_SMPolicyControl_Create (TS 29.512 section 4.2.2).
    CreatePolicy,
    /// Namf_Communication_N1N2MessageTransfer (TS 29.518 section 5.2.2.3.1).
    TransferMessage { ue_context_id: &'a [u8] },
}

/// An API root may have a prefix, so the path is matched from its end.
#[inline]
fn find_operation(path: &[u8]) -> Option<Operation<'_>> {
    let get_segment = |prefix, index| <[u8]>::rsplit(prefix, |&byte| byte == b'/').nth(index);
    if let Some(prefix) = path.strip_suffix(b"/sm-policies") {
        (get_segment(prefix, 1)? == b"npcf-smpolicycontrol").then_some(Operation::CreatePolicy)
    } else {
        let prefix = path.strip_suffix(b"/n1-n2-messages")?;
        let ue_context_id = get_segment(prefix, 0)?;
        (get_segment(prefix, 3)? == b"namf-comm").then_some(Operation::TransferMessage { ue_context_id })
    }
}

/// Whether the body of a request to `path`, which has no query, is for [`crate::Sessions::observe`].
#[inline]
pub fn is_service_request(path: &[u8]) -> bool {
    find_operation(path).is_some()
}

pub(super) fn handle_request(request: &Datagram, context: &mut Context) -> Result<Outcome, Outcome> {
    context.validate_source(request, false)?;
    Ok(context.table.apply_report(parse_request(request.payload)?, request.time, context.sink))
}

fn parse_request(payload: &[u8]) -> Result<IdentityReport, Outcome> {
    let (path, body) = payload.split_at(memchr::memchr(b'\n', payload).ok_or(Outcome::Irrelevant)?);
    let mut report = IdentityReport::default();
    match find_operation(path).ok_or(Outcome::Irrelevant)? {
        Operation::CreatePolicy => parse_policy_context(body, &mut report).ok_or(Outcome::Malformed)?,
        Operation::TransferMessage { ue_context_id } => {
            mobile::add_typed_identity(&mut report.identity, str::from_utf8(ue_context_id).unwrap_or_default());
            transfer::parse_body(body, &mut report).ok_or(Outcome::Irrelevant)?;
        }
    }
    let has_name = report.identity[Attribute::Imsi].is_some() || report.identity[Attribute::UserName].is_some();
    if has_name && !report.assignments.is_empty() { Ok(report) } else { Err(Outcome::Irrelevant) }
}

/// SmPolicyContextData (TS 29.512 section 5.6.2.3).
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PolicyContext {
    supi: Option<CompactString>,
    gpsi: Option<CompactString>,
    pei: Option<CompactString>,
    dnn: Option<CompactString>,
    ipv4_address: Option<CompactString>,
    ipv6_address_prefix: Option<CompactString>,
}

fn parse_policy_context(body: &[u8], report: &mut IdentityReport) -> Option<()> {
    let context: PolicyContext = serde_json::from_slice(body).ok()?;
    for text in [context.supi, context.gpsi, context.pei].into_iter().flatten() {
        mobile::add_typed_identity(&mut report.identity, &text);
    }
    report.pool = context.dnn.map(|dnn| PoolName::address_space(mobile::normalize_apn(&dnn))).unwrap_or_default();
    report.assignments.extend(context.ipv4_address.and_then(|text| mobile::assign_address(text.parse().ok()?)));
    let prefix = context.ipv6_address_prefix.and_then(|text| text.parse::<Ipv6Net>().ok());
    report.assignments.extend(prefix.and_then(|it| mobile::assign_prefix(it.addr().into(), it.prefix_len().min(64))));
    Some(())
}
