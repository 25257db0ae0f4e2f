//! Exact sets of integer ids.
//!
//! A stored set starts with its cardinality. A small set continues with the differences between its sorted ids, and a
//! large one with a Roaring bitmap, which would spend a container on nearly every id of a small set.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array, LargeBinaryBuilder};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::logical_expr::{AggregateUDF, EmitTo, ScalarUDF};
use roaring::RoaringBitmap;

use super::adapter::{GroupStates, create_aggregate_function, create_scalar_function};
use super::varint::{read_varint, write_varint};

const MAX_SMALL_SET_LENGTH: u64 = 512;
/// A union sorts its pending ids into its bitmap when it has this many.
const MAX_PENDING_IDS: usize = 2048;
/// The memory of a Roaring container beyond its serialised size, times the containers of a million ids.
const BITMAP_OVERHEAD_BYTES: usize = 48 * 16;

/// `bitmap_count(bitmap)`
pub fn create_count_function() -> ScalarUDF {
    create_scalar_function("bitmap_count", &[DataType::LargeBinary], DataType::Int64, |arguments, row_count| {
        let bitmaps = arguments[0].to_array(row_count)?;
        let read_count = |bitmap: Option<&[u8]>| Ok(bitmap.map_or(Ok(0), |mut bytes| read_varint(&mut bytes))? as i64);
        let counts = bitmaps.as_binary::<i64>().iter().map(read_count).collect::<Result<Vec<_>>>()?;
        Ok(Arc::new(Int64Array::from(counts)))
    })
}

/// `bitmap_union(bitmap)`
pub fn create_union_function() -> AggregateUDF {
    let get_state_types = |_: &_| Ok(vec![DataType::LargeBinary]);
    create_aggregate_function("bitmap_union", &[DataType::LargeBinary], get_state_types, |_| Box::<Unions>::default())
}

/// A set under construction: the union of both fields.
#[derive(Default)]
pub struct IdSet {
    /// Unsorted, with duplicates.
    pub pending_ids: Vec<u32>,
    bitmap: RoaringBitmap,
}

impl IdSet {
    fn add_encoded(&mut self, mut bytes: &[u8]) -> Result<()> {
        let length = read_varint(&mut bytes)?;
        if length > MAX_SMALL_SET_LENGTH {
            self.bitmap |= RoaringBitmap::deserialize_from(bytes)?;
            return Ok(());
        }
        let mut id = 0_u32;
        self.pending_ids.reserve(length as usize);
        for _ in 0..length {
            id = id.wrapping_add(read_varint(&mut bytes)? as u32);
            self.pending_ids.push(id);
        }
        if self.pending_ids.len() >= MAX_PENDING_IDS {
            self.flush_pending_ids();
        }
        Ok(())
    }

    /// Sorts the pending ids, and moves them to the bitmap unless the set is small.
    fn flush_pending_ids(&mut self) {
        // They are mostly sorted runs, which the stable sort merges.
        self.pending_ids.sort();
        self.pending_ids.dedup();
        if !self.bitmap.is_empty() || self.pending_ids.len() as u64 > MAX_SMALL_SET_LENGTH {
            self.bitmap |= RoaringBitmap::from_sorted_iter(self.pending_ids.drain(..)).expect("the ids are sorted");
        }
    }

    /// Replaces `output` with the stored form, and empties the set.
    pub fn drain_encoded(&mut self, output: &mut Vec<u8>) -> Result<()> {
        self.flush_pending_ids();
        output.clear();
        if self.bitmap.is_empty() {
            write_varint(output, self.pending_ids.len() as u64);
            self.pending_ids.drain(..).fold(0, |previous_id, id| {
                write_varint(output, (id - previous_id).into());
                id
            });
            return Ok(());
        }
        write_varint(output, self.bitmap.len());
        Ok(std::mem::take(&mut self.bitmap).serialize_into(output)?)
    }

    fn get_heap_size(&self) -> usize {
        let bitmap_bytes =
            if self.bitmap.is_empty() { 0 } else { self.bitmap.serialized_size() + BITMAP_OVERHEAD_BYTES };
        self.pending_ids.capacity() * size_of::<u32>() + bitmap_bytes
    }
}

#[derive(Default)]
struct Unions {
    sets: Vec<IdSet>,
    heap_bytes: usize,
}

impl GroupStates for Unions {
    fn resize(&mut self, group_count: usize) {
        self.sets.resize_with(group_count, IdSet::default);
    }

    fn update(&mut self, arguments: &[ArrayRef], groups: &[usize]) -> Result<()> {
        for (bytes, &group) in arguments[0].as_binary::<i64>().iter().zip(groups) {
            let (Some(bytes), set) = (bytes, &mut self.sets[group]) else { continue };
            self.heap_bytes -= set.get_heap_size();
            set.add_encoded(bytes)?;
            self.heap_bytes += set.get_heap_size();
        }
        Ok(())
    }

    fn emit(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        let (mut bitmaps, mut encoded) = (LargeBinaryBuilder::new(), Vec::new());
        for mut set in emit_to.take_needed(&mut self.sets) {
            self.heap_bytes -= set.get_heap_size();
            set.drain_encoded(&mut encoded)?;
            bitmaps.append_value(&encoded);
        }
        Ok(vec![Arc::new(bitmaps.finish())])
    }

    fn get_memory_size(&self) -> usize {
        self.sets.capacity() * size_of::<IdSet>() + self.heap_bytes
    }
}
