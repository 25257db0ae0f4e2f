//! Named users and their roles. They are a marker of the audit table, so each change commits with its audit row.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tapline_analytics_store::{Snapshot, Store};

use super::audit::{self, AuditEntry};

const MARKER: &str = "users";
const MAX_NAME_BYTES: usize = 256;
const TOKEN_BYTES: usize = 24;

/// Each role includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Aggregates, which name no subscriber
    Viewer,
    /// Also a subscriber's sessions, usage and quality, without hosts or paths
    Support,
    /// Also records and SQL
    Analyst,
    /// Also export, erasure and the audit table
    Admin,
}

impl fmt::Display for Role {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

#[derive(Debug, Deserialize, Serialize)]
pub struct User {
    pub role: Role,
    /// SHA-256, in hexadecimal. A token is random, so it needs no salt or slow hash.
    token_hash: Option<String>,
}

impl User {
    pub fn has_token(&self) -> bool {
        self.token_hash.is_some()
    }
}

/// The users, by name.
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Users(pub BTreeMap<String, User>);

impl Users {
    /// Returns `None` if the store has never had a user.
    pub async fn load(store: &Store) -> Result<Option<Self>> {
        let Some(table) = store.get_table(audit::TABLE).await? else { return Ok(None) };
        table.get_cached_snapshot().await?.get_marker(MARKER)
    }

    pub(super) fn find_by_token(&self, token: &str) -> Option<(&String, &User)> {
        let hash = hash_token(token);
        let is_match = |stored: &String| stored.as_bytes().ct_eq(hash.as_bytes()).into();
        self.0.iter().find(|(_, user)| user.token_hash.as_ref().is_some_and(is_match))
    }
}

/// Returns the stored form of a user's name, which is case-insensitive.
pub(super) fn normalize_name(name: &str) -> Result<String> {
    let name = name.trim().to_lowercase();
    // Parentheses mark the identities that are not named users.
    ensure!(
        (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.starts_with('(') && !name.contains(char::is_control),
        "a user's name has 1 to {MAX_NAME_BYTES} bytes, no control character, and no `(` at its start"
    );
    Ok(name)
}

fn hash_token(token: &str) -> String {
    hex::encode(Sha256::digest(token))
}

#[derive(Clone, Copy, Debug)]
pub enum UserChange {
    Add { role: Role, has_token: bool },
    SetRole(Role),
    ResetToken,
    Remove,
}

/// Applies `change` to the user `name`. Returns the new token, if the change creates one.
pub async fn change_user(store: &Store, name: &str, change: UserChange) -> Result<Option<String>> {
    let name = normalize_name(name)?;
    let mut random_bytes = [0; TOKEN_BYTES];
    getrandom::fill(&mut random_bytes).map_err(|error| anyhow::anyhow!("cannot generate a token: {error}"))?;
    let creates_token = matches!(change, UserChange::Add { has_token: true, .. } | UserChange::ResetToken);
    let token = creates_token.then(|| hex::encode(random_bytes));

    let apply_change = |users: &mut Users| {
        let (token_hash, exists) = (token.as_deref().map(hash_token), users.0.contains_key(&name));
        match (change, users.0.get_mut(&name)) {
            (UserChange::Add { role, .. }, _) => {
                ensure!(!exists, "the user {name} exists: change it with `user set-role` or `user reset-token`");
                users.0.insert(name.clone(), User { role, token_hash });
            }
            (_, None) => anyhow::bail!("there is no user {name}: see `user list`"),
            (UserChange::SetRole(role), Some(user)) => user.role = role,
            (UserChange::ResetToken, Some(user)) => user.token_hash = token_hash,
            (UserChange::Remove, Some(_)) => drop(users.0.remove(&name)),
        }
        Ok(())
    };
    let detail = match change {
        UserChange::Add { role, .. } => format!("add {name} as {role}"),
        UserChange::SetRole(role) => format!("set the role of {name} to {role}"),
        UserChange::ResetToken => format!("reset the token of {name}"),
        UserChange::Remove => format!("remove {name}"),
    };
    let build_markers = |snapshot: &Snapshot| {
        let mut users = snapshot.get_marker(MARKER)?.unwrap_or_default();
        apply_change(&mut users)?;
        Ok([(MARKER.into(), serde_json::to_value(users)?)].into())
    };
    audit::append_with_markers(store, &AuditEntry::for_command("user", None, detail), build_markers).await?;
    Ok(token)
}
