//! The `members_*` tables. They have nearly a row for each visit, so they are views over `records` unless a job, a
//! sink or a retention rule needs them stored.

use std::sync::Arc;

use anyhow::Result;
use datafusion::catalog::TableProvider;
use datafusion::prelude::{ident, lit};
use tapline_analytics_store::calendar::{Calendar, parse_zone};
use tapline_analytics_store::time::{DAY, HOUR, Micros};
use tapline_analytics_store::{SLOT, Store, timestamp};

use crate::definition::Definition;
use crate::engine::Engine;
use crate::functions::windows::{find_window_start, is_in_ranges};
use crate::job::{LOSS, PROVISIONAL, WINDOW_START, align_to_windows};

/// Each table and its period.
pub const TABLES: [(&str, Micros); 3] = [("members_5m", SLOT), ("members_1h", HOUR), ("members_1d", DAY)];
const RECORDS_SQL: &str = include_str!("../sql/members_5m.sql");

pub fn find_job(name: &str) -> Result<Option<Definition>> {
    let fill = |period, finer| include_str!("../sql/members.sql").replace("{period}", period).replace("{finer}", finer);
    let sql = match name {
        "members_5m" => RECORDS_SQL.into(),
        "members_1h" => fill("1h", "5m"),
        "members_1d" => fill("1d", "1h"),
        _ => return Ok(None),
    };
    Definition::parse_built_in(name, &sql).map(Some)
}

/// Returns `None` if `name` is not one of [`TABLES`].
pub async fn create_view(store: &Store, name: &str, use_string_views: bool) -> Result<Option<Arc<dyn TableProvider>>> {
    let Some((_, period)) = TABLES.into_iter().find(|&(table, _)| table == name) else { return Ok(None) };
    let (table, session) = (crate::open_records(store).await?, Engine::create_local_session(store, 1));
    let snapshot = table.get_cached_snapshot().await?;
    let zone = crate::get_zone(&snapshot)?;
    let calendar = Calendar::new(period, parse_zone(&zone)?)?;

    let records =
        session.read_table(table.scan(&snapshot.layout, snapshot.files.values())?.provider(use_string_views))?;
    let records = records.with_column(WINDOW_START, find_window_start(ident(&snapshot.layout.time), period, &zone))?;
    session.register_table(table.name(), records.into_view())?;
    let sql = RECORDS_SQL.replace("SELECT", "SELECT window_start,").replace("GROUP BY", "GROUP BY window_start,");
    let lossy_windows = align_to_windows(&calendar, &snapshot.get_all_loss());
    let closed_until = snapshot.watermark.map_or(Micros::MIN, |watermark| calendar.window(watermark).start);
    let rows = (session.sql(&sql).await?)
        .with_column(LOSS, ident(LOSS).or(is_in_ranges(ident(WINDOW_START), &lossy_windows)))?
        .with_column(PROVISIONAL, ident(WINDOW_START).gt_eq(lit(timestamp(closed_until))))?;
    Ok(Some(rows.into_view()))
}
