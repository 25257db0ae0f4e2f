//! The syntax of a stream's TOML file.

use std::fmt::Display;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde::de::Error;
use tapline_analytics_store::variables::Variables;
use toml::de::{DeTable, DeValue, Deserializer};

use super::column::Type;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Delimited,
    Json,
    Protobuf,
    Nmea,
    Xml,
    ThriftBinary,
    ThriftCompact,
}

impl Format {
    const ALL: [Self; 7] =
        [Self::Delimited, Self::Json, Self::Protobuf, Self::Nmea, Self::Xml, Self::ThriftBinary, Self::ThriftCompact];

    pub fn name(self) -> &'static str {
        ["delimited", "json", "protobuf", "nmea", "xml", "thrift-binary", "thrift-compact"][self as usize]
    }

    pub fn is_text(self) -> bool {
        !matches!(self, Self::Protobuf | Self::ThriftBinary | Self::ThriftCompact)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StreamSettings {
    #[serde(rename = "format", deserialize_with = "deserialize_formats")]
    pub formats: Vec<Format>,
    pub columns: Vec<ColumnSettings>,
    pub record: Option<String>,
    pub time: Option<String>,
    pub key: Option<String>,
    #[serde(default, deserialize_with = "deserialize_list")]
    pub index: Vec<String>,
    #[serde(default, deserialize_with = "deserialize_list")]
    pub omit: Vec<String>,
    pub table: Option<String>,
    pub rules: Option<PathBuf>,
    pub pseudonymize: Option<PathBuf>,
    #[serde(default, deserialize_with = "deserialize_scalar")]
    pub keep_media: Option<bool>,
    pub topic: Option<String>,
    pub timezone: Option<String>,
    pub max_age: Option<String>,
    #[serde(default, deserialize_with = "deserialize_scalar")]
    pub header: Option<bool>,
    pub separator: Option<char>,
    pub decimal: Option<char>,
    pub encoding: Option<String>,
    #[serde(rename = "folder")]
    pub directory: Option<PathBuf>,
    pub settle: Option<String>,
    pub listen: Option<SocketAddr>,
    #[serde(default)]
    pub allow: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ColumnSettings {
    pub name: String,
    pub r#type: Option<Type>,
    pub from: Option<String>,
    pub field: Option<toml::Value>,
    pub parameter: Option<String>,
    pub extract: Option<String>,
    pub file_name: Option<String>,
    pub sql: Option<String>,
    pub format: Option<String>,
    pub value: Option<toml::Value>,
    pub default: Option<toml::Value>,
    #[serde(deserialize_with = "deserialize_scalar")]
    pub required: Option<bool>,
    #[serde(deserialize_with = "deserialize_scalar")]
    pub lower: Option<bool>,
    #[serde(deserialize_with = "deserialize_scalar")]
    pub min: Option<f64>,
    #[serde(deserialize_with = "deserialize_scalar")]
    pub max: Option<f64>,
    pub pattern: Option<String>,
    pub one_of: Vec<String>,
}

/// Returns a string's content, and any other value as TOML spells it.
pub fn format_value(value: toml::Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

/// Takes a number or a boolean also in quotes, where a variable can stand.
fn deserialize_scalar<'de, D: serde::Deserializer<'de>, T: FromStr<Err: Display>>(
    input: D,
) -> Result<Option<T>, D::Error> {
    format_value(toml::Value::deserialize(input)?).parse().map(Some).map_err(D::Error::custom)
}

/// Takes a list of strings, or one string.
fn deserialize_list<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    match toml::Value::deserialize(input)? {
        toml::Value::String(text) => Ok(vec![text]),
        other => other.try_into().map_err(D::Error::custom),
    }
}

fn deserialize_formats<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Vec<Format>, D::Error> {
    let names = Format::ALL.map(Format::name).join(", ");
    let build_error = || D::Error::custom(format!("expected one or more of {names} and thrift"));
    let mut formats = Vec::new();
    for name in deserialize_list(input)? {
        match &*name.to_ascii_lowercase() {
            "csv" => formats.push(Format::Delimited),
            "thrift" => formats.extend([Format::ThriftBinary, Format::ThriftCompact]),
            name => formats.push(Format::ALL.into_iter().find(|it| it.name() == name).ok_or_else(build_error)?),
        }
    }
    if formats.is_empty() { Err(build_error()) } else { Ok(formats) }
}

/// Expands variables after parsing `text`, so that a value cannot add a setting, and a comment needs no definition.
pub fn parse_settings(text: &str, variables: &Variables) -> Result<StreamSettings> {
    let mut document = DeTable::parse(text)?;
    for (key, value) in document.get_mut().iter_mut() {
        expand_variables(key.get_ref(), value.get_mut(), variables)?;
    }
    StreamSettings::deserialize(Deserializer::from(document)).map_err(|mut error| {
        error.set_input(Some(text));
        error.into()
    })
}

fn expand_variables(key: &str, value: &mut DeValue<'_>, variables: &Variables) -> Result<()> {
    match value {
        DeValue::String(text) => {
            let expanded = if key == "sql" { variables.expand_sql(text) } else { variables.expand_text(text) };
            *text = expanded.with_context(|| format!("in `{key}`"))?.into();
            Ok(())
        }
        DeValue::Array(items) => items.iter_mut().try_for_each(|item| expand_variables(key, item.get_mut(), variables)),
        DeValue::Table(table) => {
            table.iter_mut().try_for_each(|(key, value)| expand_variables(key.get_ref(), value.get_mut(), variables))
        }
        _ => Ok(()),
    }
}
