//! The two ends of a conversation.

use std::ops::Not;

/// The sender of a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Client,
    Server,
}

impl Side {
    /// Turns `[client's, server's]` into `[sender's, receiver's]`.
    pub fn orient<T>(self, [client, server]: [T; 2]) -> [T; 2] {
        match self {
            Self::Client => [client, server],
            Self::Server => [server, client],
        }
    }
}

impl Not for Side {
    type Output = Self;

    fn not(self) -> Self {
        let [_, other] = self.orient([Self::Client, Self::Server]);
        other
    }
}
