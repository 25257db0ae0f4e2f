//! The sets of sessions that fail together (TS 23.007 section 16), which a Session Set Deletion names.
//!
//! A session keeps them as text: `TYPE:NODE:CSID` for each, separated by spaces.

use compact_str::{CompactString, format_compact};

use crate::signalling::access_line::format_hex;
use crate::signalling::wire::read_uint;

/// Bounds the text of a session. Each of its nodes gives it one set.
const MAX_SETS_PER_SESSION: usize = 16;
const MAX_SETS_PER_MESSAGE: usize = 256;

/// The sets in one message.
#[derive(Clone, Debug, Default)]
pub(super) struct ConnectionSets(Vec<CompactString>);

/// Returns the type of node, and the rest.
fn split_type(set: &str) -> (&str, &str) {
    set.split_once(':').unwrap_or_default()
}

/// Whether two sets are of the same role in a session. Releases before 16 do not give the type of node.
fn is_same_role(first: &str, second: &str) -> bool {
    let get_role = |set| match split_type(set) {
        ("", rest) => split_type(rest).0,
        (node_type, _) => node_type,
    };
    get_role(first) == get_role(second)
}

impl ConnectionSets {
    /// Adds the sets of an FQ-CSID (TS 29.244 section 8.2.46). Returns `None` if it is truncated.
    pub fn add_element(&mut self, mut value: &[u8]) -> Option<()> {
        const IPV6_NODE: u8 = 1;
        let header = *value.split_off_first()?;
        let node = format_hex(value.split_off(..if header >> 4 == IPV6_NODE { 16 } else { 4 })?);
        let ids = value.split_off(..2 * usize::from(header & 15))?;
        let node_type = value.first().map_or_else(CompactString::default, |byte| format_compact!("{}", byte & 15));
        let sets = ids.chunks(2).map(|id| format_compact!("{node_type}:{node}:{:x}", read_uint(id)));
        self.0.extend(sets.take(MAX_SETS_PER_MESSAGE - self.0.len()));
        Some(())
    }

    /// Returns the text of a session that had `old`, after a request with these sets and its `response`.
    pub fn merge_into(&self, response: &Self, old: &str) -> Option<CompactString> {
        let new = || self.0.iter().chain(&response.0).map(CompactString::as_str);
        new().next()?;
        let kept = old.split_terminator(' ').filter(|old| !new().any(|new| is_same_role(old, new)));
        let mut sets = Vec::from_iter(new().chain(kept).take(MAX_SETS_PER_SESSION));
        sets.sort_unstable();
        Some(sets.join(" ").into())
    }

    /// Whether a session with this text is in any of these sets.
    pub fn intersects(&self, text: &str) -> bool {
        text.split_terminator(' ').any(|theirs| self.0.iter().any(|ours| split_type(ours).1 == split_type(theirs).1))
    }
}
