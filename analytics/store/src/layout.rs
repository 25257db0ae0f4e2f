//! A table's columns and the order of its rows.

use std::sync::Arc;

use anyhow::Result;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use deltalake_core::kernel::engine::arrow_conversion::{TryFromArrow, TryFromKernel};
use deltalake_core::kernel::{StructField, StructType};
use serde::{Deserialize, Serialize};

use super::DataFile;
use super::checksum::compute_checksum;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub(super) columns: StructType,
    /// The timestamp column that partitions the table. It is never null.
    pub time: String,
    /// In a table without an `index`: a column whose equal values are stored together, so that correlated ones compress.
    pub cluster: Option<String>,
    /// The clustering key. Each file is sorted by it, so that a query for one value of its first column reads little.
    pub(super) index: Vec<String>,
    /// Other columns that queries compare with a value.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) bloom_filters: Vec<String>,
    /// Text columns that hold IP addresses, each in its canonical spelling.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    address_columns: Vec<String>,
}

impl Layout {
    /// The types of `schema` must be ones that [`super::to_storage_type`] returns.
    pub fn new(schema: &Schema, time: &str, cluster: Option<&str>) -> Result<Self> {
        let columns = StructType::try_from_arrow(schema)?;
        let (index, bloom_filters, address_columns) = Default::default();
        Ok(Self { columns, time: time.into(), cluster: cluster.map(Into::into), index, bloom_filters, address_columns })
    }

    /// Sets the clustering key.
    pub fn indexed_by(self, index: &[String]) -> Result<Self> {
        let mut names = Vec::<String>::new();
        for pattern in index {
            let columns = self.columns.fields().map(|field| field.name());
            let matching: Vec<_> = columns.filter(|name| tapline_text::matches_wildcard(pattern, name)).collect();
            anyhow::ensure!(!matching.is_empty(), "`index` names {pattern}, which is not a column");
            names.extend(matching.into_iter().filter(|name| !names.contains(name)).cloned().collect::<Vec<_>>());
        }
        Ok(Self { index: names, ..self })
    }

    /// Lets a query for one value of any of `columns` skip the row groups that lack it.
    pub fn with_bloom_filters(self, columns: &[&str]) -> Self {
        Self { bloom_filters: columns.iter().map(|&name| name.into()).collect(), ..self }
    }

    /// Makes SQL compare `address_columns` as IP addresses.
    pub fn with_address_columns(self, address_columns: Vec<String>) -> Self {
        Self { address_columns, ..self }
    }

    /// The record's two addresses count in every table, since format 1 does not list them.
    pub fn is_address(&self, column: &str) -> bool {
        ["client_ip", "server_ip"].contains(&column) || self.address_columns.iter().any(|name| name == column)
    }

    /// The id of the clustering key.
    pub(super) fn get_sort_key(&self) -> Option<u32> {
        (!self.index.is_empty()).then(|| compute_checksum(self.index.join("\n").as_bytes()) as u32)
    }

    /// False if `file` was written before the table had its clustering key.
    pub(super) fn is_sorted(&self, file: &DataFile) -> bool {
        self.index.is_empty() || file.sort_key == self.get_sort_key()
    }

    pub fn schema(&self) -> SchemaRef {
        Arc::new(Schema::try_from_kernel(&self.columns).expect("the columns came from an Arrow schema"))
    }

    /// A column that has another type in `other`, so that files of one layout cannot be read with the other.
    pub fn find_retyped_column(&self, other: &Self) -> Option<String> {
        let differs = |name, data_type| other.columns.field(name).is_some_and(|field| field.data_type() != data_type);
        self.columns.fields().find(|field| differs(field.name(), field.data_type())).map(|field| field.name().clone())
    }

    /// This layout, followed by the columns that only `stored` has, so that rewriting a file preserves their values.
    /// A column that either layout lacks becomes nullable.
    pub fn merge_stored_columns(&self, stored: &Self) -> Result<Self> {
        let retired = stored.columns.fields().filter(|field| !self.columns.contains(field.name()));
        let fields = self.columns.fields().chain(retired).map(|field| {
            let is_nullable = |layout: &&Self| layout.columns.field(field.name()).is_none_or(StructField::is_nullable);
            StructField { nullable: [self, stored].iter().any(is_nullable), ..field.clone() }
        });
        Ok(Self { columns: StructType::try_new(fields)?, ..self.clone() })
    }
}
