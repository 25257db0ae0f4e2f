//! The authenticated client of a request.

use std::net::IpAddr;
use std::sync::Arc;

use axum::http::StatusCode;
use tapline_analytics_store::Store;
use tapline_analytics_store::error::format_error;

use super::Role;
use super::audit::AuditEntry;
use crate::response::ApiError;

#[derive(Clone)]
pub(crate) struct Identity {
    pub name: String,
    pub role: Role,
    /// False for the store's owner and the shared token.
    pub is_named_user: bool,
}

/// An extension of each request to a route that requires a role.
#[derive(Clone)]
pub(crate) struct Caller {
    pub identity: Identity,
    pub(super) address: IpAddr,
    /// The method, path and query.
    pub(super) request_line: String,
    pub(super) store: Arc<Store>,
}

impl Caller {
    /// Fails with 403, and audits the refusal, unless the caller has `role`.
    pub async fn require_role(&self, role: Role) -> Result<(), ApiError> {
        let Identity { name, role: own_role, .. } = &self.identity;
        if *own_role >= role {
            return Ok(());
        }
        let _ = self.append_entry("request", None, None, false).await;
        Err(ApiError::new(StatusCode::FORBIDDEN, format!("this needs the role {role}, and {name} has {own_role}")))
    }

    /// Audits the request. A handler calls this before it reads or changes personal data.
    pub async fn audit_request(&self, action: &'static str, subscriber: Option<&str>) -> Result<(), ApiError> {
        self.append_entry(action, subscriber, None, true).await
    }

    pub async fn audit_sql(&self, sql: &str) -> Result<(), ApiError> {
        self.append_entry("sql", None, Some(sql), true).await
    }

    async fn append_entry(
        &self,
        action: &'static str,
        subscriber: Option<&str>,
        detail: Option<&str>,
        is_allowed: bool,
    ) -> Result<(), ApiError> {
        let entry = AuditEntry {
            user: self.identity.name.clone(),
            role: self.identity.role,
            client: Some(self.address.to_canonical().to_string()),
            action,
            subscriber: subscriber.map(Into::into),
            detail: detail.unwrap_or(&self.request_line).into(),
            is_allowed,
        };
        // The task completes the commit even if the client disconnects.
        let store = self.store.clone();
        let Err(error) = tokio::spawn(async move { entry.append(&store).await }).await? else { return Ok(()) };
        tracing::error!("cannot audit a `{action}` request of {}: {}", self.identity.name, format_error(&error));
        // The owner and the shared token must be able to read a store that is read-only or full.
        if self.identity.is_named_user {
            let message = "the request was refused because the audit table cannot be written; the log has the cause";
            return Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, message));
        }
        Ok(())
    }
}
