//! The dimensions of the usage and quality tables.

use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tapline_analytics_store::{Layout, Scan, Snapshot, Store, is_table_name};
use tapline_record::{Field, Privacy};

use crate::engine::{self, Engine};

/// The marker of `records` that holds the custom dimensions.
pub const MARKER: &str = "dimensions";
/// The dimension that has one row for all records.
pub const TOTAL: &str = "all";
const MAX_CUSTOM_DIMENSIONS: usize = 50;

/// Each name and its expression.
const BUILT_IN: [(&str, &str); 12] = [
    (TOTAL, "''"),
    ("terminal", "terminal"),
    ("domain", "domain"),
    ("service", "service"),
    ("cell", "cell"),
    ("region", "region"),
    ("nas", "nas"),
    ("application", "application"),
    ("category", "category"),
    ("remote_asn", "remote_asn"),
    ("remote_network", "remote_network"),
    ("ip_version", "CASE WHEN client_ip LIKE '%:%' THEN '6' WHEN client_ip IS NOT NULL THEN '4' END"),
];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dimension {
    pub name: String,
    /// SQL over the columns of `records`. Its value, cast to text, is the row's `value`; null becomes the empty text.
    pub expression: String,
}

impl FromStr for Dimension {
    type Err = anyhow::Error;

    /// Parses `COLUMN` or `NAME=SQL`.
    fn from_str(text: &str) -> Result<Self> {
        let (name, expression) = text.split_once('=').unwrap_or((text, text));
        let (name, expression) = (name.trim().to_ascii_lowercase(), expression.trim().to_owned());
        ensure!(
            is_table_name(&name),
            "write a dimension as COLUMN or NAME=SQL, with a name of a-z, 0-9 and _, not {text:?}"
        );
        let privacy = Field::from_name(expression.trim_matches('"')).map(Field::privacy);
        ensure!(
            !matches!(privacy, Some(Privacy::Identifier)),
            "the dimension {name} would put {expression}, which identifies a person, into tables that every user can \
             read and `erase` does not change; subscribers_1h has the usage of each subscriber"
        );
        Ok(Self { name, expression })
    }
}

pub(crate) fn get_custom_dimensions(records: &Snapshot) -> Result<Vec<Dimension>> {
    Ok(records.get_marker(MARKER)?.unwrap_or_default())
}

pub(crate) fn add_built_in(custom: &[Dimension]) -> Vec<Dimension> {
    let built_in = BUILT_IN.map(|(name, expression)| Dimension { name: name.into(), expression: expression.into() });
    [&built_in, custom].concat()
}

/// The built-in dimensions, of which `all` is the first, and then the store's own.
pub async fn load_dimensions(store: &Store) -> Result<Vec<Dimension>> {
    let Some(records) = store.get_table(crate::RECORDS_TABLE).await? else { return Ok(add_built_in(&[])) };
    Ok(add_built_in(&get_custom_dimensions(&*records.get_cached_snapshot().await?)?))
}

/// The names of [`load_dimensions`].
pub async fn list_dimensions(store: &Store) -> Result<Vec<String>> {
    Ok(load_dimensions(store).await?.into_iter().map(|dimension| dimension.name).collect())
}

pub(crate) async fn validate_dimensions(store: &Store, records: &Layout, custom: &[Dimension]) -> Result<()> {
    ensure!(
        custom.len() <= MAX_CUSTOM_DIMENSIONS,
        "a store can have up to {MAX_CUSTOM_DIMENSIONS} dimensions of its own"
    );
    let dimensions = add_built_in(custom);
    for (index, Dimension { name, expression }) in dimensions.iter().enumerate().skip(BUILT_IN.len()) {
        ensure!(dimensions[..index].iter().all(|other| other.name != *name), "there already is a dimension {name}");
        let session = Engine::create_local_session(store, 1);
        let empty = Scan::new(store.location.origin()?, records.clone(), Vec::new());
        session.register_table(crate::RECORDS_TABLE, empty.provider(true))?;
        // As an aggregate's argument, which is how the job uses it.
        let sql = format!("SELECT max(CAST(({expression}) AS VARCHAR)) FROM records");
        let plan = async { anyhow::Ok(engine::plan(&session, &sql).await?.create_physical_plan().await?) };
        plan.await.with_context(|| format!("in the dimension {name}"))?;
    }
    Ok(())
}
