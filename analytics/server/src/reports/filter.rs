//! The `filter` parameter: a column, an operator and a value, as in `nas=bng-1` or `status>=500`.

use std::net::IpAddr;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::ScalarValue;
use datafusion::functions::expr_fn::{contains, lower};
use datafusion::logical_expr::{Operator, binary_expr};
use datafusion::prelude::{Expr, cast, ident, lit};

use super::parameters::Parameters;
use crate::response::ApiError;

/// An operator precedes those that are its prefix. `~` is a case-insensitive substring match.
const OPERATORS: [(&str, Option<Operator>); 7] = [
    ("!=", Some(Operator::IsDistinctFrom)),
    (">=", Some(Operator::GtEq)),
    ("<=", Some(Operator::LtEq)),
    ("=", Some(Operator::Eq)),
    (">", Some(Operator::Gt)),
    ("<", Some(Operator::Lt)),
    ("~", None),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Filter<'a> {
    pub column: &'a str,
    operator: Option<Operator>,
    value: &'a str,
}

impl<'a> Filter<'a> {
    pub fn parse_all(parameters: &'a Parameters) -> Result<Vec<Self>, ApiError> {
        parameters.list("filter").map(Self::parse).collect()
    }

    fn parse(text: &'a str) -> Result<Self, ApiError> {
        let (column, rest) = text.split_at(text.find(['!', '=', '<', '>', '~']).unwrap_or(text.len()));
        let filter = OPERATORS.iter().find_map(|&(symbol, operator)| {
            Some(Self { column: column.trim(), operator, value: rest.strip_prefix(symbol)? })
        });
        filter
            .ok_or_else(|| ApiError::bad_request(format!("{text:?} is not a filter such as nas=bng-1 or status>=500")))
    }

    pub fn with_column(self, column: &'a str) -> Self {
        Self { column, ..self }
    }

    /// An empty value stands for null too.
    fn to_expression(self, field: &Field) -> Result<Expr, ApiError> {
        let (column, data_type) = (ident(field.name()), field.data_type());
        let as_text = || if data_type.is_string() { column.clone() } else { cast(column.clone(), DataType::Utf8) };
        let Some(operator) = self.operator else {
            return Ok(contains(lower(as_text()), lit(self.value.to_lowercase())));
        };
        if self.value.is_empty() && matches!(operator, Operator::Eq | Operator::IsDistinctFrom) {
            let is_empty = column.clone().is_null().or(as_text().eq(lit("")));
            return Ok(if operator == Operator::Eq { is_empty } else { !is_empty });
        }
        // Addresses are stored in their canonical spelling.
        let address = self.value.trim().parse::<IpAddr>().ok().filter(|_| field.name().ends_with("_ip"));
        let text = match address {
            Some(address) => address.to_string(),
            None if data_type.is_string() => self.value.into(),
            None => self.value.trim().into(),
        };
        let value = ScalarValue::try_from_string(text, data_type).map_err(|_| {
            let kind = describe_type(data_type);
            ApiError::bad_request(format!("{:?} is not a value of the {kind} column {}", self.value, field.name()))
        })?;
        Ok(binary_expr(column, operator, lit(value)))
    }
}

pub(crate) fn describe_type(data_type: &DataType) -> &'static str {
    match data_type {
        data_type if data_type.is_numeric() => "number",
        data_type if data_type.is_temporal() => "time",
        _ => "other",
    }
}

pub(super) fn find_column<'a>(schema: &'a Schema, name: &str) -> Result<&'a Field, ApiError> {
    schema.field_with_name(name).map_err(|_| ApiError::bad_request(format!("there is no column {name:?}")))
}

/// Rows match if they match every filter, except that `=` filters on one column are alternatives.
pub(super) fn build_predicate(schema: &Schema, filters: &[Filter<'_>]) -> Result<Expr, ApiError> {
    let mut groups = Vec::<(Option<&str>, Expr)>::new();
    for filter in filters {
        let expression = filter.to_expression(find_column(schema, filter.column)?)?;
        let key = (filter.operator == Some(Operator::Eq)).then_some(filter.column);
        match groups.iter_mut().find(|(other, _)| key.is_some() && *other == key) {
            Some((_, alternatives)) => *alternatives = alternatives.clone().or(expression),
            None => groups.push((key, expression)),
        }
    }
    Ok(groups.into_iter().map(|(_, expression)| expression).fold(lit(true), Expr::and))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_operator_ends_the_column_and_the_rest_is_the_value() {
        for (text, column, operator, value) in [
            ("path=/a?b>=c", "path", Some(Operator::Eq), "/a?b>=c"),
            ("status >=500", "status", Some(Operator::GtEq), "500"),
            ("value!==1+1", "value", Some(Operator::IsDistinctFrom), "=1+1"),
            ("host~", "host", None, ""),
        ] {
            assert_eq!(Filter::parse(text).ok(), Some(Filter { column, operator, value }));
        }
        assert!(["nas", "nas!x", ""].iter().all(|text| Filter::parse(text).is_err()));
    }
}
