//! One column of a stream: its source field, its type and its checks.

use std::borrow::Cow;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use anyhow::{Context, Result, bail, ensure};
use datafusion::arrow::datatypes::{self, DataType};
use regex::Regex;
use serde::Deserialize;
use tapline_analytics_store::{is_table_name, timestamp_type};
use tapline_record::{Field, RecordType};

use super::group_pattern::GroupPattern;
use super::settings::{ColumnSettings, format_value};
use super::value::{CellContext, Rejection};

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Type {
    #[default]
    Text,
    Integer,
    Number,
    Boolean,
    Time,
    Address,
}

impl Type {
    pub fn to_data_type(self) -> DataType {
        match self {
            Self::Text | Self::Address => DataType::Utf8,
            Self::Integer => DataType::Int64,
            Self::Number => DataType::Float64,
            Self::Boolean => DataType::Boolean,
            Self::Time => timestamp_type(),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Column {
    pub name: String,
    pub value_type: Type,
    /// Its name in the input.
    pub from: String,
    /// Its field number, after those of the messages that contain it; or its position in a row without a header.
    pub field_path: Vec<usize>,
    pub parameter: Option<String>,
    pub extract: Option<GroupPattern>,
    pub file_name: Option<GroupPattern>,
    pub sql: Option<String>,
    /// Whether its cells are numbers that an expression has formatted.
    pub has_decimal_point: bool,
    /// In `records`, the field that it fills.
    pub record_field: Option<Field>,
    /// Whether it only serves expressions and rules, and is not stored.
    pub is_omitted: bool,
    pub format: Option<String>,
    /// False for a constant or a derived column.
    pub is_in_input: bool,
    pub default: Option<String>,
    is_required: bool,
    pub is_lowercased: bool,
    range: (f64, f64),
    pattern: Option<Regex>,
    pub one_of: Vec<String>,
}

/// A cell that has passed its checks.
#[derive(Clone, Debug, PartialEq)]
pub enum Value<'a> {
    Missing,
    Text(Cow<'a, str>),
    /// With the cell's text, if that is the canonical spelling.
    Address(IpAddr, Option<&'a str>),
    /// Also a time.
    Integer(i64),
    Number(f64),
    Boolean(bool),
}

impl Column {
    pub fn new(name: &str, value_type: Type) -> Self {
        let (name, from, range) = (name.to_owned(), name.to_owned(), (f64::MIN, f64::MAX));
        Self { name, value_type, from, is_in_input: true, range, ..Self::default() }
    }

    /// A text column of `records` that is computed from others.
    pub fn new_derived(field: Field) -> Self {
        Self { is_in_input: false, record_field: Some(field), ..Self::new(field.name(), Type::Text) }
    }

    pub fn to_field(&self) -> datatypes::Field {
        datatypes::Field::new(&self.name, self.value_type.to_data_type(), true)
    }

    /// `previous` is the last column before it that is in the input. With `is_records`, the column must be a field of
    /// the record, unless it is omitted.
    pub fn from_settings(
        settings: ColumnSettings,
        previous: Option<&Self>,
        is_records: bool,
        is_omitted: bool,
    ) -> Result<Self> {
        let name = settings.name.to_ascii_lowercase();
        ensure!(is_table_name(&name), "use a name of a-z, 0-9 and _, and give the input's own name in `from`");
        let has_input_settings = settings.from.is_some() || settings.field.is_some();
        let computed = [settings.value.is_some(), settings.file_name.is_some(), settings.sql.is_some()];
        let computed_count = computed.into_iter().filter(|&is_set| is_set).count();
        ensure!(
            computed_count + usize::from(settings.parameter.is_some() || settings.extract.is_some()) <= 1
                && !(has_input_settings && (settings.file_name.is_some() || settings.sql.is_some())),
            "`value`, `file_name` and `sql` exclude each other, and `from`, `field`, `parameter` and `extract`"
        );
        let compile = |pattern: Option<String>| pattern.as_deref().map(GroupPattern::new).transpose();
        let mut column = Self {
            value_type: settings.r#type.unwrap_or(Type::Text),
            from: settings.from.unwrap_or(settings.name),
            field_path: settings.field.map_or_else(|| Ok(get_next_field_path(previous)), parse_field_path)?,
            parameter: settings.parameter,
            extract: compile(settings.extract)?,
            file_name: compile(settings.file_name)?,
            sql: settings.sql,
            has_decimal_point: false,
            record_field: Field::from_name(&name).filter(|_| is_records),
            is_omitted,
            format: settings.format,
            is_in_input: computed_count == 0,
            default: settings.value.or(settings.default).map(format_value),
            is_required: settings.required.unwrap_or(false),
            is_lowercased: settings.lower.unwrap_or(false),
            range: (settings.min.unwrap_or(f64::MIN), settings.max.unwrap_or(f64::MAX)),
            pattern: settings.pattern.map(|pattern| Regex::new(&format!("^(?:{pattern})$"))).transpose()?,
            one_of: settings.one_of,
            name,
        };
        if let Some(field) = column.record_field {
            column.apply_record_field(field)?;
            ensure!(
                settings.r#type.is_none_or(|value_type| value_type == column.value_type),
                "it has another type in records"
            );
        } else {
            ensure!(!is_records || is_omitted, "records have no such field; if only `sql` reads it, list it in `omit`");
        }
        let is_numeric = matches!(column.value_type, Type::Integer | Type::Number);
        ensure!(
            is_numeric || settings.min.or(settings.max).is_none(),
            "`min` and `max` need the type integer or number"
        );
        ensure!(column.value_type == Type::Text || column.one_of.is_empty(), "`one_of` needs the type text");
        Ok(column)
    }

    fn apply_record_field(&mut self, field: Field) -> Result<()> {
        use tapline_record::Type as FieldType;
        self.is_lowercased |= matches!(field, Field::Host | Field::Domain);
        self.range.0 = self.range.0.max(0.0);
        self.value_type = match field.value_type() {
            FieldType::RecordType => {
                (self.one_of, self.is_required) =
                    (RecordType::ALL.map(|record_type| record_type.name().to_owned()).into(), true);
                Type::Text
            }
            FieldType::U16 => {
                self.range.1 = self.range.1.min(u16::MAX.into());
                Type::Integer
            }
            FieldType::U64 => Type::Integer,
            FieldType::Time => Type::Time,
            FieldType::Address => Type::Address,
            FieldType::Text => Type::Text,
            FieldType::Bool => Type::Boolean,
            FieldType::List => bail!("a stream cannot fill a list"),
        };
        Ok(())
    }

    /// `text` is `None` for an empty or absent cell.
    pub fn parse_cell<'a>(&'a self, text: Option<&'a str>, context: &CellContext<'_>) -> Result<Value<'a>, Rejection> {
        let mut value = Value::Missing;
        self.parse_cell_into(text, context, &mut value).map(|()| value)
    }

    /// Like [`Self::parse_cell`], and leaves `value` unchanged for a missing one. Moving a value that was just written
    /// field by field stalls store forwarding, which costs more than parsing it.
    #[inline(always)]
    pub fn parse_cell_into<'a>(
        &'a self,
        text: Option<&'a str>,
        context: &CellContext<'_>,
        value: &mut Value<'a>,
    ) -> Result<(), Rejection> {
        match text.filter(|text| self.value_type == Type::Text || !tapline_text::is_null(text)) {
            None if self.is_required => Err(Rejection::from_failed_check(format!("`{}` is missing", self.name))),
            None => Ok(()),
            Some(text) => self.parse_text(text, context, value).map_err(|rejection| Rejection {
                reason: format!("`{}` {}: {text:.80}", self.name, rejection.reason),
                ..rejection
            }),
        }
    }

    #[inline(always)]
    fn parse_text<'a>(
        &'a self,
        text: &'a str,
        context: &CellContext<'_>,
        value: &mut Value<'a>,
    ) -> Result<(), Rejection> {
        if self.pattern.as_ref().is_some_and(|pattern| !pattern.is_match(text)) {
            return Err(Rejection::from_failed_check("does not match its pattern"));
        }
        let check_range = |number: f64| match self.range {
            (min, _) if number < min => Err(Rejection::from_failed_check("is below its minimum")),
            (_, max) if number > max => Err(Rejection::from_failed_check("is above its maximum")),
            _ => Ok(()),
        };
        // Without an early exit, the loop is vectorised.
        let may_have_upper_case =
            || text.bytes().fold(false, |is_found, byte| is_found | byte.is_ascii_uppercase() | !byte.is_ascii());
        match self.value_type {
            Type::Text if !self.one_of.is_empty() => {
                let choice = self.one_of.iter().find(|choice| choice.eq_ignore_ascii_case(text));
                let choice = choice.ok_or_else(|| Rejection::from_failed_check("is not one of its allowed values"))?;
                *value = Value::Text(choice.into());
            }
            Type::Text if self.is_lowercased && may_have_upper_case() => {
                *value = Value::Text(text.to_lowercase().into())
            }
            Type::Text => *value = Value::Text(text.into()),
            Type::Integer => {
                let parse_formatted = |_| tapline_text::parse_integer(text, context.resolve_decimal_mark(text));
                let integer = text.parse().or_else(parse_formatted)?;
                check_range(integer as f64)?;
                *value = Value::Integer(integer);
            }
            Type::Number => {
                let number = tapline_text::parse_number(text, context.resolve_decimal_mark(text))?;
                check_range(number)?;
                *value = Value::Number(number);
            }
            Type::Boolean => *value = Value::Boolean(tapline_text::parse_boolean(text)?),
            Type::Time => *value = Value::Integer(context.parse_time(text)?),
            Type::Address => match text.parse::<Ipv4Addr>() {
                // This parser takes only one spelling of an address.
                Ok(address) => *value = Value::Address(address.into(), Some(text)),
                Err(_) => {
                    let address = text.parse::<Ipv6Addr>();
                    let address = address.map_err(|_| Rejection::from_unreadable("is not an IP address"))?;
                    *value = Value::Address(address.to_canonical(), None);
                }
            },
        }
        Ok(())
    }
}

fn get_next_field_path(previous: Option<&Column>) -> Vec<usize> {
    let mut path = previous.map_or(vec![0], |column| column.field_path.clone());
    path.last_mut().into_iter().for_each(|number| *number = number.saturating_add(1));
    path
}

/// Parses `3` or `"3.1"`. Without quotes, `3.10` would be the number 3.1.
fn parse_field_path(value: toml::Value) -> Result<Vec<usize>> {
    let text = if value.is_float() { String::new() } else { format_value(value) };
    let path: Option<_> = text.split('.').map(|number| number.parse().ok().filter(|&number| number > 0)).collect();
    path.context("`field` counts from 1; write a nested one in quotes, like \"3.1\"")
}
