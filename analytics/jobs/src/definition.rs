//! A job's SQL file, and the settings in its first comment lines.

use std::path::Path;
use std::{fs, io};

use anyhow::{Context, Result, bail, ensure};
use encoding_rs_io::DecodeReaderBytes;
use serde::{Deserialize, Serialize};
use tapline_analytics_store::calendar::parse_duration;
use tapline_analytics_store::is_table_name;
use tapline_analytics_store::time::{HOUR, Micros};
use tapline_analytics_store::variables::Variables;

/// The name under which a job reads its own last window.
pub const PREVIOUS: &str = "previous";
const MAX_PERIODS: i64 = 10_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Input {
    pub table: String,
    /// Its name in the SQL.
    pub alias: String,
    /// How many periods its window covers, the last of which is the job's own window.
    pub periods: i64,
}

/// How a built-in job takes in rows that were appended to its only input, without reading the earlier ones again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Incremental {
    /// The query's rows for the new input are added to the window's rows.
    Append,
    /// The query reads the window's rows together with the new input, whose columns they have.
    Merge,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Definition {
    pub file: String,
    pub output: String,
    pub period: Micros,
    pub inputs: Vec<Input>,
    /// The columns of [`PREVIOUS`], as in `CREATE TABLE`.
    pub previous: Option<String>,
    /// Whether a window also runs while it is open.
    pub provisional: bool,
    /// The maximum delay before a modified window runs again.
    pub refresh: Micros,
    /// The output's columns that queries filter by.
    pub index: Vec<String>,
    /// Whether one query computes many windows, by grouping on the column `window_start` of its inputs.
    pub is_batched: bool,
    pub incremental: Option<Incremental>,
    /// Of the jobs that are ready to run, those with the highest go first.
    pub priority: i32,
    pub sql: String,
    pub is_built_in: bool,
}

/// The marker by which an output table records the job that computes it.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum StoredDefinition {
    BuiltIn,
    Custom {
        file: String,
        sql: String,
    },
    /// A later `--jobs` directory no longer had the job.
    Retired,
}

impl StoredDefinition {
    pub const MARKER: &str = "job_definition";

    pub fn new(definition: &Definition) -> Self {
        let Definition { file, sql, is_built_in, .. } = definition;
        if *is_built_in { Self::BuiltIn } else { Self::Custom { file: file.clone(), sql: sql.clone() } }
    }
}

impl Definition {
    /// Reads the `.sql` files of `directory`, and expands their variables.
    pub fn read_directory(directory: &Path, variables: &Variables) -> Result<Vec<Self>> {
        let entries =
            fs::read_dir(directory).with_context(|| format!("cannot read the jobs in {}", directory.display()))?;
        let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
        paths.retain(|path| path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("sql")));
        paths.sort();
        let mut jobs = Vec::new();
        for path in paths {
            let (file, name) = (path.display().to_string(), path.file_stem().unwrap_or_default().to_string_lossy());
            if !name.starts_with('.') {
                let text = fs::File::open(&path).and_then(|file| io::read_to_string(DecodeReaderBytes::new(file)));
                let text = text.map_err(Into::into).and_then(|text| variables.expand_sql(&text));
                jobs.push(text.and_then(|text| Self::parse(&file, &name, &text)).context(file)?);
            }
        }
        Ok(jobs)
    }

    pub fn parse(file: &str, name: &str, text: &str) -> Result<Self> {
        Self::parse_text(file, name, text, false)
    }

    pub fn parse_built_in(name: &str, text: &str) -> Result<Self> {
        Self::parse_text(&format!("the built-in job {name}"), name, text, true)
    }

    fn parse_text(file: &str, name: &str, text: &str, is_built_in: bool) -> Result<Self> {
        let sql = text.trim_start_matches('\u{feff}');
        let comments =
            sql.lines().map(str::trim).filter(|line| !line.is_empty()).map_while(|line| line.strip_prefix("--"));
        let settings: Vec<_> = comments.filter_map(|line| line.split_once(':')).collect();
        let get_all = |name: &'static str| {
            let named = settings.iter().filter(move |(key, _)| key.trim().eq_ignore_ascii_case(name));
            named.map(|(_, value)| value.trim())
        };
        let get_one = |name: &'static str| {
            ensure!(get_all(name).count() <= 1, "`{name}` is set twice");
            Ok(get_all(name).next())
        };
        let period = parse_duration(
            get_one("every")?.context("it has no period: begin it with a line such as `-- every: 5m`")?,
        )?;
        ensure!(period > 0, "the period cannot be zero");
        let output = get_one("output")?.unwrap_or(name).to_ascii_lowercase();
        ensure!(is_table_name(&output), "{output:?} cannot name a table: set `-- output:` to a name of a-z, 0-9 and _");
        let inputs = get_all("input").map(|input| Input::parse(input, period)).collect::<Result<Vec<_>>>()?;
        ensure!(!inputs.is_empty(), "it has no input: add a line such as `-- input: records`");
        let get_flag = |name, default| match get_one(name)?.map(str::to_ascii_lowercase).as_deref() {
            None => Ok(default),
            Some("yes" | "true") => Ok(true),
            Some("no" | "false") => Ok(false),
            Some(other) => bail!("`{name}` is yes or no, not {other:?}"),
        };
        let (provisional, is_batched) = (get_flag("provisional", true)?, get_flag("batch", false)?);
        let refresh = get_one("refresh")?.map_or(Ok(HOUR.min(period / 2)), parse_duration)?;
        let previous = get_one(PREVIOUS)?.map(String::from);
        ensure!(
            !is_batched || (previous.is_none() && inputs.iter().all(|input| input.periods == 1)),
            "with `batch`, a job cannot have `previous` or an input of several periods"
        );
        let incremental = get_one("incremental").ok().flatten().filter(|_| is_built_in);
        let incremental =
            incremental.map(|mode| if mode == "append" { Incremental::Append } else { Incremental::Merge });
        let parse_priority =
            |text: &str| text.parse().with_context(|| format!("`priority` is an integer, not {text:?}"));
        let priority = get_one("priority")?.map_or(Ok(0), parse_priority)?;
        let index = get_one("index")?.into_iter().flat_map(|names| names.split(','));
        let index = index.map(|name| name.trim().to_ascii_lowercase()).collect();
        Ok(Self {
            file: file.into(),
            output,
            period,
            inputs,
            previous,
            provisional,
            refresh,
            index,
            is_batched,
            incremental,
            priority,
            sql: sql.into(),
            is_built_in,
        })
    }
}

impl Input {
    /// Reads `TABLE [LENGTH] [as NAME]`.
    fn parse(text: &str, period: Micros) -> Result<Self> {
        let text = text.to_ascii_lowercase();
        let words: Vec<_> = text.split_whitespace().collect();
        let (table, window, alias) = match words[..] {
            [table, ref window @ .., "as", alias] => (table, window, alias),
            [table, ref window @ ..] => (table, window, table),
            [] => bail!("an `input` names no table"),
        };
        ensure!(
            is_table_name(table) && is_table_name(alias),
            "write each input on its own line, as TABLE [LENGTH] [as NAME]"
        );
        let window = if window.is_empty() { period } else { parse_duration(&window.join(" "))? };
        ensure!(
            window % period == 0 && (1..=MAX_PERIODS).contains(&(window / period)),
            "the window of {table} must be from 1 to {MAX_PERIODS} whole periods"
        );
        Ok(Self { table: table.into(), alias: alias.into(), periods: window / period })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_tolerate_a_bom_crlf_and_any_letter_case() {
        let text = "\u{feff}-- Note: busy cells\r\n\r\n--EVERY : 5 min\r\n-- Input: Usage_5m 1h AS recent\r\nSELECT 1\r\n-- every: 1d";
        let job = Definition::parse("f", "Busy", text).unwrap();
        assert_eq!((job.output.as_str(), job.period), ("busy", HOUR / 12));
        assert_eq!(job.inputs, [Input { table: "usage_5m".into(), alias: "recent".into(), periods: 12 }]);
    }
}
