//! XML, in which each element at the stream's `record` path is a row. Only the current record is in memory.
//!
//! A document type declaration is skipped, so no entity is ever fetched or expanded.

use anyhow::{Context, Result, bail, ensure};
use quick_xml::errors::SyntaxError;
use quick_xml::escape::resolve_predefined_entity;
use quick_xml::events::{BytesRef, BytesStart, Event};
use quick_xml::{Reader, XmlVersion};
use tapline_text::matches_wildcard;

use super::{Cells, FormatDecoder, MAX_ROW_BYTES, RawVisitor};
use crate::streams::Stream;
use crate::streams::value::Rejection;

/// The limit of one tag, comment or text, and of the names of all open elements.
const MAX_TOKEN_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 256;

/// Appends the local part of `name` to `path`, as a step that has only lower-case letters and digits.
fn push_step(path: &mut String, name: &str, is_attribute: bool) {
    path.push_str(if is_attribute { "/@" } else { "/" });
    for character in name.rsplit(':').next().unwrap_or(name).chars() {
        match character {
            'a'..='z' | '0'..='9' | '*' => path.push(character),
            // A dot also separates the steps of `from`, as in JSON.
            '.' => path.push('/'),
            _ if character.is_alphanumeric() => path.extend(character.to_lowercase()),
            _ => {}
        }
    }
}

/// Converts a path of the stream's settings to the form of [`push_step`].
fn normalize_path(text: &str) -> String {
    let mut path = String::new();
    let steps = text.split(['/', '.']).filter(|step| !step.is_empty());
    steps.for_each(|step| push_step(&mut path, step, step.starts_with('@')));
    path
}

/// The lengths of the decoder's buffers before an element's start tag.
struct OpenElement {
    names_length: usize,
    path_length: usize,
    text_length: usize,
}

struct OpenRecord {
    /// The count of the elements that contain it.
    depth: usize,
    path_length: usize,
    line: u64,
    error: Option<String>,
}

pub struct XmlDecoder {
    record_pattern: String,
    /// The index of each column in the input, with its path from the record.
    column_paths: Vec<(usize, String)>,
    /// The input from the first incomplete token.
    unparsed: Vec<u8>,
    line: u64,
    elements: Vec<OpenElement>,
    /// The names of `elements`, verbatim and as a path.
    names: String,
    path: String,
    record: Option<OpenRecord>,
    /// The record's source, its character data and its cells.
    raw: Vec<u8>,
    text: String,
    cells: Cells,
    has_record: bool,
    /// Whether an element outside a record, other than the root, has text or an attribute.
    has_other_data: bool,
}

impl XmlDecoder {
    pub fn new(stream: &Stream, cells: Cells) -> Self {
        let is_anchored = stream.record_path.starts_with('/') && !stream.record_path.starts_with("//");
        let inputs = stream.columns.iter().enumerate().filter(|(_, column)| column.is_in_input);
        Self {
            record_pattern: format!("{}{}", if is_anchored { "" } else { "*" }, normalize_path(&stream.record_path)),
            column_paths: inputs.map(|(index, column)| (index, normalize_path(&column.from))).collect(),
            unparsed: Vec::new(),
            line: 1,
            elements: Vec::new(),
            names: String::new(),
            path: String::new(),
            record: None,
            raw: Vec::new(),
            text: String::new(),
            cells,
            has_record: false,
            has_other_data: false,
        }
    }

    /// Parses the complete tokens of `input`, and returns their length.
    fn parse_tokens(&mut self, input: &[u8], is_last: bool, visit: &mut RawVisitor<'_>) -> Result<usize> {
        let text = str::from_utf8(input).map_err(|error| {
            let line = self.line + count_lines(&input[..error.valid_up_to()]);
            anyhow::anyhow!("line {line} is not UTF-8; for files and requests, set the stream's `encoding`")
        })?;
        let text = text.trim_start_matches('\u{feff}');
        let (mut reader, mut offset) = (Reader::from_str(text), 0);
        // A reader sees one chunk, so it cannot match end tags.
        let config = reader.config_mut();
        (config.check_end_names, config.allow_unmatched_ends, config.allow_dangling_amp) = (false, true, true);
        loop {
            let (event, line) = (reader.read_event(), self.line);
            let describe_position = || format!("line {line} is not well-formed XML");
            let event = match event {
                Ok(Event::Eof) => return Ok(input.len()),
                Err(quick_xml::Error::Syntax(error)) if !is_last && error != SyntaxError::InvalidBangMarkup => {
                    return Ok(input.len() - text.len() + offset);
                }
                event => event.with_context(describe_position)?,
            };
            let source = &text.as_bytes()[offset..reader.buffer_position() as usize];
            offset += source.len();
            let ends_record = self.handle_event(event, source).with_context(describe_position)?;
            self.line += count_lines(source);
            if let Some(record) = self.record.take_if(|_| ends_record) {
                visit(
                    record.line,
                    &self.raw,
                    record.error.map(Rejection::from_unreadable).map_or(Ok(&mut self.cells), Err),
                )?;
                self.raw.clear();
                self.text.clear();
                self.cells.clear();
            }
        }
    }

    /// Returns whether `event` ends the record.
    fn handle_event(&mut self, event: Event<'_>, source: &[u8]) -> Result<bool> {
        if let Event::Start(tag) | Event::Empty(tag) = &event {
            self.open_element(tag)?;
        }
        if self.record.is_some() {
            // A file's fingerprint must not depend on its line terminators.
            source.split(|&byte| byte == b'\r').for_each(|part| self.raw.extend_from_slice(part));
            if self.raw.len() > MAX_ROW_BYTES {
                self.raw.truncate(MAX_ROW_BYTES);
                self.reject_record(format!("the record is longer than {} KiB", MAX_ROW_BYTES >> 10));
            }
        }
        match event {
            Event::Empty(tag) => return self.close_element(tag.name().0),
            Event::End(tag) => return self.close_element(tag.name().0),
            Event::Text(text) if text.starts_with('&') => self.reject_record("an & must be written as &amp;".into()),
            Event::Text(text) => self.add_text(&text.xml10_content())?,
            Event::CData(text) => self.add_text(&text.xml10_content())?,
            Event::GeneralRef(reference) => self.add_reference(&reference)?,
            _ => {}
        }
        Ok(false)
    }

    fn open_element(&mut self, tag: &BytesStart<'_>) -> Result<()> {
        let depth = self.elements.len();
        ensure!(depth < MAX_DEPTH && self.names.len() < MAX_TOKEN_BYTES, "elements are nested over {MAX_DEPTH} deep");
        let (names_length, path_length, text_length) = (self.names.len(), self.path.len(), self.text.len());
        self.elements.push(OpenElement { names_length, path_length, text_length });
        self.names.push_str(tag.name().0);
        push_step(&mut self.path, tag.name().0, false);
        let path_length = self.path.len();
        if self.record.is_none() && matches_wildcard(&self.record_pattern, &self.path) {
            (self.record, self.has_record) =
                (Some(OpenRecord { depth, path_length, line: self.line, error: None }), true);
        }
        if self.record.is_none() {
            self.has_other_data |= depth > 0 && !tag.attributes_raw().trim_ascii().is_empty();
            return Ok(());
        }
        if let Err(error) = self.read_attributes(tag) {
            self.reject_record(format!("an attribute cannot be read: {error}"));
        }
        Ok(())
    }

    fn read_attributes(&mut self, tag: &BytesStart<'_>) -> quick_xml::Result<()> {
        let path_length = self.path.len();
        for attribute in tag.attributes() {
            let attribute = attribute?;
            if attribute.key.as_namespace_binding().is_none() {
                let value = attribute.normalized_value(XmlVersion::Implicit1_0)?;
                // A step of `from` without `@` names an attribute too.
                for is_attribute in [true, false] {
                    push_step(&mut self.path, attribute.key.0, is_attribute);
                    self.assign_value(&value);
                    self.path.truncate(path_length);
                }
            }
        }
        Ok(())
    }

    /// Returns whether the element is the record.
    fn close_element(&mut self, name: &str) -> Result<bool> {
        let element = self.elements.pop().with_context(|| format!("</{name:.80}> has no start tag"))?;
        let expected = &self.names[element.names_length..];
        ensure!(name == expected, "expected </{expected:.80}>, found </{name:.80}>");
        let text = std::mem::take(&mut self.text);
        self.assign_value(&text[element.text_length..]);
        self.text = text;
        self.names.truncate(element.names_length);
        self.path.truncate(element.path_length);
        Ok(self.record.as_ref().is_some_and(|record| record.depth == self.elements.len()))
    }

    /// Sets the cells of the columns at the current path.
    fn assign_value(&mut self, value: &str) {
        let Some(record) = &mut self.record else { return };
        let (path, value) = (&self.path[record.path_length..], value.trim());
        for (index, _) in self.column_paths.iter().filter(|(_, column_path)| column_path == path) {
            match self.cells.get(*index) {
                None => self.cells.set_text(*index, value),
                Some(earlier) if earlier == value || value.is_empty() => {}
                Some(_) => _ = record.error.get_or_insert_with(|| format!("the record has several values at .{path}")),
            }
        }
    }

    fn add_text(&mut self, text: &str) -> Result<()> {
        match &self.record {
            Some(OpenRecord { error: None, .. }) => self.text.push_str(text),
            Some(_) => {}
            // Concatenated files have byte-order marks inside, and some Windows tools end a file with Ctrl-Z.
            None if text.trim_matches([' ', '\t', '\n', '\u{feff}', '\x1a']).is_empty() => {}
            None if self.elements.is_empty() => bail!("there is text outside the root element"),
            None => self.has_other_data = true,
        }
        Ok(())
    }

    fn add_reference(&mut self, reference: &BytesRef<'_>) -> Result<()> {
        match (reference.resolve_char_ref(), resolve_predefined_entity(reference)) {
            (Ok(Some(character)), _) => self.add_text(character.encode_utf8(&mut [0; 4]))?,
            (_, Some(text)) => self.add_text(text)?,
            _ => self.reject_record(format!("only XML's own entities are expanded: &{:.80};", &**reference)),
        }
        Ok(())
    }

    fn reject_record(&mut self, reason: String) {
        if let Some(record) = &mut self.record {
            record.error.get_or_insert(reason);
        }
    }
}

fn count_lines(text: &[u8]) -> u64 {
    text.iter().filter(|&&byte| byte == b'\n').count() as u64
}

impl FormatDecoder for XmlDecoder {
    fn feed(&mut self, _: &Stream, bytes: &[u8], visit: &mut RawVisitor<'_>) -> Result<()> {
        let mut input = std::mem::take(&mut self.unparsed);
        input.extend_from_slice(bytes);
        // No character, reference or line terminator spans a `>`.
        if let Some(offset) = memchr::memrchr(b'>', bytes) {
            let parsed_length = self.parse_tokens(&input[..=input.len() - bytes.len() + offset], false, visit)?;
            input.drain(..parsed_length);
        }
        let (line, max_mib) = (self.line, MAX_TOKEN_BYTES >> 20);
        ensure!(input.len() <= MAX_TOKEN_BYTES, "a tag, comment or text on line {line} is longer than {max_mib} MiB");
        self.unparsed = input;
        Ok(())
    }

    fn finish(&mut self, stream: &Stream, visit: &mut RawVisitor<'_>) -> Result<()> {
        let input = std::mem::take(&mut self.unparsed);
        self.parse_tokens(&input, true, visit)?;
        if let Some(element) = self.elements.last() {
            bail!("the document is cut off inside <{:.80}>", &self.names[element.names_length..]);
        }
        ensure!(self.has_record || !self.has_other_data, "no element is at the `record` path {}", stream.record_path);
        Ok(())
    }

    fn get_pending(&self) -> (u64, Vec<u8>) {
        (self.record.as_ref().map_or(self.line, |record| record.line), [&self.raw[..], &self.unparsed].concat())
    }

    fn is_incomplete(&self) -> bool {
        !self.elements.is_empty() || !self.unparsed.trim_ascii().is_empty()
    }
}
