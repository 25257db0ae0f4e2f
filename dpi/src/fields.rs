//! The text fields of a record under construction, as raw bytes from the wire.

use arrayvec::ArrayVec;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tapline_record::Field;

/// The maximum number of fields in a [`FieldBuffer`]. Exceeding it is a compile error.
const MAX_FIELDS: usize = 7;

/// A field, and a function that appends its value to a buffer.
pub(crate) type FieldSource<'a> = (Field, &'a dyn Fn(&mut Vec<u8>));

/// Text fields, concatenated in one buffer.
#[derive(Debug, Default)]
pub(crate) struct FieldBuffer {
    lengths: ArrayVec<(Field, u16), MAX_FIELDS>,
    pub text: Vec<u8>,
}

/// Fields are serialized by name, since another version may number them differently.
impl Serialize for FieldBuffer {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let lengths: Vec<_> = self.lengths.iter().map(|(field, length)| (field.name(), length)).collect();
        (lengths, &self.text).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for FieldBuffer {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (named_lengths, text) = <(Vec<(String, u16)>, Vec<u8>)>::deserialize(deserializer)?;
        let mut lengths = ArrayVec::new();
        for (name, length) in named_lengths {
            let field = Field::from_name(&name).ok_or_else(|| D::Error::custom("unknown field"))?;
            lengths.try_push((field, length)).map_err(D::Error::custom)?;
        }
        Ok(Self { lengths, text })
    }
}

impl FieldBuffer {
    /// Writes the fields in order. Empty values are omitted, and values are truncated to 65,535 bytes.
    #[inline(always)]
    pub fn new<const N: usize>(buffers: &mut BufferPool, sources: [FieldSource<'_>; N]) -> Self {
        const { assert!(N <= MAX_FIELDS, "too many fields for a FieldBuffer: raise MAX_FIELDS") };
        let (mut lengths, mut text) = (ArrayVec::new(), buffers.acquire());
        for (field, append_value) in sources {
            let start = text.len();
            append_value(&mut text);
            text.truncate(start + usize::from(u16::MAX));
            if text.len() > start {
                lengths.push((field, (text.len() - start) as u16));
            }
        }
        Self { lengths, text }
    }

    /// Each field with the length of its value, in the order of `text`.
    #[inline]
    pub fn lengths(&self) -> &[(Field, u16)] {
        &self.lengths
    }

    pub fn remove(&mut self, field: Field) {
        if let Some(index) = self.lengths.iter().position(|entry| entry.0 == field) {
            let start: usize = self.lengths[..index].iter().map(|entry| usize::from(entry.1)).sum();
            self.text.drain(start..start + usize::from(self.lengths.remove(index).1));
        }
    }

    pub fn get(&self, requested: Field) -> Option<&[u8]> {
        let mut rest = &self.text[..];
        self.lengths.iter().find_map(|&(field, length)| rest.split_off(..length.into()).filter(|_| field == requested))
    }
}

/// Returns a [`FieldSource`] function that appends `value` unchanged.
#[inline(always)]
pub(crate) fn copy_bytes(value: &[u8]) -> impl Fn(&mut Vec<u8>) {
    move |text| text.extend_from_slice(value)
}

/// Appends an item to the newline-separated list that begins at offset `start` of `text`.
pub(crate) fn append_list_item(text: &mut Vec<u8>, start: usize, append_value: impl FnOnce(&mut Vec<u8>)) {
    if text.len() > start {
        text.push(b'\n');
    }
    let item_start = text.len();
    append_value(text);
    text[item_start..].iter_mut().filter(|byte| **byte == b'\n').for_each(|byte| *byte = b' ');
}

/// A free list of small buffers. It is last in, first out, so that a reused buffer is still cached.
#[derive(Debug, Default)]
pub(crate) struct BufferPool(Vec<Vec<u8>>);

impl BufferPool {
    const INITIAL_CAPACITY: usize = 320;
    const MAX_BUFFERS: usize = 1024;

    #[inline]
    pub fn acquire(&mut self) -> Vec<u8> {
        self.0.pop().unwrap_or_else(|| Vec::with_capacity(Self::INITIAL_CAPACITY))
    }

    #[inline]
    pub fn release(&mut self, mut buffer: Vec<u8>) {
        if (1..=8 * Self::INITIAL_CAPACITY).contains(&buffer.capacity()) && self.0.len() < Self::MAX_BUFFERS {
            buffer.clear();
            self.0.push(buffer);
        }
    }
}
