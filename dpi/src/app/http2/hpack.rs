//! Field compression (RFC 7541), for an observer that may have missed earlier blocks.
//!
//! The tables and the Huffman code are the library's. Its block decoder is not used: it allocates for every field, and
//! takes quadratic time.

use httlib_hpack::table::Table;
use httlib_huffman::DecoderSpeed;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const DEFAULT_TABLE_BYTES: u32 = 4096;
/// The largest dynamic table that is followed. Browsers allow this much.
const MAX_TABLE_BYTES: u32 = 64 << 10;
/// The size of a table entry beyond its name and value (section 4.1).
const ENTRY_OVERHEAD: u32 = 32;
/// Entries are truncated, since one byte can repeat them. Smaller entries are evicted later, so no index changes.
const MAX_NAME_LEN: usize = 64;
const MAX_VALUE_LEN: usize = 4096;
const HUFFMAN_FLAG: u8 = 0x80;

/// The decompression state of one direction.
#[derive(Default)]
pub(super) struct FieldDecoder(Table<'static>);

/// Serialized as the dynamic table's maximum size, and its entries from the oldest.
impl Serialize for FieldDecoder {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let dynamic_indexes = (1..=self.0.len() as u32).rev().take(self.0.dynamic_len());
        let entries: Vec<_> = dynamic_indexes.filter_map(|index| self.0.get(index)).collect();
        (self.0.max_dynamic_size(), entries).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for FieldDecoder {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (max_size, entries) = <(u32, Vec<(Vec<u8>, Vec<u8>)>)>::deserialize(deserializer)?;
        let mut table = Table::with_dynamic_size(max_size);
        entries.into_iter().for_each(|(name, value)| table.insert(name, value));
        Ok(Self(table))
    }
}

impl FieldDecoder {
    /// Fills the table with empty entries, after blocks were missed. Indexes count from the newest entry, so entries that
    /// are inserted from now on are found, and an older one yields an empty name.
    pub fn reset(&mut self) {
        self.0 = Table::with_dynamic_size(DEFAULT_TABLE_BYTES);
        (0..DEFAULT_TABLE_BYTES / ENTRY_OVERHEAD).for_each(|_| self.0.insert(Vec::new(), Vec::new()));
    }

    /// Visits the name and value of each field, up to the first that is invalid.
    pub fn decode(&mut self, mut block: &[u8], scratch: &mut Vec<u8>, mut visit: impl FnMut(&[u8], &[u8])) {
        while !block.is_empty() {
            if self.decode_field(&mut block, scratch, &mut visit).is_none() {
                return self.reset();
            }
        }
    }

    /// Allows for the two allocations of each entry.
    pub fn memory_bytes(&self) -> usize {
        2 * self.0.dynamic_size() as usize
    }

    /// Removes one of the representations of section 6 from `block`.
    fn decode_field(
        &mut self,
        block: &mut &[u8],
        scratch: &mut Vec<u8>,
        visit: &mut impl FnMut(&[u8], &[u8]),
    ) -> Option<()> {
        match *block.first()? {
            0x80.. => self.0.get(take_integer(block, 7)?).map(|(name, value)| visit(name, value))?,
            0x20..0x40 => self.0.update_max_dynamic_size(take_integer(block, 5)?.min(MAX_TABLE_BYTES)),
            first => {
                let is_inserted = first >= 0x40;
                scratch.clear();
                match take_integer(block, if is_inserted { 6 } else { 4 })? {
                    0 => append_string(block, scratch)?,
                    index => scratch.extend_from_slice(self.0.get(index)?.0),
                }
                let name_len = scratch.len();
                append_string(block, scratch)?;
                let (name, value) = scratch.split_at(name_len);
                visit(name, value);
                if is_inserted {
                    self.0.insert(
                        name[..name_len.min(MAX_NAME_LEN)].into(),
                        value[..value.len().min(MAX_VALUE_LEN)].into(),
                    );
                }
            }
        }
        Some(())
    }
}

/// Moves a string literal (section 5.2) from `block` to `text`.
fn append_string(block: &mut &[u8], text: &mut Vec<u8>) -> Option<()> {
    let is_huffman = block.first()? & HUFFMAN_FLAG != 0;
    let length = take_integer(block, 7)?;
    let string = block.split_off(..length as usize)?;
    if is_huffman {
        return httlib_huffman::decode(string, text, DecoderSpeed::FourBits).ok();
    }
    text.extend_from_slice(string);
    Some(())
}

/// Removes an integer that begins in the low `prefix_bits` of the first byte (section 5.1).
fn take_integer(bytes: &mut &[u8], prefix_bits: u32) -> Option<u32> {
    let mask = (1 << prefix_bits) - 1;
    let mut value = u32::from(*bytes.split_off_first()?) & mask;
    if value < mask {
        return Some(value);
    }
    for shift in [0, 7, 14, 21] {
        let byte = *bytes.split_off_first()?;
        value += u32::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use httlib_hpack::Encoder;

    use super::*;

    fn decode_fields(decoder: &mut FieldDecoder, block: &[u8]) -> Vec<(Vec<u8>, Vec<u8>)> {
        let mut fields = Vec::new();
        decoder.decode(block, &mut Vec::new(), |name, value| fields.push((name.to_vec(), value.to_vec())));
        fields
    }

    #[test]
    fn every_representation_of_an_encoder_is_decoded_and_damage_is_tolerated() {
        let (mut random, mut encoder, mut decoder) =
            (fastrand::Rng::with_seed(1), Encoder::default(), FieldDecoder::default());
        for _ in 0..3000 {
            let name = [&b":path"[..], b"x-name"][random.usize(..2)].to_vec();
            let value =
                if random.bool() { vec![b'a'; 3] } else { (0..random.usize(1..200)).map(|_| random.u8(..)).collect() };
            let mut block = Vec::new();
            encoder.encode((name.clone(), value.clone(), random.u8(..0x20)), &mut block).unwrap();
            assert_eq!(decode_fields(&mut decoder, &block), [(name, value)], "{block:02x?}");
            let index = random.usize(..block.len());
            block[index] = random.u8(..);
            assert!(decode_fields(&mut FieldDecoder::default(), &block).len() <= block.len());
        }
    }

    #[test]
    fn entry_from_before_a_reset_is_empty_and_a_later_one_is_found() {
        let mut decoder = FieldDecoder::default();
        decode_fields(&mut decoder, b"\x44\x04/old");
        decoder.reset();
        let values = decode_fields(&mut decoder, b"\x44\x04/new\xbe\xbf").into_iter().map(|(_, value)| value);
        assert_eq!(values.collect::<Vec<_>>(), [&b"/new"[..], b"/new", b""]);
    }
}
