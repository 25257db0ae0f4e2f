//! The rules file.

use std::io;
use std::ops::Range;
use std::path::Path;

use tapline_record::{Field, RecordType};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::filter::{Action, Condition, Filter, Rule};
use super::lookup::Tables;
use super::{LoadError, Rules, RulesError, media};
use tapline_text::{TextError, decode_text, matches_wildcard};

type Item<'a> = Spanned<DeValue<'a>>;
type Load<'a> = &'a mut dyn FnMut(&str) -> io::Result<Vec<u8>>;
type Result<T> = std::result::Result<T, RulesError>;

impl Rules {
    /// Parses the rules file at `path`, and the tables that it names. `read` returns the contents of a file.
    pub fn load(path: &Path, read: impl Fn(&Path) -> io::Result<Vec<u8>>) -> std::result::Result<Self, LoadError> {
        let name = path.display().to_string();
        let bytes = read(path).map_err(|cause| LoadError::Unreadable(name.clone(), cause))?;
        // A file that a failed copy left empty must not disable every rule.
        if bytes.is_empty() {
            return Err(LoadError::Empty(name));
        }
        let directory = path.parent().unwrap_or(path);
        Ok(Self::parse(&name, &bytes, |table| read(&directory.join(table)))?)
    }

    /// Parses the rules file `name`. `load` returns the contents of a table, given its name in that file.
    pub fn parse(name: &str, bytes: &[u8], mut load: impl FnMut(&str) -> std::io::Result<Vec<u8>>) -> Result<Self> {
        parse_file(name, bytes, &mut load)
    }
}

fn parse_file(name: &str, bytes: &[u8], load: Load<'_>) -> Result<Rules> {
    let text = decode_text(bytes).map_err(|cause| RulesError { file: name.into(), cause })?;
    let file = FileParser { name, text: &text };
    let document =
        DeTable::parse(&text).map_err(|error| file.build_error(error.span().unwrap_or(0..0), error.message()))?;
    let document = Spanned::new(document.span(), DeValue::Table(document.into_inner()));
    let [media, rules, fields, tables] = file.read_keys(Some(&document), ["media", "rule", "fields", "tables"])?;
    Ok(Rules {
        media: Some(file.parse_media(media)?),
        filter: Filter::new(file.parse_rules(rules)?),
        omitted: file.parse_omitted_fields(fields)?,
        tables: file.parse_tables(tables, load)?,
        key: None,
        asn_databases: Vec::new(),
    })
}

struct FileParser<'a> {
    name: &'a str,
    text: &'a str,
}

impl FileParser<'_> {
    fn build_error(&self, span: Range<usize>, message: impl Into<String>) -> RulesError {
        let line = self.text.bytes().take(span.start).filter(|&byte| byte == b'\n').count() + 1;
        RulesError { file: self.name.into(), cause: TextError { line, message: message.into() } }
    }

    fn expect_table<'i, 'a>(&self, item: &'i Item<'a>) -> Result<&'i DeTable<'a>> {
        let found = item.get_ref().type_str();
        item.get_ref()
            .as_table()
            .ok_or_else(|| self.build_error(item.span(), format!("expected a [section], found {found}")))
    }

    /// Returns the value of each key in `names`. Any other key in `section` is an error.
    fn read_keys<'i, 'a, const N: usize>(
        &self,
        section: Option<&'i Item<'a>>,
        names: [&str; N],
    ) -> Result<[Option<&'i Item<'a>>; N]> {
        let mut values = [None; N];
        for (key, value) in section.map(|section| self.expect_table(section)).transpose()?.into_iter().flatten() {
            let normalized_key = key.get_ref().to_ascii_lowercase().replace('-', "_");
            let Some(index) = names.iter().position(|name| *name == normalized_key) else {
                return Err(
                    self.build_error(key.span(), format!("{:?} is not one of {}", key.get_ref(), names.join(", ")))
                );
            };
            if values[index].replace(value).is_some() {
                return Err(self.build_error(key.span(), format!("{normalized_key} is given twice")));
            }
        }
        Ok(values)
    }

    /// Calls `read` with the text of a value, or of each value in a list.
    fn for_each_value(
        &self,
        item: Option<&Item<'_>>,
        mut read: impl FnMut(&str) -> std::result::Result<(), String>,
    ) -> Result<()> {
        as_slice(item).iter().try_for_each(|item| {
            match item.get_ref() {
                DeValue::String(text) => read(text.trim()),
                DeValue::Integer(number) if number.radix() == 10 => read(number.as_str()),
                DeValue::Boolean(flag) => read(&flag.to_string()),
                other => Err(format!("expected text in quotes, found {}", other.type_str())),
            }
            .map_err(|message| self.build_error(item.span(), message))
        })
    }

    fn parse_media(&self, section: Option<&Item<'_>>) -> Result<media::Media> {
        let names = [
            "extensions",
            "add_extensions",
            "remove_extensions",
            "content_types",
            "add_content_types",
            "remove_content_types",
        ];
        let settings = self.read_keys(section, names)?;
        let mut lists = media::Lists::default();
        self.change_list(&mut lists.extensions, &settings[..3], media::check_extension)?;
        self.change_list(&mut lists.content_types, &settings[3..], media::check_content_type)?;
        Ok(lists.build())
    }

    /// `settings` are the list's replacement, its additions and its removals.
    fn change_list(
        &self,
        list: &mut media::List,
        settings: &[Option<&Item<'_>>],
        check: fn(&str) -> std::result::Result<&str, String>,
    ) -> Result<()> {
        let extend = |list: &mut Vec<String>, item| {
            self.for_each_value(item, |text| check(text).map(|text| list.push(text.into())))
        };
        if settings[0].is_some() {
            list.media.clear();
        }
        extend(&mut list.media, settings[0])?;
        extend(&mut list.media, settings[1])?;
        extend(&mut list.removed, settings[2])
    }

    fn parse_rules(&self, item: Option<&Item<'_>>) -> Result<Vec<Rule>> {
        let items = as_slice(item);
        let rules: Vec<Rule> = items.iter().map(|item| self.parse_rule(item)).collect::<Result<_>>()?;
        if let Some(last) = items.last().filter(|_| rules.last().is_some_and(|rule| rule.action == Action::Keep)) {
            let message = "a keep rule does nothing without a drop rule below it; \
                           to keep only these records, end with a [[rule]] that has just action = \"drop\"";
            return Err(self.build_error(last.span(), message));
        }
        Ok(rules)
    }

    fn parse_rule(&self, item: &Item<'_>) -> Result<Rule> {
        let (mut action, mut conditions) = (None, Vec::new());
        for (key, values) in self.expect_table(item)? {
            if key.get_ref().eq_ignore_ascii_case("action") {
                action = match values.get_ref().as_str().map(|text| text.trim().to_ascii_lowercase()).as_deref() {
                    Some("drop") => Some(Action::Drop),
                    Some("keep") => Some(Action::Keep),
                    _ => return Err(self.build_error(values.span(), "action must be \"drop\" or \"keep\"")),
                };
            } else {
                let mut condition = Condition::new(
                    parse_field(key.get_ref()).map_err(|message| self.build_error(key.span(), message))?,
                );
                self.for_each_value(Some(values), |text| condition.add_value(text))?;
                conditions.push(condition);
            }
        }
        let action =
            action.ok_or_else(|| self.build_error(item.span(), "this rule needs action = \"drop\" or \"keep\""))?;
        Ok(Rule { action, conditions })
    }

    fn parse_omitted_fields(&self, section: Option<&Item<'_>>) -> Result<Vec<Field>> {
        let [only, omit] = self.read_keys(section, ["only", "omit"])?;
        // `only` selects among the fields of traffic and sessions; it must not empty the health records.
        // Without `inbound`, the direction of up and down would be misread, and without `foreign_addresses`, the addresses.
        let is_optional = |field: &Field| {
            !field.record_types().contains(RecordType::Health)
                && !matches!(field, Field::Inbound | Field::ForeignAddresses)
        };
        let mut omitted =
            if only.is_some() { Field::ALL.iter().copied().filter(is_optional).collect() } else { vec![] };
        self.for_each_value(only, |name| parse_fields(name).map(|listed| omitted.retain(|it| !listed.contains(it))))?;
        self.for_each_value(omit, |name| {
            for field in parse_fields(name)? {
                if matches!(field, Field::Type | Field::Time) && !name.contains('*') {
                    return Err(format!("{name} cannot be omitted: every record has it"));
                }
                omitted.push(field);
                // Each of these holds the same name as the omitted field.
                omitted.extend((field == Field::Subscriber).then_some(Field::UnconfirmedSubscriber));
                omitted.extend((field == Field::Host).then_some(Field::ResolvedHost));
            }
            Ok(())
        })?;
        Ok(omitted)
    }

    fn parse_tables(&self, section: Option<&Item<'_>>, load: Load<'_>) -> Result<Tables> {
        let [service, terminal, region, starter] =
            self.read_keys(section, ["service", "terminal", "region", "starter_services"])?;
        let mut tables = Tables::default();
        for (field, files) in [(Field::Service, service), (Field::Terminal, terminal), (Field::Region, region)] {
            for item in as_slice(files) {
                let name =
                    item.get_ref().as_str().ok_or_else(|| self.build_error(item.span(), "expected a file name"))?;
                let bytes = load(name)
                    .map_err(|error| self.build_error(item.span(), format!("cannot read {name}: {error}")))?;
                tables.add(field, &bytes).map_err(|cause| RulesError { file: name.into(), cause })?;
            }
        }
        let flag = |item: &Item<'_>| {
            item.get_ref().as_bool().ok_or_else(|| self.build_error(item.span(), "expected true or false"))
        };
        if starter.map_or(Ok(true), flag)? {
            tables.add_starter_services();
        }
        Ok(tables)
    }
}

fn as_slice<'i, 'a>(item: Option<&'i Item<'a>>) -> &'i [Item<'a>] {
    item.map_or(&[], |item| item.get_ref().as_array().map_or(std::slice::from_ref(item), |items| items))
}

/// Parses a field's name, or a pattern that matches at least one.
fn parse_fields(name: &str) -> std::result::Result<Vec<Field>, String> {
    let pattern = name.to_ascii_lowercase().replace('-', "_");
    let fields: Vec<_> = Field::ALL.iter().copied().filter(|field| matches_wildcard(&pattern, field.name())).collect();
    if fields.is_empty() { parse_field(name).map(|field| vec![field]) } else { Ok(fields) }
}

fn parse_field(name: &str) -> std::result::Result<Field, String> {
    Field::from_name(&name.replace('-', "_")).ok_or_else(|| {
        let names: Vec<_> = Field::ALL.iter().map(|field| field.name()).collect();
        format!("{name:?} is not a field of the record; the fields are {}", names.join(", "))
    })
}
