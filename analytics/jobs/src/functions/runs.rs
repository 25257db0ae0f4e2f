//! The arguments of `summarize` in forms that give the sums, samples and names of any run of rows in constant time.

use std::ops::Range;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StructArray, UInt32Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::kernels::cmp::distinct;
use datafusion::arrow::compute::{cast, take};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::Result;

use super::histogram::find_bucket;

/// The index of a null name.
pub const NO_NAME: u32 = u32::MAX;

/// Consecutive rows of one group that have equal values. Records are stored by subscriber, so runs are long.
pub struct Runs {
    /// The first row of each run, and then the number of rows.
    pub bounds: Vec<u32>,
    texts: ArrayRef,
}

impl Runs {
    /// A row that is set in `breaks` starts a run, whatever its value.
    pub fn find(column: &ArrayRef, breaks: &BooleanBuffer) -> Result<Self> {
        let pair_count = column.len() - 1;
        let differs = match column.as_string_view_opt() {
            Some(texts) => {
                // Equal views are equal texts. Parquet's dictionaries make the converse usual.
                let views = texts.views();
                let differs = BooleanBuffer::collect_bool(pair_count, |row| views[row] != views[row + 1]);
                let validity = texts.nulls().map(|nulls| [0, 1].map(|offset| nulls.inner().slice(offset, pair_count)));
                validity.map_or(differs.clone(), |[left, right]| &differs | &(&left ^ &right))
            }
            None => match distinct(&column.slice(0, pair_count), &column.slice(1, pair_count)) {
                Ok(differs) => differs.values().clone(),
                // The kernel does not compare nested types.
                Err(_) => BooleanBuffer::new_set(pair_count),
            },
        };
        let mut bounds = vec![0];
        bounds.extend((&differs | &breaks.slice(1, pair_count)).set_indices_u32().map(|row| row + 1));
        let texts = cast(&take(column, &UInt32Array::from(bounds.clone()), None)?, &DataType::Utf8View)?;
        bounds.push(column.len() as u32);
        Ok(Self { bounds, texts })
    }

    pub fn iter(&self) -> impl Iterator<Item = (Range<usize>, Option<&str>)> {
        let ranges = self.bounds.array_windows().map(|&[start, end]| start as usize..end as usize);
        ranges.zip(self.texts.as_string_view())
    }
}

/// The histogram buckets of the samples that are not null, so that those of any range of rows are a slice.
pub struct SampleBuckets {
    values: Vec<u16>,
    /// For each row and for the end, the number of values before it.
    offsets: Vec<u32>,
}

impl SampleBuckets {
    pub fn new(column: &ArrayRef) -> Result<Self> {
        let samples = cast(column, &DataType::Int64)?;
        let (mut values, mut offsets, mut count) = (vec![0; column.len()], vec![0; column.len() + 1], 0);
        let (samples, nulls) = (samples.as_primitive::<Int64Type>().values(), samples.nulls());
        for (row, &sample) in samples.iter().enumerate() {
            values[count] = find_bucket(sample);
            count += usize::from(nulls.is_none_or(|nulls| nulls.is_valid(row)));
            offsets[row + 1] = count as u32;
        }
        Ok(Self { values, offsets })
    }

    pub fn get_slice(&self, rows: &Range<usize>) -> &[u16] {
        &self.values[self.offsets[rows.start] as usize..self.offsets[rows.end] as usize]
    }
}

/// The index of the name of each run of a column.
pub struct NameRuns {
    names: Vec<u32>,
    /// For each row, its index in `names`.
    run_indices: Vec<u32>,
}

impl NameRuns {
    pub fn new(runs: &Runs, mut intern: impl FnMut(usize, &str) -> u32) -> Self {
        let (mut names, mut run_indices) = (Vec::new(), vec![0; runs.bounds[runs.bounds.len() - 1] as usize]);
        for (rows, name) in runs.iter() {
            run_indices[rows.start] = u32::from(rows.start > 0);
            names.push(name.map_or(NO_NAME, |name| intern(rows.start, name)));
        }
        (1..run_indices.len()).for_each(|row| run_indices[row] += run_indices[row - 1]);
        Self { names, run_indices }
    }

    pub fn get_slice(&self, rows: &Range<usize>) -> &[u32] {
        &self.names[self.run_indices[rows.start] as usize..=self.run_indices[rows.end - 1] as usize]
    }
}

/// The wrapping sums of the fields of `counts` before each row and before the end, in row-major order. Also returns
/// whether the sum of some rows could overflow.
pub fn compute_prefix_sums(counts: &StructArray) -> Result<(Vec<i64>, bool)> {
    let (width, mut magnitude_bits) = (counts.num_columns(), 0);
    let mut sums = vec![0; (counts.len() + 1) * width];
    for (index, column) in counts.columns().iter().enumerate() {
        let column = cast(column, &DataType::Int64)?;
        let (values, nulls, mut sum) = (column.as_primitive::<Int64Type>().values(), column.nulls(), 0_i64);
        for (row, (&value, sums)) in values.iter().zip(sums[width..].chunks_exact_mut(width)).enumerate() {
            let value = value * i64::from(nulls.is_none_or(|nulls| nulls.is_valid(row)));
            magnitude_bits |= value.unsigned_abs();
            sum = sum.wrapping_add(value);
            sums[index] = sum;
        }
    }
    Ok((sums, magnitude_bits.saturating_mul(counts.len() as u64) > i64::MAX as u64))
}

/// `extend_from_slice` without a call to `memcpy`, for the usual few elements.
#[inline]
pub fn append_elements<T: Copy>(output: &mut Vec<T>, elements: &[T]) {
    match elements {
        [] => {}
        [first, .., last] if elements.len() <= 3 => {
            let length = output.len() + elements.len();
            output.extend([*first, elements[1], *last]);
            output.truncate(length);
        }
        [only] => output.push(*only),
        _ => output.extend_from_slice(elements),
    }
}
