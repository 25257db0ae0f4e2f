//! One JSON object a line. A column's `from` reaches into nested objects with dots.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserializer, Error, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::Cells;
use crate::streams::Stream;

pub fn decode_line(stream: &Stream, line: &str, cells: &mut Cells) -> Result<(), String> {
    ObjectVisitor { stream, path: "", cells }
        .decode_object(line)
        .map_err(|error| format!("the line is not a JSON object: {error}"))
}

#[derive(serde::Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

struct ObjectVisitor<'a> {
    stream: &'a Stream,
    /// The path of this object, with a trailing dot.
    path: &'a str,
    cells: &'a mut Cells,
}

impl ObjectVisitor<'_> {
    fn decode_object(self, text: &str) -> serde_json::Result<()> {
        let mut deserializer = serde_json::Deserializer::from_str(text);
        deserializer.deserialize_map(self)?;
        deserializer.end()
    }

    fn assign_value(&mut self, key: &str, value: &str) -> serde_json::Result<()> {
        let mut nested_path = None;
        for (index, column) in self.stream.columns.iter().enumerate().filter(|(_, column)| column.is_in_input) {
            let name = column.from.strip_prefix(self.path).and_then(|name| name.split_at_checked(key.len()));
            match name.filter(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, rest)| rest) {
                Some("") if value.starts_with('"') => {
                    self.cells.set_text(index, &serde_json::from_str::<Text<'_>>(value)?.0)
                }
                Some("") if value != "null" => self.cells.set_text(index, value),
                Some(rest) if rest.starts_with('.') => nested_path = Some(&column.from[..=self.path.len() + key.len()]),
                _ => {}
            }
        }
        match nested_path.filter(|_| value.starts_with('{')) {
            Some(path) => ObjectVisitor { stream: self.stream, path, cells: self.cells }.decode_object(value),
            None => Ok(()),
        }
    }
}

impl<'de> Visitor<'de> for ObjectVisitor<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("one object on each line")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
        while let Some((Text(key), value)) = map.next_entry::<_, &RawValue>()? {
            self.assign_value(&key, value.get()).map_err(A::Error::custom)?;
        }
        Ok(())
    }
}
