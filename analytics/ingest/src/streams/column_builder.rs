//! An Arrow column of one of a stream's types.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, BooleanBuilder, Float64Builder, Int64Builder, StringBuilder, TimestampMicrosecondBuilder,
};
use tapline_analytics_store::timestamp_type;

use super::column::{Type, Value};

pub enum ColumnBuilder {
    Text(StringBuilder),
    Integer(Int64Builder),
    Number(Float64Builder),
    Boolean(BooleanBuilder),
    Time(TimestampMicrosecondBuilder),
}

impl ColumnBuilder {
    pub fn new(value_type: Type) -> Self {
        match value_type {
            Type::Text | Type::Address => Self::Text(StringBuilder::new()),
            Type::Integer => Self::Integer(Int64Builder::new()),
            Type::Number => Self::Number(Float64Builder::new()),
            Type::Boolean => Self::Boolean(BooleanBuilder::new()),
            Type::Time => Self::Time(TimestampMicrosecondBuilder::new().with_data_type(timestamp_type())),
        }
    }

    /// Appends a null to a column of another type.
    #[inline(always)]
    pub fn append_text(&mut self, text: &str) {
        match self {
            Self::Text(builder) => builder.append_value(text),
            other => other.append_null(),
        }
    }

    #[inline]
    pub fn append_null(&mut self) {
        match self {
            Self::Text(builder) => builder.append_null(),
            Self::Integer(builder) => builder.append_null(),
            Self::Number(builder) => builder.append_null(),
            Self::Boolean(builder) => builder.append_null(),
            Self::Time(builder) => builder.append_null(),
        }
    }

    #[inline(always)]
    pub fn append_value(&mut self, value: &Value<'_>) {
        match (self, value) {
            (Self::Text(builder), Value::Text(text)) => builder.append_value(text),
            (Self::Text(builder), Value::Address(_, Some(text))) => builder.append_value(text),
            (Self::Text(builder), Value::Address(address, None)) => builder.append_value(address.to_string()),
            (Self::Integer(builder), &Value::Integer(integer)) => builder.append_value(integer),
            (Self::Number(builder), &Value::Number(number)) => builder.append_value(number),
            (Self::Boolean(builder), &Value::Boolean(flag)) => builder.append_value(flag),
            (Self::Time(builder), &Value::Integer(time)) => builder.append_value(time),
            (builder, _) => builder.append_null(),
        }
    }

    pub fn finish(&mut self) -> ArrayRef {
        match self {
            Self::Text(builder) => Arc::new(builder.finish()),
            Self::Integer(builder) => Arc::new(builder.finish()),
            Self::Number(builder) => Arc::new(builder.finish()),
            Self::Boolean(builder) => Arc::new(builder.finish()),
            Self::Time(builder) => Arc::new(builder.finish()),
        }
    }
}
