//! Numbering distinct strings in order of first appearance.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

#[derive(Debug, Default)]
pub struct Interner {
    /// Each string's 32-bit hash and its index. With the hash, growing the table reads no string.
    table: HashTable<(u32, u32)>,
    hasher: RandomState,
    text: String,
    /// The end of each string in `text`.
    ends: Vec<usize>,
}

/// Spreads a 32-bit hash over the 64 bits that the table uses.
#[inline]
fn widen_hash(hash: u32) -> u64 {
    u64::from(hash).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

#[inline]
fn get_string<'a>(text: &'a str, ends: &[usize], index: u32) -> &'a str {
    let start = index.checked_sub(1).map_or(0, |previous| ends[previous as usize]);
    &text[start..ends[index as usize]]
}

/// Equivalent to `==`, without a call to `memcmp` for the usual lengths.
#[inline]
pub fn is_same_text(left: &str, right: &str) -> bool {
    fn has_same_ends<const N: usize>(left: &[u8], right: &[u8]) -> bool {
        (left.first_chunk::<N>() == right.first_chunk()) & (left.last_chunk::<N>() == right.last_chunk())
    }
    let (left, right) = (left.as_bytes(), right.as_bytes());
    left.len() == right.len()
        && match left.len() {
            2..4 => has_same_ends::<2>(left, right),
            4..8 => has_same_ends::<4>(left, right),
            8..16 => has_same_ends::<8>(left, right),
            16..=32 => has_same_ends::<16>(left, right),
            _ => left == right,
        }
}

#[expect(clippy::len_without_is_empty)]
impl Interner {
    /// Returns the index of `string`, which is the former `len()` if it is new.
    #[inline]
    pub fn intern(&mut self, string: &str) -> u32 {
        let Self { table, hasher, text, ends } = self;
        let hash = hasher.hash_one(string) as u32;
        let is_match =
            |&(other, index): &(u32, u32)| other == hash && is_same_text(get_string(text, ends, index), string);
        match table.entry(widen_hash(hash), is_match, |&(hash, _)| widen_hash(hash)) {
            Entry::Occupied(entry) => entry.get().1,
            Entry::Vacant(entry) => {
                let index = ends.len() as u32;
                entry.insert((hash, index));
                text.push_str(string);
                ends.push(text.len());
                index
            }
        }
    }

    #[inline]
    pub fn contains(&self, string: &str) -> bool {
        let hash = self.hasher.hash_one(string) as u32;
        let is_match = |&(other, index): &(u32, u32)| other == hash && is_same_text(self.get(index), string);
        self.table.find(widen_hash(hash), is_match).is_some()
    }

    #[inline]
    pub fn get(&self, index: u32) -> &str {
        get_string(&self.text, &self.ends, index)
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        (0..self.len() as u32).map(|index| self.get(index))
    }

    /// Removes all strings, and keeps the memory.
    pub fn clear(&mut self) {
        self.table.clear();
        self.text.clear();
        self.ends.clear();
    }

    /// The total length of the strings, in bytes.
    pub fn get_text_size(&self) -> usize {
        self.text.len()
    }

    pub fn get_memory_size(&self) -> usize {
        self.table.allocation_size() + self.text.capacity() + self.ends.capacity() * size_of::<usize>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn texts_that_differ_in_any_byte_are_not_the_same() {
        for length in 0..40 {
            let text = "a".repeat(length);
            assert!(is_same_text(&text, &text.clone()) && !is_same_text(&text, &"a".repeat(length + 1)));
            assert!(
                (0..length).all(|index| !is_same_text(&text, &format!("{}b{}", &text[..index], &text[index + 1..])))
            );
        }
    }
}
