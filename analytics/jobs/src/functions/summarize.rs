//! `summarize(subscriber, domain, dimensions, counts, samples)`: all dimensions of a window in one pass.
//!
//! The last three arguments are structs. The result is a list of *parts*, each of which summarises some of the group's
//! rows. A part has the names of its subscribers and domains, and a row for each value of each dimension, with:
//!
//! - `dimension` and `value`, which is empty for null;
//! - the saturating sum of each field of `counts`;
//! - a histogram of each field of `samples`;
//! - its distinct subscribers and domains, as indices of the part's names.
//!
//! Parts are never combined here. [`crate::ids`] turns their indices into bitmaps, which later queries merge.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, LargeStringBuilder, ListArray, StructArray, UInt32Array,
};
use datafusion::arrow::buffer::{BooleanBuffer, OffsetBuffer};
use datafusion::arrow::compute::interleave;
use datafusion::arrow::datatypes::{DataType, Field, Fields};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{AggregateUDF, EmitTo};
use tapline_analytics_store::interner::Interner;

use super::adapter::{ANY_TYPE, GroupStates, create_aggregate_function};
use super::histogram::{BUCKET_COUNT, HistogramBuilder};
use super::runs::{NameRuns, Runs, SampleBuckets, append_elements, compute_prefix_sums};

/// The columns of a part's rows that hold the distinct values of the first two arguments. They are the last ones.
pub const SET_COLUMNS: [&str; 2] = ["subscriber_set", "domain_set"];
/// The first fields of a part, with the names to which each of [`SET_COLUMNS`] refers. Its rows follow.
const NAME_FIELDS: [&str; 2] = ["subscribers", "domains"];

pub fn create_function() -> AggregateUDF {
    let parameter_types = [DataType::Utf8View, DataType::Utf8View, ANY_TYPE, ANY_TYPE, ANY_TYPE];
    create_aggregate_function("summarize", &parameter_types, get_state_types, |return_type| {
        let row_fields = get_row_fields(return_type).expect("`get_state_types` made the type").clone();
        Box::new(Summaries { row_fields, dimensions: Fields::empty(), groups: Vec::new() })
    })
}

/// Not a large list, which Arrow Flight would change to this type on its way from an executor.
fn create_list_type(item_type: DataType) -> DataType {
    DataType::new_list(item_type, true)
}

fn create_part_fields(row_fields: Fields) -> Fields {
    let names = NAME_FIELDS.map(|name| Field::new(name, create_list_type(DataType::LargeUtf8), true));
    names.into_iter().chain([Field::new("rows", create_list_type(DataType::Struct(row_fields)), true)]).collect()
}

fn get_state_types(argument_types: &[DataType]) -> Result<Vec<DataType>> {
    let [_, _, DataType::Struct(_), DataType::Struct(counts), DataType::Struct(samples)] = argument_types else {
        return plan_err!("the last three arguments of summarize must be structs");
    };
    let columns = (["dimension", "value"].into_iter().map(|name| (name, DataType::LargeUtf8)))
        .chain(counts.iter().map(|field| (field.name().as_str(), DataType::Int64)))
        .chain(samples.iter().map(|field| (field.name().as_str(), DataType::LargeBinary)))
        .chain(SET_COLUMNS.map(|name| (name, create_list_type(DataType::UInt32))));
    let row_fields = columns.map(|(name, data_type)| Field::new(name, data_type, true)).collect();
    Ok(vec![create_list_type(DataType::Struct(create_part_fields(row_fields)))])
}

/// The columns of the parts' rows, if `data_type` is that of a result of `summarize`.
pub fn get_row_fields(data_type: &DataType) -> Option<&Fields> {
    fn get_item_fields(data_type: &DataType) -> Option<&Fields> {
        let DataType::List(item) = data_type else { return None };
        if let DataType::Struct(fields) = item.data_type() { Some(fields) } else { None }
    }
    let part_fields = get_item_fields(data_type)?;
    get_item_fields(part_fields.last()?.data_type()).filter(|_| part_fields[0].name() == NAME_FIELDS[0])
}

/// One dimension of a part. Each vector has a fixed number of elements for each of `values`.
#[derive(Default)]
struct DimensionRows {
    values: Interner,
    sums: Vec<i64>,
    /// The bucket of each sample.
    samples: Vec<Vec<u16>>,
    /// Indices of names, with duplicates, and `NO_NAME`.
    sets: Vec<[Vec<u32>; 2]>,
}

#[derive(Default)]
struct Group {
    names: [Interner; 2],
    /// Empty until the group has a row.
    dimensions: Vec<DimensionRows>,
    /// Finished parts from `merge`: an array of parts, and an index in it.
    merged_parts: Vec<(ArrayRef, usize)>,
}

struct Summaries {
    row_fields: Fields,
    /// Known from the first `update`.
    dimensions: Fields,
    groups: Vec<Group>,
}

fn build_list(lengths: impl IntoIterator<Item = usize>, items: ArrayRef) -> Result<ArrayRef> {
    let field = Arc::new(Field::new_list_field(items.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(field, OffsetBuffer::from_lengths(lengths), items, None)?))
}

impl GroupStates for Summaries {
    fn resize(&mut self, group_count: usize) {
        self.groups.resize_with(group_count, Group::default);
    }

    fn update(&mut self, arguments: &[ArrayRef], groups: &[usize]) -> Result<()> {
        if groups.is_empty() {
            return Ok(());
        }
        let [dimensions, counts, samples] = [2, 3, 4].map(|index| arguments[index].as_struct());
        let (count_width, sample_width) = (counts.num_columns(), samples.num_columns());
        let (prefix_sums, can_overflow) = compute_prefix_sums(counts)?;
        let buckets = samples.columns().iter().map(SampleBuckets::new).collect::<Result<Vec<_>>>()?;
        // The difference of two prefix sums is always exact for a single row.
        let breaks =
            BooleanBuffer::collect_bool(groups.len(), |row| row == 0 || can_overflow || groups[row] != groups[row - 1]);
        let mut names = Vec::new();
        for (set, column) in arguments[..SET_COLUMNS.len()].iter().enumerate() {
            let intern = |row: usize, name: &str| self.groups[groups[row]].names[set].intern(name);
            names.push(NameRuns::new(&Runs::find(column, &breaks)?, intern));
        }
        self.dimensions = dimensions.fields().clone();
        let mut value_indices = Vec::new();
        for (dimension, column) in dimensions.columns().iter().enumerate() {
            let runs = Runs::find(column, &breaks)?;
            value_indices.clear();
            for (rows, value) in runs.iter() {
                let group = &mut self.groups[groups[rows.start]];
                if group.dimensions.is_empty() {
                    group.dimensions.resize_with(dimensions.num_columns(), DimensionRows::default);
                }
                let output = &mut group.dimensions[dimension];
                let index = output.values.intern(value.unwrap_or_default()) as usize;
                if index == output.sets.len() {
                    output.sums.resize(output.sums.len() + count_width, 0);
                    output.samples.resize_with(output.samples.len() + sample_width, Vec::new);
                    output.sets.push(Default::default());
                }
                value_indices.push(index);
            }
            for (&[start, end], &index) in runs.bounds.array_windows().zip(&value_indices) {
                let rows = start as usize..end as usize;
                let output = &mut self.groups[groups[rows.start]].dimensions[dimension];
                let [before, after] =
                    [rows.start, rows.end].map(|row| &prefix_sums[row * count_width..][..count_width]);
                for ((sum, before), after) in output.sums[index * count_width..].iter_mut().zip(before).zip(after) {
                    *sum = sum.saturating_add(after.wrapping_sub(*before));
                }
                for (samples, buckets) in output.samples[index * sample_width..].iter_mut().zip(&buckets) {
                    append_elements(samples, buckets.get_slice(&rows));
                }
                for (set, names) in output.sets[index].iter_mut().zip(&names) {
                    append_elements(set, names.get_slice(&rows));
                }
            }
        }
        Ok(())
    }

    fn merge(&mut self, states: &[ArrayRef], groups: &[usize]) -> Result<()> {
        let lists = states[0].as_list::<i32>();
        for (offsets, &group) in lists.value_offsets().windows(2).zip(groups) {
            let parts = (offsets[0]..offsets[1]).map(|index| (lists.values().clone(), index as usize));
            self.groups[group].merged_parts.extend(parts);
        }
        Ok(())
    }

    fn emit(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        let groups = emit_to.take_needed(&mut self.groups);
        let new_parts = self.build_parts(groups.iter().filter(|group| !group.dimensions.is_empty()).collect())?;
        let (mut sources, mut indices, mut lengths, mut new_count) = (vec![&*new_parts], Vec::new(), Vec::new(), 0);
        for group in &groups {
            let has_new_part = !group.dimensions.is_empty();
            indices.extend(has_new_part.then_some((0, new_count)));
            new_count += usize::from(has_new_part);
            for (parts, index) in &group.merged_parts {
                let source = sources.iter().position(|&source| std::ptr::addr_eq(source, &**parts));
                indices.push((source.unwrap_or(sources.len()), *index));
                sources.extend(source.is_none().then_some(&**parts));
            }
            lengths.push(usize::from(has_new_part) + group.merged_parts.len());
        }
        let parts = if sources.len() == 1 { new_parts.clone() } else { interleave(&sources, &indices)? };
        Ok(vec![build_list(lengths, parts)?])
    }

    /// Spilling would only move the parts to disk and back, so the caller limits the rows of a query instead.
    fn get_memory_size(&self) -> usize {
        self.groups.capacity() * size_of::<Group>()
    }
}

impl Summaries {
    fn build_parts(&self, groups: Vec<&Group>) -> Result<ArrayRef> {
        let count_fields = |data_type| self.row_fields.iter().filter(|field| *field.data_type() == data_type).count();
        let (count_width, sample_width) = (count_fields(DataType::Int64), count_fields(DataType::LargeBinary));
        let list_dimensions = || groups.iter().flat_map(|group| &group.dimensions);

        let (mut dimensions, mut values) = (LargeStringBuilder::new(), LargeStringBuilder::new());
        for (rows, dimension) in groups.iter().flat_map(|group| group.dimensions.iter().zip(&self.dimensions)) {
            dimensions.append_value_n(dimension.name(), rows.values.len());
            values.extend(rows.values.iter().map(Some));
        }
        let mut columns: Vec<ArrayRef> = vec![Arc::new(dimensions.finish()), Arc::new(values.finish())];
        for index in 0..count_width {
            let sums = list_dimensions().flat_map(|rows| rows.sums.iter().skip(index).step_by(count_width));
            columns.push(Arc::new(Int64Array::from(sums.copied().collect::<Vec<_>>())));
        }
        for index in 0..sample_width {
            columns.push(build_histograms(
                list_dimensions().flat_map(|rows| rows.samples.iter().skip(index).step_by(sample_width)),
            ));
        }
        let mut part_columns = Vec::new();
        for set in 0..SET_COLUMNS.len() {
            columns.push(build_distinct_lists(&groups, set)?);
            let mut names = LargeStringBuilder::new();
            names.extend(groups.iter().flat_map(|group| group.names[set].iter().map(Some)));
            part_columns.push(build_list(groups.iter().map(|group| group.names[set].len()), Arc::new(names.finish()))?);
        }
        let rows = StructArray::try_new(self.row_fields.clone(), columns, None)?;
        let row_counts = groups.iter().map(|group| group.dimensions.iter().map(|rows| rows.values.len()).sum());
        part_columns.push(build_list(row_counts, Arc::new(rows))?);
        Ok(Arc::new(StructArray::try_new(create_part_fields(self.row_fields.clone()), part_columns, None)?))
    }
}

fn build_histograms<'a>(rows: impl Iterator<Item = &'a Vec<u16>>) -> ArrayRef {
    let (mut histograms, mut counts, mut used_buckets) = (HistogramBuilder::default(), [0; BUCKET_COUNT], Vec::new());
    for buckets in rows {
        for &bucket in buckets {
            used_buckets.extend((counts[usize::from(bucket)] == 0).then_some(usize::from(bucket)));
            counts[usize::from(bucket)] += 1;
        }
        used_buckets.sort_unstable();
        histograms.append(used_buckets.drain(..).map(|bucket| (bucket as u32, std::mem::take(&mut counts[bucket]))));
    }
    histograms.finish()
}

fn build_distinct_lists(groups: &[&Group], set: usize) -> Result<ArrayRef> {
    let (mut lengths, mut indices) = (Vec::new(), Vec::<u32>::new());
    for group in groups {
        // For each name and then for `NO_NAME`, the last row that has it.
        let name_count = group.names[set].len();
        let mut last_rows = vec![u32::MAX; name_count + 1];
        for (row, sets) in (0..).zip(group.dimensions.iter().flat_map(|rows| &rows.sets)) {
            let (start, mut end) = (indices.len(), indices.len());
            indices.resize(start + sets[set].len(), 0);
            last_rows[name_count] = row;
            // Without a branch on whether a name is new, which is unpredictable.
            for &name in &sets[set] {
                indices[end] = name;
                end += usize::from(std::mem::replace(&mut last_rows[name_count.min(name as usize)], row) != row);
            }
            indices.truncate(end);
            lengths.push(indices.len() - start);
        }
    }
    build_list(lengths, Arc::new(UInt32Array::from(indices)))
}
