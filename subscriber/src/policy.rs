//! The ways in which one source of sessions differs from another.

use std::fmt;
use std::hash::{Hash, Hasher};

/// All that the state machine knows about a source.
pub(crate) struct Policy {
    pub name: &'static str,
    /// Identifies the source in stored sessions, so it never changes.
    pub code: u8,
    pub timeout: TimeoutRule,
    /// Whether each Start opens a new session. If not, a Start may be retransmitted, or sent once for each address family.
    pub is_start_unique: bool,
    /// Whether one NAS may give a subscriber several sessions on one address.
    pub allows_parallel_sessions: bool,
    /// Where several sources report one line, the name of the one with the highest priority is used.
    pub name_priority: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TimeoutRule {
    /// The session reports periodically, at an interval that it declares or that its own gaps show.
    Periodic,
    /// The session reports only its changes, and times out after `--session-age`.
    SessionAge,
    /// Each update grants a lifetime, which traffic does not extend.
    Lifetime,
    /// The operator configured the address. It neither times out nor conflicts with a session.
    Never,
}

/// A reference to a [`Policy`], compared by its code.
#[derive(Clone, Copy)]
pub(crate) struct Source(pub &'static Policy);

impl Source {
    /// The addresses of `--fixed-addresses`.
    pub const FIXED: Self = Self(&Policy {
        name: "fixed",
        code: 2,
        timeout: TimeoutRule::Never,
        is_start_unique: true,
        allows_parallel_sessions: true,
        name_priority: 0,
    });

    /// The mappings that a NAT reports for single connections. They do not displace one another, since a NAT may give
    /// one port to several inside addresses, each with other destinations.
    pub const NAT_CONNECTION: Self =
        Self(&Policy { name: "nat", code: 10, timeout: TimeoutRule::SessionAge, ..*Self::FIXED.0 });

    #[inline]
    pub fn is_fixed(self) -> bool {
        self.0.timeout == TimeoutRule::Never
    }
}

impl Default for Source {
    fn default() -> Self {
        Self::FIXED
    }
}

impl std::ops::Deref for Source {
    type Target = Policy;

    #[inline]
    fn deref(&self) -> &Policy {
        self.0
    }
}

impl PartialEq for Source {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.code == other.code
    }
}

impl Eq for Source {}

impl Hash for Source {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.code.hash(state);
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name)
    }
}
