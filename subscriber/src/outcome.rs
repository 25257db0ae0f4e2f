//! The result of each signalling message, and the counters of the session table.

use tapline_net::{CounterArray, counter_enum};

counter_enum! {
    /// The result of a signalling message. One that gives several updates counts as the lowest of their outcomes.
    pub enum Outcome {
        /// It opened, changed, refreshed or closed a session.
        Applied = "applied",
        /// It was applied, but changed a binding at a time whose records had been written.
        Overdue = "overdue",
        /// A retransmission, or a proxy's copy.
        Repeated = "repeated",
        /// A newer message had superseded it.
        Late = "late",
        /// One half of an exchange, which takes effect with the other.
        FirstHalf = "first_half",
        /// A response that rejects its request.
        Rejected = "rejected",
        /// It refers to a session whose creation was not observed.
        UnknownSession = "unknown_session",
        /// It does not concern sessions: an echo, or another protocol on the same port.
        Irrelevant = "irrelevant",
        /// It is truncated, or lacks a mandatory attribute.
        Malformed = "malformed",
        /// It was sent inside an access link, or from a subscriber's address.
        FromSubscriber = "from_subscriber",
        /// Its sender is outside the trusted networks.
        Untrusted = "untrusted",
        /// It is not signed with its sender's shared secret.
        BadAuthenticator = "bad_authenticator",
        /// The limit on sessions, NASes or open exchanges was reached.
        TableFull = "table_full",
        /// It was dropped from the queue to the session table.
        QueueFull = "queue_full",
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub messages: CounterArray<Outcome>,
    /// Open sessions and fixed addresses.
    pub open: u64,
    /// Sessions that timed out.
    pub expired: u64,
    /// The part of `open` that has had no evidence since signalling may have been missed.
    pub unconfirmed: u64,
    /// Intervals in which signalling may have been missed.
    pub gaps: u64,
    /// Whether the last write to the state file or Redis failed.
    pub is_store_failing: bool,
}
