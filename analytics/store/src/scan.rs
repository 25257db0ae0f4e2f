//! A fixed set of a table's files, for SQL.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, TimestampMicrosecondArray};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::stats::Precision;
use datafusion::common::{Column, DFSchema, Result, ScalarValue, Statistics, project_schema};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, TableProviderFilterPushDown, TableType};
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::prelude::{DataFrame, SessionContext, ident, lit};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use serde::{Deserialize, Serialize};

use super::checksum::ExpectedFile;
use super::manifest::{MANIFEST_DIRECTORY, decode_manifest};
use super::{DataFile, Layout, timestamp_type};
use crate::time::{Micros, TimeRange};

const CONCURRENT_MANIFEST_READS: usize = 8;

/// Self-contained, so that it can be serialised for a cluster's scheduler.
#[derive(Debug, Serialize, Deserialize)]
pub struct Scan {
    origin: String,
    layout: Layout,
    /// Their paths are relative to `origin`. A manifest is read only if the filters of a query allow rows in its time range.
    files: Vec<DataFile>,
    /// Whether text is read as string views, which are faster in one process and larger on the network.
    views: bool,
}

pub fn timestamp(time: Micros) -> ScalarValue {
    ScalarValue::TimestampMicrosecond(Some(time), Some("UTC".into()))
}

impl Scan {
    pub fn new(origin: ObjectStoreUrl, layout: Layout, files: Vec<DataFile>) -> Self {
        Self { origin: origin.as_str().into(), layout, files, views: false }
    }

    /// Adds the files of `other`, which are read with the columns of this scan.
    pub fn chain(mut self, other: Self) -> Self {
        self.files.extend(other.files);
        self
    }

    /// Whether `session` is configured to read text as string views.
    pub fn uses_string_views(session: &SessionContext) -> bool {
        session.state_ref().read().config_options().execution.parquet.schema_force_view_types
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub fn provider(self, views: bool) -> Arc<dyn TableProvider> {
        Arc::new(Self { views, ..self })
    }

    /// True for the rows of `time_range`.
    pub fn build_time_filter(&self, time_range: TimeRange) -> Expr {
        let time = || ident(&self.layout.time);
        time().gt_eq(lit(timestamp(time_range.start))).and(time().lt(lit(timestamp(time_range.end))))
    }

    /// The rows of `time_range`.
    pub fn read_range(self, session: &SessionContext, time_range: TimeRange) -> anyhow::Result<DataFrame> {
        let filter = self
            .files
            .iter()
            .any(|file| !time_range.covers(file.time_range))
            .then(|| self.build_time_filter(time_range));
        Ok(filter
            .into_iter()
            .try_fold(session.read_table(self.provider(Self::uses_string_views(session)))?, DataFrame::filter)?)
    }

    /// The path under which the query engine's object store serves and verifies `file`.
    fn encode_path(file: &DataFile) -> Result<Path> {
        let path = Path::parse(&file.path)?;
        Ok(Path::parse(ExpectedFile::new(path, file).encode_path())?)
    }

    /// Whether `filter` selects a few values of a column whose statistics or Bloom filters locate them.
    fn is_key_lookup(&self, filter: &Expr) -> bool {
        let keys = || self.layout.index.first().into_iter().chain(&self.layout.bloom_filters);
        let is_key = |operand: &Expr| operand.try_as_col().is_some_and(|column| keys().any(|key| *key == column.name));
        match filter {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
                Operator::Eq => is_key(left) || is_key(right),
                Operator::Or => self.is_key_lookup(left) && self.is_key_lookup(right),
                Operator::And => self.is_key_lookup(left) || self.is_key_lookup(right),
                _ => false,
            },
            Expr::InList(list) => !list.negated && is_key(&list.expr),
            _ => false,
        }
    }

    fn build_time_predicate(&self, state: &dyn Session, filters: &[Expr]) -> Result<Option<Arc<PruningPredicate>>> {
        let reads_time = |filter: &&Expr| filter.column_refs().iter().any(|column| column.name == self.layout.time);
        let Some(filter) = filters.iter().filter(reads_time).cloned().reduce(Expr::and) else { return Ok(None) };
        let schema = self.schema();
        let predicate = state.create_physical_expr(filter, &DFSchema::try_from(schema.clone())?)?;
        Ok(PruningPredicateBuilder::new().with_file_schema(schema).build(predicate))
    }

    /// The `files` in whose time ranges `predicate` can be true.
    fn prune_files<'a>(
        &self,
        files: &'a [DataFile],
        predicate: Option<&PruningPredicate>,
    ) -> Result<Vec<&'a DataFile>> {
        let Some(predicate) = predicate else { return Ok(files.iter().collect()) };
        let is_selected = predicate.prune(&TimeStatistics { column: &self.layout.time, files })?;
        Ok(files.iter().zip(is_selected).filter_map(|(file, is_selected)| is_selected.then_some(file)).collect())
    }

    async fn expand_entry(objects: &dyn ObjectStore, entry: &DataFile) -> Result<Vec<DataFile>> {
        if !entry.is_manifest() {
            return Ok(vec![entry.clone()]);
        }
        let path = Self::encode_path(entry)?;
        let content = objects.get(&path).await?.bytes().await?;
        let mut files = decode_manifest(&path, &content).map_err(object_store::Error::from)?;
        let table_directory = &entry.path[..entry.path.rfind(MANIFEST_DIRECTORY).unwrap_or(0)];
        files.iter_mut().for_each(|file| file.path.insert_str(0, table_directory));
        Ok(files)
    }

    /// The Parquet files that can have rows for `filters`, and the statistics of their rows. Without filters, only as
    /// many as `limit` needs.
    async fn select_files(
        &self,
        state: &dyn Session,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<(Vec<PartitionedFile>, Statistics)> {
        let objects = state.runtime_env().object_store(ObjectStoreUrl::parse(&self.origin)?)?;
        let predicate = self.build_time_predicate(state, filters)?;
        let entries = self.prune_files(&self.files, predicate.as_deref())?;
        let reads: Vec<_> = entries.into_iter().map(|entry| Self::expand_entry(&*objects, entry)).collect();
        let mut expanded = stream::iter(reads).buffered(CONCURRENT_MANIFEST_READS);
        let max_rows = limit.filter(|_| filters.is_empty()).unwrap_or(usize::MAX);
        let (mut selected, mut row_count, mut time_range) = (Vec::new(), 0, None);
        while row_count < max_rows
            && let Some(files) = expanded.try_next().await?
        {
            for file in self.prune_files(&files, predicate.as_deref().filter(|_| files.len() > 1))? {
                let mut partitioned_file = PartitionedFile::new("", file.bytes);
                partitioned_file.object_meta.location = Self::encode_path(file)?;
                // The trailer is verified as a whole, so it is read in one request.
                partitioned_file.metadata_size_hint =
                    file.checksum.map(|checksum| (file.bytes - checksum.trailer_offset) as usize);
                selected.push(partitioned_file);
                row_count += file.rows as usize;
                time_range = Some(file.time_range.hull(time_range.unwrap_or(file.time_range)));
            }
        }
        let schema = self.schema();
        let mut statistics = Statistics::new_unknown(&schema).with_num_rows(Precision::Exact(row_count));
        if let Some(TimeRange { start, end }) = time_range.filter(|_| filters.is_empty()) {
            let column = &mut statistics.column_statistics[schema.index_of(&self.layout.time)?];
            [column.min_value, column.max_value] = [start, end - 1].map(|time| Precision::Exact(timestamp(time)));
        }
        Ok((selected, statistics))
    }
}

struct TimeStatistics<'a> {
    column: &'a str,
    files: &'a [DataFile],
}

impl TimeStatistics<'_> {
    fn collect_bounds(&self, column: &Column, get_bound: fn(&DataFile) -> Micros) -> Option<ArrayRef> {
        let bounds = || TimestampMicrosecondArray::from_iter_values(self.files.iter().map(get_bound));
        (column.name == self.column).then(|| Arc::new(bounds().with_data_type(timestamp_type())) as _)
    }
}

impl PruningStatistics for TimeStatistics<'_> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        self.collect_bounds(column, |file| file.time_range.start)
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        self.collect_bounds(column, |file| file.time_range.end - 1)
    }

    fn num_containers(&self) -> usize {
        self.files.len()
    }

    fn null_counts(&self, _: &Column) -> Option<ArrayRef> {
        None
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        None
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}

#[async_trait]
impl TableProvider for Scan {
    fn schema(&self) -> SchemaRef {
        let read_as = |field: &Arc<Field>| match field.data_type() {
            DataType::Utf8 if self.views => Field::clone(field).with_data_type(DataType::Utf8View),
            _ => Field::clone(field),
        };
        Arc::new(Schema::new(self.layout.schema().fields().iter().map(read_as).collect::<Vec<_>>()))
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let schema = self.schema();
        let projected_schema = project_schema(&schema, projection)?;
        if projected_schema.fields().is_empty() && filters.is_empty() && self.files.iter().any(DataFile::is_manifest) {
            // `count(*)` needs no manifest.
            let row_count = self.files.iter().map(|file| file.rows as usize).sum::<usize>();
            let options = RecordBatchOptions::new().with_row_count(Some(row_count.min(limit.unwrap_or(usize::MAX))));
            let batch = RecordBatch::try_new_with_options(projected_schema.clone(), Vec::new(), &options)?;
            return Ok(MemorySourceConfig::try_new_exec(&[vec![batch]], projected_schema, None)?);
        }
        let (files, statistics) = self.select_files(state, filters, limit).await?;
        if files.is_empty() {
            return Ok(Arc::new(EmptyExec::new(projected_schema)));
        }
        let mut options = state.table_options().parquet.clone();
        // Reading the filter's columns first pays off only if few rows match.
        options.global.pushdown_filters |= filters.iter().any(|filter| self.is_key_lookup(filter));
        let source = ParquetSource::new(schema).with_table_parquet_options(options);
        let config = FileScanConfigBuilder::new(ObjectStoreUrl::parse(&self.origin)?, Arc::new(source))
            .with_file_groups(FileGroup::new(files).split_files(state.config().target_partitions()))
            .with_statistics(statistics)
            .with_projection_indices(projection.cloned())?
            .with_limit(limit);
        Ok(DataSourceExec::from_data_source(config.build()))
    }
}
