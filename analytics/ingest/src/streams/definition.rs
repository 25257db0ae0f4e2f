//! A stream, as its validated settings.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result, bail, ensure};
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytes;
use ipnet::IpNet;
use tapline_analytics_store::calendar::{self, TimeZone};
use tapline_analytics_store::is_table_name;
use tapline_analytics_store::time::Micros;
use tapline_analytics_store::variables::Variables;
use tapline_record::Field as RecordField;
use tapline_text::{DecimalMark, matches_wildcard};

use super::column::{Column, Type};
use super::decode;
use super::expression::Expression;
use super::rules::{LOOKUP_FIELDS, StreamRules};
use super::settings::{ColumnSettings, Format, parse_settings};
use super::value::CellContext;
use crate::{ARRIVED_COLUMN, Counters, receipts, records, set_aside};

/// The last columns of every table except `records`.
const ARRIVAL_COLUMNS: [(&str, Type); 2] = [(ARRIVED_COLUMN, Type::Time), ("clock_wrong", Type::Boolean)];

#[derive(Clone, Debug)]
pub struct Stream {
    pub name: String,
    pub table: String,
    pub topic: Option<String>,
    pub directory: Option<PathBuf>,
    pub listen: Option<SocketAddr>,
    pub counters: Arc<Counters>,
    pub(super) formats: Vec<Format>,
    /// In XML, the path of a row's element.
    pub(super) record_path: String,
    /// The omitted ones are last.
    pub(super) columns: Vec<Column>,
    pub(super) stored_column_count: usize,
    /// In the order of evaluation.
    pub(super) expressions: Vec<Expression>,
    pub(super) rules: Option<Arc<StreamRules>>,
    /// Indices in `columns`.
    pub(super) time_index: usize,
    pub(super) key_index: Option<usize>,
    pub(super) index: Vec<String>,
    /// In `records`: the indices of `host` and of the `domain` derived from it.
    pub(super) host_indices: Option<(usize, usize)>,
    /// The stored `columns` and then, except in `records`, the arrival columns.
    pub(super) schema: SchemaRef,
    /// The zone of times without an offset.
    pub(super) zone: TimeZone,
    /// A device's time is implausible if it is longer than this before its arrival.
    pub(super) max_age: Micros,
    pub(super) has_header: bool,
    pub(super) separator: Option<u8>,
    /// `None` if it is inferred from each file.
    pub(super) decimal_mark: Option<DecimalMark>,
    pub(super) encoding: Option<&'static Encoding>,
    /// How long a file must stay unchanged before it is read.
    pub(super) settle_time: Duration,
    pub(super) allow: Vec<IpNet>,
}

impl Stream {
    /// Loads the stream of one `.toml` file, or the streams of a directory.
    pub fn load(path: &Path, variables: &Variables) -> Result<Vec<Arc<Self>>> {
        let mut paths = vec![path.to_owned()];
        if path.is_dir() {
            paths = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
            paths.retain(|path| path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml")));
            paths.retain(|path| !path.file_name().unwrap_or_default().as_encoded_bytes().starts_with(b"."));
            paths.sort();
            ensure!(!paths.is_empty(), "{} has no .toml file", path.display());
        }
        let load_file = |path: &PathBuf| {
            let text = io::read_to_string(DecodeReaderBytes::new(fs::File::open(path)?))?;
            Self::parse(path, &text, variables).map(Arc::new)
        };
        paths.iter().map(|path| load_file(path).with_context(|| path.display().to_string())).collect()
    }

    pub(super) fn parse(path: &Path, text: &str, variables: &Variables) -> Result<Self> {
        let settings = parse_settings(text, variables)?;
        let name = path.file_stem().unwrap_or_default().to_string_lossy().to_ascii_lowercase().replace('-', "_");
        let table = settings.table.unwrap_or_else(|| name.clone());
        ensure!(is_table_name(&table), "{table:?} cannot name a table: set `table` to a name of a-z, 0-9 and _");
        ensure!(
            ![set_aside::TABLE, receipts::TABLE, crate::session_history::TABLE].contains(&&*table),
            "the table {table} is built in"
        );
        let is_records = table == records::TABLE;
        ensure!(!is_records || settings.index.is_empty(), "records cannot have an `index`");

        let resolve_path = |relative: PathBuf| path.with_file_name("").join(relative);
        let [rules_path, key_path] = [settings.rules, settings.pseudonymize].map(|path| path.map(resolve_path));
        let mut rules = None;
        if rules_path.is_some() || key_path.is_some() {
            ensure!(
                is_records,
                "`rules` and `pseudonymize` apply to the record's fields, and need table = \"records\""
            );
            let keep_media = settings.keep_media.unwrap_or(false);
            rules = Some(Arc::new(StreamRules::load(rules_path.as_deref(), key_path.as_deref(), keep_media)?));
        }
        let has_format = |format| settings.formats.contains(&format);
        ensure!(
            has_format(Format::Xml) == settings.record.is_some(),
            "the format xml and `record` need each other; `record` is the path of a row's element, like \"/export/row\""
        );

        let mut columns = build_columns(settings.columns, &settings.formats, &settings.omit, is_records)?;
        let has_host = is_records && columns.iter().any(|column| column.name == "host");
        let derived_fields =
            if rules.is_some() { &LOOKUP_FIELDS[..] } else { &[RecordField::Domain][..usize::from(has_host)] };
        for &field in derived_fields {
            if columns.iter().all(|column| column.record_field != Some(field)) {
                columns.push(Column::new_derived(field));
            }
        }
        let sql_names: Vec<_> = columns.iter().filter(|it| it.sql.is_some()).map(|it| it.name.clone()).collect();
        columns.sort_by_key(|column| column.is_omitted);
        let stored_column_count = columns.partition_point(|column| !column.is_omitted);
        let expressions = compile_expressions(&mut columns, &sql_names)?;
        let find_column = |name: &str| columns.iter().position(|column| column.name.eq_ignore_ascii_case(name));
        let time_index = find_column(settings.time.as_deref().unwrap_or("time"))
            .filter(|&index| columns[index].value_type == Type::Time);
        let time_index = time_index.context("`time` must name a column of the type time")?;
        let key_index = settings
            .key
            .map(|key| find_column(&key).with_context(|| format!("the key {key} is no column")))
            .transpose()?;
        if is_records && find_column("type").is_none() {
            bail!("records need a type: add {{ name = \"type\", value = \"flow\" }} to the columns");
        }
        let host_indices = find_column("host").zip(find_column("domain")).filter(|_| is_records);
        let is_stored = |index: usize| index < stored_column_count;
        ensure!(
            is_stored(time_index)
                && key_index.is_none_or(is_stored)
                && (!is_records || find_column("type").is_some_and(is_stored)),
            "`omit` cannot have the time, the key, or the type of records"
        );
        let arrival_columns = ARRIVAL_COLUMNS.map(|(name, value_type)| Column::new(name, value_type));
        let stored_columns =
            columns[..stored_column_count].iter().chain(arrival_columns.iter().filter(|_| !is_records));
        let schema = Arc::new(Schema::new(stored_columns.map(Column::to_field).collect::<Vec<_>>()));

        let parse_network = |text: &String| {
            let network = text.parse().or_else(|_| text.parse::<std::net::IpAddr>().map(IpNet::from));
            network.with_context(|| format!("{text:?} in `allow` is not a network such as 10.0.0.0/8"))
        };
        let allow = settings.allow.iter().map(parse_network).collect::<Result<Vec<_>>>()?;
        let is_exposed = settings.listen.is_some_and(|address| !address.ip().is_loopback());
        ensure!(!is_exposed || !allow.is_empty(), "to listen beyond loopback, list the devices' networks in `allow`");
        ensure!(
            settings.separator.is_none_or(|c| c.is_ascii() && !"\"\r\n".contains(c)),
            "`separator` must be an ASCII character other than a quote or a line break"
        );
        let find_encoding = |label: String| {
            Encoding::for_label(label.as_bytes()).with_context(|| format!("{label:?} is no encoding such as gbk"))
        };
        let decimal_mark = match settings.decimal {
            None => None,
            Some('.') => Some(DecimalMark::Point),
            Some(',') if has_format(Format::Delimited) || has_format(Format::Xml) => Some(DecimalMark::Comma),
            _ => bail!("`decimal` must be \".\" or, for delimited text and XML, \",\""),
        };
        let has_positions = has_format(Format::Delimited) && settings.header == Some(false);
        let has_nested_field = columns.iter().any(|column| column.is_in_input && column.field_path.len() > 1);
        ensure!(!(has_positions && has_nested_field), "a row without a header has no nested `field`");
        let stream = Self {
            name,
            table,
            topic: settings.topic,
            directory: settings.directory.map(resolve_path),
            listen: settings.listen,
            counters: Arc::default(),
            formats: settings.formats,
            record_path: settings.record.unwrap_or_default(),
            schema,
            stored_column_count,
            expressions,
            rules,
            columns,
            time_index,
            key_index,
            index: settings.index,
            host_indices,
            zone: calendar::parse_zone(settings.timezone.as_deref().unwrap_or("UTC"))?,
            max_age: calendar::parse_duration(settings.max_age.as_deref().unwrap_or("7d"))?,
            decimal_mark,
            has_header: settings.header.unwrap_or(true),
            separator: settings.separator.map(|separator| separator as u8),
            encoding: settings.encoding.map(find_encoding).transpose()?,
            settle_time: Duration::from_micros(
                calendar::parse_duration(settings.settle.as_deref().unwrap_or("10s"))? as u64
            ),
            allow,
        };
        stream.validate_defaults().map(|()| stream)
    }

    fn validate_defaults(&self) -> Result<()> {
        for (column_index, column) in self.columns.iter().enumerate().filter(|(_, column)| column.default.is_some()) {
            let context =
                CellContext { stream: self, column_index, format: self.formats[0], row_number: 0, inference: None };
            if let Err(rejection) = column.parse_cell(column.default.as_deref(), &context) {
                bail!("in the column {}: {}", column.name, rejection.reason);
            }
        }
        Ok(())
    }

    /// Returns the columns that take the field at `path` of a binary format, with their indices.
    pub(super) fn list_columns_at(&self, path: &[usize]) -> impl Iterator<Item = (usize, &Column)> {
        self.columns.iter().enumerate().filter(move |(_, column)| column.is_in_input && column.field_path == path)
    }

    pub(super) fn has_columns_below(&self, path: &[usize]) -> bool {
        let is_below = |column: &Column| column.field_path.len() > path.len() && column.field_path.starts_with(path);
        self.columns.iter().any(|column| column.is_in_input && is_below(column))
    }

    /// Returns the type of each field of `schema`.
    pub(super) fn list_stored_types(&self) -> impl Iterator<Item = Type> {
        let types = self.columns[..self.stored_column_count]
            .iter()
            .map(|column| column.value_type)
            .chain(ARRIVAL_COLUMNS.map(|(_, value_type)| value_type));
        types.take(self.schema.fields().len())
    }

    /// Returns this stream as collectors write it to Kafka: already checked, with every stored column under its own name.
    pub(super) fn to_relayed(&self) -> Self {
        let columns = self
            .schema
            .fields()
            .iter()
            .zip(self.list_stored_types())
            .map(|(field, value_type)| Column::new(field.name(), value_type));
        Self {
            formats: vec![Format::Json],
            stored_column_count: self.schema.fields().len(),
            expressions: Vec::new(),
            rules: None,
            columns: columns.collect(),
            host_indices: None,
            decimal_mark: Some(DecimalMark::Point),
            encoding: None,
            ..self.clone()
        }
    }
}

/// `omit` has the names and patterns of the columns that are not stored.
fn build_columns(
    settings: Vec<ColumnSettings>,
    formats: &[Format],
    omit: &[String],
    is_records: bool,
) -> Result<Vec<Column>> {
    let matches =
        |pattern: &str, name: &str| matches_wildcard(&pattern.to_ascii_lowercase(), &name.to_ascii_lowercase());
    if let Some(pattern) = omit.iter().find(|pattern| settings.iter().all(|column| !matches(pattern, &column.name))) {
        bail!("{pattern:?} in `omit` matches no column");
    }
    let mut columns = Vec::<Column>::new();
    for column_settings in settings {
        let context = format!("in the column {}", column_settings.name);
        let previous = columns.iter().rfind(|column| column.is_in_input);
        let is_omitted = omit.iter().any(|pattern| matches(pattern, &column_settings.name));
        let column =
            Column::from_settings(column_settings, previous, is_records, is_omitted).context(context.clone())?;
        decode::validate_column(formats, &column).context(context)?;
        let list_names = || columns.iter().map(|other| &*other.name).chain(ARRIVAL_COLUMNS.map(|(name, _)| name));
        ensure!(list_names().all(|name| name != column.name), "the column name {} is taken", column.name);
        columns.push(column);
    }
    Ok(columns)
}

/// `sql_names` are the columns with `sql`, as declared. Each can read those before it, and any without `sql`.
fn compile_expressions(columns: &mut [Column], sql_names: &[String]) -> Result<Vec<Expression>> {
    let has_cell = |column: &Column| column.is_in_input || column.file_name.is_some() || column.default.is_some();
    let is_visible = |&index: &usize| columns[index].sql.is_none() && has_cell(&columns[index]);
    let mut visible_indices: Vec<_> = (0..columns.len()).filter(is_visible).collect();
    let compile = |name: &String| {
        let index = columns.iter().position(|column| column.name == *name).expect("it names a column");
        let sql = columns[index].sql.clone().unwrap_or_default();
        let expression = Expression::compile(&sql, columns, index, &visible_indices);
        visible_indices.push(index);
        expression.with_context(|| format!("in the column {name}"))
    };
    sql_names.iter().map(compile).collect()
}
