//! What differs between MySQL and PostgreSQL: quoting, types and the text of values.

use anyhow::Result;
use datafusion::arrow::array::{Array, AsArray};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};

pub const TIME_FORMAT: &str = "%Y-%m-%d %H:%M:%S%.6f";

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    MySql,
    Postgres,
}

impl Dialect {
    pub fn quote_identifier(self, name: &str) -> String {
        let quote = if self == Self::MySql { "`" } else { "\"" };
        format!("{quote}{}{quote}", name.replace(quote, &quote.repeat(2)))
    }

    pub fn get_column_type(self, data_type: &DataType) -> String {
        match (data_type, self) {
            (DataType::Boolean, _) => "BOOLEAN".into(),
            (DataType::Int32, _) => "INTEGER".into(),
            (DataType::Int64, _) => "BIGINT".into(),
            (DataType::Float64, _) => "DOUBLE PRECISION".into(),
            (DataType::Decimal128(precision, scale), _) => format!("DECIMAL({precision}, {scale})"),
            (DataType::Date32, _) => "DATE".into(),
            (DataType::Timestamp(..), Self::MySql) => "DATETIME(6)".into(),
            (DataType::Timestamp(..), Self::Postgres) => "TIMESTAMPTZ".into(),
            (_, Self::MySql) => "MEDIUMTEXT CHARACTER SET utf8mb4 COLLATE utf8mb4_bin".into(),
            (_, Self::Postgres) => "TEXT".into(),
        }
    }

    pub fn format_column_definition(self, field: &Field) -> String {
        format!("{} {}", self.quote_identifier(field.name()), self.get_column_type(field.data_type()))
    }

    /// Every value is bound as text, which MySQL converts implicitly. `position` counts from 1.
    pub fn format_placeholder(self, position: usize, data_type: &DataType) -> String {
        match self {
            Self::MySql => "?".into(),
            Self::Postgres => format!("CAST(${position} AS {})", self.get_column_type(data_type)),
        }
    }

    pub fn format_values(self, column: &dyn Array) -> Result<Vec<Option<String>>> {
        let formatter =
            ArrayFormatter::try_new(column, &FormatOptions::new().with_timestamp_tz_format(Some(TIME_FORMAT)))?;
        let format_value = |row| match (column.data_type(), formatter.value(row).to_string()) {
            _ if column.is_null(row) => None,
            (DataType::Boolean, _) => Some(u8::from(column.as_boolean().value(row)).to_string()),
            // One value that the database cannot represent must not stop the mirror.
            (DataType::Float64, text) => text.parse::<f64>().is_ok_and(f64::is_finite).then_some(text),
            (_, text) if self == Self::Postgres && text.contains('\0') => Some(text.replace('\0', "\u{fffd}")),
            (_, text) => Some(text),
        };
        Ok((0..column.len()).map(format_value).collect())
    }
}
