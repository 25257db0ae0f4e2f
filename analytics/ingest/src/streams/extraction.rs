//! Columns that take a part of a cell or of the file's name.

use super::Stream;
use super::decode::Cells;
use super::group_pattern::{GroupPattern, SearchState};
use super::value::Rejection;

pub struct Extractor {
    /// The index of each column with `parameter` or `extract`, and the state of the latter.
    columns: Vec<(usize, Option<SearchState>)>,
    /// The index and the value of each column with `file_name`.
    file_values: Vec<(usize, String)>,
}

impl Extractor {
    pub fn new(stream: &Stream) -> Self {
        let columns = stream.columns.iter().enumerate();
        let columns = columns.filter(|(_, column)| column.parameter.is_some() || column.extract.is_some());
        let columns = columns.map(|(index, column)| (index, column.extract.as_ref().map(GroupPattern::create_state)));
        Self { columns: columns.collect(), file_values: Vec::new() }
    }

    /// Only the last component of `path` is searched, so that the result does not depend on the directory.
    pub fn set_file_name(&mut self, stream: &Stream, path: &str) {
        let name = path.rsplit('/').next().unwrap_or(path);
        let values = stream.columns.iter().enumerate().filter_map(|(index, column)| {
            let pattern = column.file_name.as_ref()?;
            Some((index, name[pattern.find_group(&mut pattern.create_state(), name)].to_owned()))
        });
        self.file_values = values.collect();
    }

    /// Receipts store hashes of the result, so it must never change. It is empty without `file_name` columns.
    pub fn encode_file_values(&self) -> Vec<u8> {
        self.file_values.iter().flat_map(|(_, value)| value.bytes().chain([0])).collect()
    }

    #[inline]
    pub fn apply(&mut self, stream: &Stream, cells: &mut Cells) {
        self.file_values.iter().for_each(|(index, value)| cells.set_text(*index, value));
        for (index, state) in &mut self.columns {
            let column = &stream.columns[*index];
            if let (Some(name), Some(url)) = (&column.parameter, cells.get(*index)) {
                let value = find_parameter(url, name).unwrap_or_default();
                if value.contains(char::REPLACEMENT_CHARACTER) {
                    let reason = format!("`{}` is not UTF-8 once it is percent-decoded", column.name);
                    cells.error.get_or_insert(Rejection::from_unreadable(reason));
                }
                cells.set_text(*index, &value);
            }
            if let (Some(pattern), Some(state), Some(text)) = (&column.extract, state, cells.get(*index)) {
                cells.select_range(*index, pattern.find_group(state, text));
            }
        }
    }
}

/// Returns the first value of the parameter `name` in a URL, a request target or a bare query string.
fn find_parameter(url: &str, name: &str) -> Option<String> {
    let url = url.split('#').next()?;
    let is_bare_query = url.find(['/', '?', '=']).is_some_and(|offset| url[offset..].starts_with('='));
    let query = if is_bare_query { url } else { url.split_once('?')?.1 };
    url::form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}
