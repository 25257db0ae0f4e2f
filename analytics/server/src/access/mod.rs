//! Authentication and authorization. Once there is any token or named user, only tokens authenticate a client: a reverse
//! proxy on this host would lend its own user ID to every request.

pub mod audit;
mod caller;
mod local;
pub mod users;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Result, ensure};
use axum::extract::{ConnectInfo, Query, Request, State};
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use clap::ValueEnum;
use subtle::ConstantTimeEq;
use tapline_analytics_store::Store;

pub(crate) use self::caller::Caller;
use self::caller::Identity;
pub use self::users::Role;
use self::users::Users;
use super::listener::Peer;
use super::response::ApiError;

const MIN_TOKEN_BYTES: usize = 16;
const SECURITY_HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// What a route requires of its client.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Permission {
    /// Static assets and `/health`.
    Public,
    /// Counts that identify no subscriber. Prometheus scrapes them as a user of its own.
    ReadMetrics,
    /// This role, or one that includes it. The handler gets a [`Caller`].
    Role(Role),
    WriteStreams,
}

#[derive(clap::Args)]
pub struct AccessOptions {
    /// A shared bearer token with the role analyst; other users can see flags, so prefer the variable
    #[arg(long, env = "TAPLINE_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// The bearer token for posting to streams, which can read nothing
    #[arg(long, env = "TAPLINE_POST_TOKEN", hide_env_values = true, value_name = "TOKEN")]
    post_token: Option<String>,
    /// The bearer token of a reverse proxy that authenticates users and names them in --user-header
    #[arg(long, env = "TAPLINE_PROXY_TOKEN", hide_env_values = true, value_name = "TOKEN")]
    proxy_token: Option<String>,
    /// The header in which that proxy names the user
    #[arg(long, value_name = "NAME", default_value = "X-Forwarded-User")]
    user_header: HeaderName,
    /// The header in which it lists the roles of users that `user add` has not added
    #[arg(long, value_name = "NAME")]
    role_header: Option<HeaderName>,
}

pub struct AccessPolicy {
    options: AccessOptions,
    /// Holds the users and the audit table.
    store: Option<Arc<Store>>,
}

impl AccessPolicy {
    pub async fn new(listen_address: SocketAddr, options: AccessOptions, store: Option<Arc<Store>>) -> Result<Self> {
        let policy = Self { options, store };
        let tokens: Vec<_> = policy.list_tokens().collect();
        ensure!(
            tokens
                .iter()
                .all(|token| token.len() >= MIN_TOKEN_BYTES && token.bytes().all(|byte| byte.is_ascii_graphic())),
            "a token needs at least {MIN_TOKEN_BYTES} printable ASCII characters and no spaces: try `openssl rand -hex 16`"
        );
        ensure!(
            (0..tokens.len()).all(|index| !tokens[..index].contains(&tokens[index])),
            "TAPLINE_TOKEN, TAPLINE_POST_TOKEN and TAPLINE_PROXY_TOKEN must differ, since each grants other rights"
        );
        ensure!(
            local::is_loopback_address(listen_address.ip()) || policy.requires_token().await?,
            "{listen_address} is not a loopback address: run `tapline-analytics user add`, or set TAPLINE_TOKEN for \
             readers or TAPLINE_POST_TOKEN for apps"
        );
        Ok(policy)
    }

    fn list_tokens(&self) -> impl Iterator<Item = &String> {
        [&self.options.token, &self.options.post_token, &self.options.proxy_token].into_iter().flatten()
    }

    pub(super) fn has_tokens(&self) -> bool {
        self.list_tokens().next().is_some()
    }

    async fn load_users(&self) -> Result<Option<Users>> {
        let Some(store) = &self.store else { return Ok(None) };
        Users::load(store).await
    }

    async fn requires_token(&self) -> Result<bool> {
        Ok(self.has_tokens() || self.load_users().await?.is_some())
    }

    /// Returns the client's identity, unless `permission` needs none.
    async fn authenticate(
        &self,
        headers: &HeaderMap,
        peer: &Peer,
        permission: Permission,
    ) -> Result<Option<Identity>, ApiError> {
        let requires_token = match self.requires_token().await {
            // `/health` and `/metrics` must be able to report an unreadable store.
            Err(_) if matches!(permission, Permission::Public | Permission::ReadMetrics) => false,
            result => result?,
        };
        if !requires_token {
            local::check_local_client(headers, peer, permission)?;
            return Ok(Some(Identity { name: "(owner)".into(), role: Role::Admin, is_named_user: false }));
        }
        let token = get_bearer_token(headers);
        let is_post_token = is_same_token(&self.options.post_token, token);
        if permission == Permission::Public || (permission == Permission::WriteStreams && is_post_token) {
            return Ok(None);
        }
        match (self.identify_reader(headers, token).await?, permission) {
            (Some(_), Permission::WriteStreams) => Err(ApiError::new(
                StatusCode::FORBIDDEN,
                "this token is read-only; set and send TAPLINE_POST_TOKEN to write",
            )),
            (Some(identity), _) => Ok(Some(identity)),
            (None, _) => {
                let expected = match permission {
                    Permission::WriteStreams => "the server's TAPLINE_POST_TOKEN",
                    _ => "your user's token or the server's TAPLINE_TOKEN",
                };
                Err(ApiError::new(
                    StatusCode::UNAUTHORIZED,
                    format!("send {expected} as `Authorization: Bearer TOKEN`"),
                ))
            }
        }
    }

    async fn identify_reader(&self, headers: &HeaderMap, token: &str) -> Result<Option<Identity>, ApiError> {
        if is_same_token(&self.options.token, token) {
            return Ok(Some(Identity { name: "(shared token)".into(), role: Role::Analyst, is_named_user: false }));
        }
        let users = self.load_users().await?.unwrap_or_default();
        if is_same_token(&self.options.proxy_token, token) {
            return self.identify_proxied_user(headers, &users).map(Some);
        }
        let user = users.find_by_token(token);
        Ok(user.map(|(name, user)| Identity { name: name.clone(), role: user.role, is_named_user: true }))
    }

    fn identify_proxied_user(&self, headers: &HeaderMap, users: &Users) -> Result<Identity, ApiError> {
        // The proxy's session cookie also accompanies the requests of other sites' pages.
        let host = get_header(headers, "x-forwarded-host").or(get_header(headers, "host"));
        local::check_same_origin(headers, host.unwrap_or_default())?;

        let AccessOptions { user_header, role_header, .. } = &self.options;
        let refuse = |message: String| ApiError::new(StatusCode::FORBIDDEN, message);
        // A repeated header means that the proxy has kept the client's own.
        let get_single_header = |name: &HeaderName| match headers.get_all(name).iter().collect::<Vec<_>>()[..] {
            [] => Ok(""),
            [value] => str::from_utf8(value.as_bytes()).map_err(|_| refuse(format!("the header {name} is not UTF-8"))),
            _ => Err(refuse(format!("the header {name} is repeated; the proxy must replace it"))),
        };
        let name = users::normalize_name(get_single_header(user_header)?)
            .map_err(|error| refuse(format!("the proxy must name the user in the header {user_header}: {error}")))?;
        let listed_roles = role_header.as_ref().map_or(Ok(""), get_single_header)?.split(',');
        let listed_role = listed_roles.filter_map(|role| Role::from_str(role.trim(), true).ok()).max();
        let role = users.0.get(&name).map(|user| user.role).or(listed_role);
        let role =
            role.ok_or_else(|| refuse(format!("{name} has no role; add it with `tapline-analytics user add`")))?;
        Ok(Identity { name, role, is_named_user: true })
    }

    async fn authorize(&self, request: &mut Request, peer: &Peer, permission: Permission) -> Result<(), ApiError> {
        let identity = self.authenticate(request.headers(), peer, permission).await?;
        let Permission::Role(role) = permission else { return Ok(()) };
        let (identity, store) = identity.zip(self.store.clone()).expect("a route with a role has a store and a user");
        let request_line = format_request_line(request);
        let caller = Caller { identity, address: peer.address.ip(), request_line, store };
        caller.require_role(role).await?;
        request.extensions_mut().insert(caller);
        Ok(())
    }
}

/// The query is decoded, so that a search of the audit table, and an erasure, find the names in it.
fn format_request_line(request: &Request) -> String {
    let pairs = Query::<Vec<(String, String)>>::try_from_uri(request.uri()).unwrap_or_default().0;
    let parameters: String = pairs.iter().map(|(name, value)| format!(" {name}={value}")).collect();
    format!("{} {}{parameters}", request.method(), request.uri().path())
}

fn get_header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// Returns an empty token if the request has none.
fn get_bearer_token(headers: &HeaderMap) -> &str {
    let credentials = get_header(headers, "authorization").and_then(|value| value.split_once(' '));
    credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map_or("", |(_, token)| token.trim())
}

fn is_same_token(expected: &Option<String>, actual: &str) -> bool {
    expected.as_ref().is_some_and(|expected| expected.as_bytes().ct_eq(actual.as_bytes()).into())
}

/// Middleware that enforces `permission` and adds the security headers.
pub(super) async fn authorize_request(
    State((policy, permission)): State<(Arc<AccessPolicy>, Permission)>,
    ConnectInfo(peer): ConnectInfo<Peer>,
    mut request: Request,
    next: Next,
) -> Response {
    let mut response = match policy.authorize(&mut request, &peer, permission).await {
        Ok(()) => next.run(request).await,
        Err(error) => error.into_response(),
    };
    let challenge = (response.status() == StatusCode::UNAUTHORIZED).then_some(("www-authenticate", "Bearer"));
    for (name, value) in SECURITY_HEADERS.into_iter().chain(challenge) {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
