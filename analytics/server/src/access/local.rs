//! Without tokens or users, a client is authenticated by its user ID on this host.

use std::net::IpAddr;

use axum::http::{HeaderMap, StatusCode};

use super::{Permission, get_header};
use crate::listener::Peer;
use crate::response::ApiError;

const PROXY_HEADERS: [&str; 4] = ["forwarded", "x-forwarded-for", "x-real-ip", "via"];

fn require(condition: bool, message: &str) -> Result<(), ApiError> {
    if condition { Ok(()) } else { Err(ApiError::new(StatusCode::FORBIDDEN, message)) }
}

pub(super) fn check_local_client(headers: &HeaderMap, peer: &Peer, permission: Permission) -> Result<(), ApiError> {
    let host = get_header(headers, "host").unwrap_or_default();
    // DNS rebinding: another site can resolve its own name to 127.0.0.1, and so become same-origin.
    require(is_loopback_host(host), "without a token, the Host header must be localhost or a loopback address")?;
    if permission == Permission::Public {
        return Ok(());
    }
    check_same_origin(headers, host)?;
    // A reverse proxy often runs as root, and its clients are not the owner.
    require(
        permission == Permission::ReadMetrics || !PROXY_HEADERS.iter().any(|&name| headers.contains_key(name)),
        "a request through a proxy needs a token: run `tapline-analytics user add`, or set TAPLINE_TOKEN",
    )?;
    require(
        permission == Permission::ReadMetrics || peer.is_trusted_user,
        "without a token, only the store's owner and root have access; for others, run `tapline-analytics user add`, \
         or start the server with TAPLINE_TOKEN to read or TAPLINE_POST_TOKEN to write",
    )
}

/// Refuses what a browser sends for another site's page. `host` is the authority that the browser connected to.
pub(super) fn check_same_origin(headers: &HeaderMap, host: &str) -> Result<(), ApiError> {
    let is_same_origin = match get_header(headers, "sec-fetch-site") {
        Some(site) => matches!(site, "same-origin" | "none"),
        None => get_header(headers, "origin")
            .is_none_or(|origin| origin.split_once("://").is_some_and(|(_, authority)| authority == host)),
    };
    require(is_same_origin, "cross-origin requests are not allowed")
}

pub(super) fn is_loopback_address(address: IpAddr) -> bool {
    address.to_canonical().is_loopback()
}

fn is_loopback_host(host: &str) -> bool {
    let name_and_port = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
    let name = name_and_port.map_or(host, |(name, _)| name).trim_matches(['[', ']']);
    name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(is_loopback_address)
}
