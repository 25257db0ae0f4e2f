//! Histograms of non-negative integers, which merge without loss.
//!
//! Each power of two has 16 buckets, so a bucket's midpoint is within 1/32 of its values, and exact below 32. The
//! stored form has two integers for each non-empty bucket: its distance from the previous one, and its count.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array, Int64Builder, LargeBinaryBuilder};
use datafusion::arrow::datatypes::{DataType, Float64Type, Int64Type};
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::{AggregateUDF, EmitTo, ScalarUDF};

use super::adapter::{GroupStates, create_aggregate_function, create_scalar_function};
use super::counters::GroupCounters;
use super::varint::{read_varint, write_varint};

const MANTISSA_BITS: u32 = 4;
/// A dense histogram takes about 1 KiB, and merges several times faster than counters that must be sorted.
const MAX_DENSE_GROUPS: usize = 4096;
pub const BUCKET_COUNT: usize = find_bucket(i64::MAX) as usize + 1;

/// A negative value counts as 0.
pub const fn find_bucket(value: i64) -> u16 {
    let value = if value < 0 { 0 } else { value };
    let shift = (value | 1).ilog2().saturating_sub(MANTISSA_BITS);
    (shift << MANTISSA_BITS) as u16 + (value >> shift) as u16
}

fn get_midpoint(bucket: u32) -> i64 {
    let shift = (bucket >> MANTISSA_BITS).saturating_sub(1);
    (i64::from(bucket - (shift << MANTISSA_BITS)) << shift) + (1 << shift >> 1)
}

#[derive(Default)]
pub struct HistogramBuilder {
    histograms: LargeBinaryBuilder,
    encoded: Vec<u8>,
}

impl HistogramBuilder {
    /// Takes buckets and their counts in ascending order. A histogram without any is null.
    pub fn append(&mut self, buckets: impl Iterator<Item = (u32, i64)>) {
        self.encoded.clear();
        buckets.fold(0, |previous_bucket, (bucket, count)| {
            write_varint(&mut self.encoded, (bucket - previous_bucket).into());
            write_varint(&mut self.encoded, count as u64);
            bucket
        });
        self.histograms.append_option(Some(&self.encoded).filter(|encoded| !encoded.is_empty()));
    }

    pub fn finish(&mut self) -> ArrayRef {
        Arc::new(self.histograms.finish())
    }
}

fn visit_buckets(mut histogram: &[u8], mut visit: impl FnMut(u32, i64)) -> Result<()> {
    let mut bucket = 0_u64;
    while !histogram.is_empty() {
        bucket = bucket.saturating_add(read_varint(&mut histogram)?);
        let count = read_varint(&mut histogram)? as i64;
        if bucket >= BUCKET_COUNT as u64 || count < 0 {
            return exec_err!("the argument is not a histogram: it has the count {count} in the bucket {bucket}");
        }
        visit(bucket as u32, count);
    }
    Ok(())
}

fn count_samples(histogram: &[u8]) -> Result<i64> {
    let mut total = 0_i64;
    visit_buckets(histogram, |_, count| total = total.saturating_add(count)).map(|()| total)
}

/// By the nearest-rank method.
fn compute_percentile(histogram: &[u8], fraction: f64) -> Result<Option<i64>> {
    if !(0.0..=1.0).contains(&fraction) {
        return exec_err!("histogram_percentile takes a fraction from 0 to 1, not {fraction}");
    }
    let sample_count = count_samples(histogram)?;
    let rank = ((sample_count as f64 * fraction).ceil() as i64).min(sample_count).max(1);
    let (mut total, mut percentile) = (0_i64, None);
    visit_buckets(histogram, |bucket, count| {
        total = total.saturating_add(count);
        percentile = percentile.or((total >= rank).then_some(bucket));
    })?;
    Ok(percentile.map(get_midpoint))
}

/// `histogram_count(histogram)`
pub fn create_count_function() -> ScalarUDF {
    create_scalar_function("histogram_count", &[DataType::LargeBinary], DataType::Int64, |arguments, row_count| {
        let histograms = arguments[0].to_array(row_count)?;
        let counts = histograms.as_binary::<i64>().iter().map(|histogram| count_samples(histogram.unwrap_or_default()));
        Ok(Arc::new(Int64Array::from(counts.collect::<Result<Vec<_>>>()?)))
    })
}

/// `histogram_percentile(histogram, fraction)`
pub fn create_percentile_function() -> ScalarUDF {
    let parameter_types = [DataType::LargeBinary, DataType::Float64];
    create_scalar_function("histogram_percentile", &parameter_types, DataType::Int64, |arguments, row_count| {
        let (histograms, fractions) = (arguments[0].to_array(row_count)?, arguments[1].to_array(row_count)?);
        let mut percentiles = Int64Builder::with_capacity(row_count);
        for row in histograms.as_binary::<i64>().iter().zip(fractions.as_primitive::<Float64Type>()) {
            match row {
                (Some(histogram), Some(fraction)) => {
                    percentiles.append_option(compute_percentile(histogram, fraction)?)
                }
                _ => percentiles.append_null(),
            }
        }
        Ok(Arc::new(percentiles.finish()))
    })
}

/// `histogram(BIGINT)` and `histogram_merge(histogram)`
pub fn list_aggregate_functions() -> [AggregateUDF; 2] {
    [("histogram", DataType::Int64), ("histogram_merge", DataType::LargeBinary)].map(|(name, parameter_type)| {
        let get_state_types = |_: &_| Ok(vec![DataType::LargeBinary]);
        create_aggregate_function(name, &[parameter_type], get_state_types, |_| Box::<Histograms>::default())
    })
}

/// The counts of consecutive buckets.
#[derive(Default)]
struct DenseHistogram {
    first_bucket: u32,
    counts: Vec<i64>,
}

impl DenseHistogram {
    #[inline]
    fn add(&mut self, bucket: u32, count: i64) {
        if bucket.wrapping_sub(self.first_bucket) as usize >= self.counts.len() {
            self.extend_to(bucket);
        }
        let total = &mut self.counts[(bucket - self.first_bucket) as usize];
        *total = total.saturating_add(count);
    }

    /// Grows by whole powers of two of the values.
    #[cold]
    fn extend_to(&mut self, bucket: u32) {
        let start = bucket >> MANTISSA_BITS << MANTISSA_BITS;
        if self.counts.is_empty() {
            self.first_bucket = start;
        }
        self.counts.splice(..0, (start..self.first_bucket).map(|_| 0));
        self.first_bucket = self.first_bucket.min(start);
        let length = (start + (1 << MANTISSA_BITS) - self.first_bucket) as usize;
        self.counts.resize(self.counts.len().max(length), 0);
    }
}

#[derive(Default)]
struct Histograms {
    counters: GroupCounters,
    /// What has been merged into the first [`MAX_DENSE_GROUPS`] groups since the last emission.
    dense: Vec<DenseHistogram>,
}

impl GroupStates for Histograms {
    fn resize(&mut self, group_count: usize) {
        self.counters.group_count = group_count;
    }

    fn update(&mut self, arguments: &[ArrayRef], groups: &[usize]) -> Result<()> {
        if let Some(samples) = arguments[0].as_primitive_opt::<Int64Type>() {
            let samples = samples.iter().zip(groups).filter_map(|(sample, &group)| Some((sample?, group)));
            samples.for_each(|(sample, group)| self.counters.add(group, find_bucket(sample).into(), 1));
            return Ok(());
        }
        self.dense.resize_with(self.counters.group_count.min(MAX_DENSE_GROUPS), DenseHistogram::default);
        arguments[0].as_binary::<i64>().iter().zip(groups).try_for_each(|(histogram, &group)| {
            let histogram = histogram.unwrap_or_default();
            match self.dense.get_mut(group) {
                Some(dense) => visit_buckets(histogram, |bucket, count| dense.add(bucket, count)),
                None => visit_buckets(histogram, |bucket, count| self.counters.add(group, bucket, count)),
            }
        })
    }

    fn emit(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        for (group, DenseHistogram { first_bucket, counts }) in self.dense.drain(..).enumerate() {
            let buckets = (first_bucket..).zip(counts).filter(|&(_, count)| count > 0);
            buckets.for_each(|(bucket, count)| self.counters.add(group, bucket, count));
        }
        let mut builder = HistogramBuilder::default();
        self.counters.emit(emit_to, |counters| builder.append(counters.iter().map(|it| (it.key, it.count))));
        Ok(vec![builder.finish()])
    }

    fn get_memory_size(&self) -> usize {
        let dense_bytes =
            self.dense.iter().map(|dense| size_of_val(dense) + dense.counts.capacity() * size_of::<i64>());
        self.counters.get_memory_size() + dense_bytes.sum::<usize>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merged_histograms_equal_the_histogram_of_all_samples() {
        let (mut random, group_count) = (fastrand::Rng::with_seed(1), MAX_DENSE_GROUPS + 2);
        let create_states = || {
            let mut states = Histograms::default();
            states.resize(group_count);
            states
        };
        let (mut whole, mut merged) = (create_states(), create_states());
        for _ in 0..4 {
            let groups: Vec<_> = (0..300).filter_map(|_| random.choice([0, 1, MAX_DENSE_GROUPS + 1])).collect();
            let samples = groups.iter().map(|_| random.i64(0..) >> random.u32(..63));
            let (samples, mut part) = ([Arc::new(Int64Array::from_iter_values(samples)) as ArrayRef], create_states());
            part.update(&samples, &groups).and_then(|()| whole.update(&samples, &groups)).unwrap();
            merged.update(&part.emit(EmitTo::All).unwrap(), &Vec::from_iter(0..group_count)).unwrap();
        }
        assert_eq!(merged.emit(EmitTo::All).unwrap(), whole.emit(EmitTo::All).unwrap());
    }

    #[test]
    fn a_midpoint_is_within_a_32nd_of_each_value_of_its_bucket() {
        let mut random = fastrand::Rng::with_seed(1);
        let samples = std::iter::repeat_with(|| random.i64(0..) >> random.u32(..63)).take(10_000);
        for value in (0..100).chain([i64::MAX]).chain(samples) {
            let midpoint = get_midpoint(find_bucket(value).into());
            assert!((midpoint - value).abs() <= value / 32, "{value} became {midpoint}");
            assert_eq!(find_bucket(midpoint), find_bucket(value));
        }
    }
}
