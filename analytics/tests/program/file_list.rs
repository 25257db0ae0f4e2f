//! Merging, manifests and updates of a table, compared with a model of its rows.

use std::collections::BTreeSet;
use std::fs;
use std::sync::Arc;

use anyhow::Result;
use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use datafusion::arrow::datatypes::{Int64Type, TimestampMicrosecondType};
use datafusion::prelude::{DataFrame, Expr, ident, lit};
use deltalake_core::DeltaTableBuilder;
use tapline_analytics_store::time::{DAY, HOUR, Micros, TimeRange};
use tapline_analytics_store::{Layout, Location, Store, Table, Transaction, timestamp, timestamp_type};

use crate::support::StoreFixture;

/// With so little memory, a file of 300 rows is too large to merge.
const TINY_MEMORY: usize = 64 << 10;

/// The key, the time and a value.
type Row = (Option<String>, Micros, i64);

fn build_batch(rows: &[Row]) -> RecordBatch {
    let times = TimestampMicrosecondArray::from_iter_values(rows.iter().map(|row| row.1));
    let columns: [(_, ArrayRef); _] = [
        ("key", Arc::new(StringArray::from_iter(rows.iter().map(|row| row.0.as_deref())))),
        ("time", Arc::new(times.with_data_type(timestamp_type()))),
        ("value", Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.2)))),
        ("unused", Arc::new(StringArray::new_null(rows.len()))),
    ];
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, column)| (name, column, true))).unwrap()
}

fn list_rows(batch: &RecordBatch) -> Vec<Row> {
    let (keys, values) = (batch["key"].as_string::<i32>(), batch["value"].as_primitive::<Int64Type>().values());
    let times = batch["time"].as_primitive::<TimestampMicrosecondType>().values();
    keys.iter().zip(times).zip(values).map(|((key, &time), &value)| (key.map(Into::into), time, value)).collect()
}

/// The keys share a prefix that is longer than the one by which rows are sorted first.
fn format_key(number: u32) -> String {
    format!("subscriber.with.a.long.name.{number}")
}

fn generate_rows(random: &mut fastrand::Rng, row_count: usize, key_count: u32, time_range: TimeRange) -> Vec<Row> {
    let generate_row = |_| {
        let key = Some(random.u32(..key_count)).filter(|&number| number > 0).map(format_key);
        (key, random.i64(time_range.start..time_range.end), random.i64(0..))
    };
    (0..row_count).map(generate_row).collect()
}

async fn open_table(fixture: &StoreFixture, memory: usize) -> Result<(Arc<Store>, Arc<Table>)> {
    let store = Store::open(Location::parse(fixture.path("store").to_str().unwrap(), true)?, memory)?;
    let layout = Layout::new(&build_batch(&[]).schema(), "time", None)?.indexed_by(&["key".into()])?;
    let table = store.declare_table("rows", &layout).await?;
    Ok((store, table))
}

async fn append_rows(table: &Table, rows: &[Row]) -> Result<()> {
    let mut writer = table.create_writer(&table.get_cached_snapshot().await?.layout);
    writer.push(build_batch(rows)).await?;
    let staged = writer.finish().await?;
    let build = |_: &_| {
        Ok(Transaction { modified: staged.modified.clone(), watermark: Some(9 * DAY), ..Transaction::default() })
    };
    table.commit_files(staged.files.clone(), build).await
}

/// Appends 20 files to each of the first `day_count` days, and returns their rows.
async fn fill_days(table: &Table, random: &mut fastrand::Rng, day_count: i64) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for start in (0..day_count * 20).map(|index| index / 20 * DAY + index % 20 * HOUR) {
        let file_rows = generate_rows(random, 300, 50, TimeRange::containing(start, HOUR / 12));
        append_rows(table, &file_rows).await?;
        rows.extend(file_rows);
    }
    table.compact().await.map(|()| rows)
}

async fn scan_table(table: &Table, filter: Expr) -> Result<DataFrame> {
    let snapshot = table.load_snapshot().await?;
    let provider = table.scan(&snapshot.layout, snapshot.files.values())?.provider(false);
    Ok(table.get_resources().create_session(1).read_table(provider)?.filter(filter)?)
}

async fn read_rows(table: &Table, filter: Expr) -> Result<Vec<Row>> {
    Ok(scan_table(table, filter).await?.collect().await?.iter().flat_map(list_rows).collect())
}

fn sort_rows(mut rows: Vec<Row>) -> Vec<Row> {
    rows.sort();
    rows
}

#[tokio::test]
async fn merged_files_are_sorted_and_a_key_finds_its_rows() -> Result<()> {
    let (fixture, mut random) = (StoreFixture::new(&[]), fastrand::Rng::with_seed(1));
    let ((_, table), mut model) = (open_table(&fixture, 1 << 30).await?, Vec::new());
    for row_count in [1, 2048, 8193, 60_000, 70_000] {
        let rows = generate_rows(&mut random, row_count, 5000, TimeRange::new(0, HOUR));
        append_rows(&table, &rows).await?;
        model.extend(rows);
    }
    let version = table.load_snapshot().await?.version;
    table.compact_up_to(version - 1).await?;
    let snapshot = table.load_snapshot().await?;
    let appended = snapshot.list_appended_files(version - 1, TimeRange::ALL).unwrap();
    assert_eq!(appended.iter().map(|file| file.rows).sum::<u64>(), 70_000);

    table.compact().await?;
    let (snapshot, rows) = (table.load_snapshot().await?, read_rows(&table, lit(true)).await?);
    assert_eq!((snapshot.file_count(), snapshot.list_appended_files(version - 1, TimeRange::ALL)), (1, None));
    assert_eq!(snapshot.list_appended_files(version, TimeRange::ALL), Some(Vec::new()));
    assert!(rows.is_sorted_by_key(|(key, time, _)| (key.clone(), *time)));
    model.sort();
    assert!(sort_rows(rows) == model);
    model.retain(|row| row.0 == Some(format_key(999)));
    assert_eq!(sort_rows(read_rows(&table, ident("key").eq(lit(format_key(999)))).await?), model);
    Ok(())
}

#[tokio::test]
async fn a_table_with_manifests_agrees_with_a_model_and_with_the_delta_library() -> Result<()> {
    let (fixture, mut random) = (StoreFixture::new(&[]), fastrand::Rng::with_seed(2));
    let (store, table) = open_table(&fixture, TINY_MEMORY).await?;
    let mut model = fill_days(&table, &mut random, 3).await?;
    assert_eq!((table.load_snapshot().await?.files.len(), table.load_snapshot().await?.file_count()), (3, 60));
    for step in 0..10 {
        let (snapshot, key) = (table.load_snapshot().await?, format_key(random.u32(1..50)));
        let hour = TimeRange::containing(DAY * random.i64(1..3) + HOUR * random.i64(0..20), HOUR);
        let is_in_hour = |row: &Row| hour.overlaps(TimeRange::containing(row.1, 1));
        let is_selected = |row: &Row| is_in_hour(row) && row.0.as_ref() == Some(&key);
        match step % 5 {
            0 => {
                let rows = generate_rows(&mut random, 5, 50, hour);
                append_rows(&table, &rows).await?;
                model.extend(rows);
            }
            1 => {
                // Deletes the odd values, and changes half of the even ones.
                let edit = |row: Row| (row.2 % 2 == 0).then_some((row.0, row.1, row.2 & !2));
                let edit_batch =
                    |batch| Ok(build_batch(&list_rows(&batch).into_iter().filter_map(edit).collect::<Vec<_>>()));
                let changed_count = table.update_rows(hour, ident("key").eq(lit(&*key)), edit_batch).await?;
                assert_eq!(changed_count, model.iter().filter(|row| is_selected(row) && row.2 % 4 != 0).count() as u64);
                assert!(table.load_snapshot().await?.list_appended_files(snapshot.version, hour).is_none());
                model =
                    model.into_iter().filter_map(|row| if is_selected(&row) { edit(row) } else { Some(row) }).collect();
            }
            2 => {
                let (replaced, window) =
                    (snapshot.files_in(hour).collect::<Vec<_>>(), TimeRange::containing(hour.start, HOUR / 24));
                let staged = table.rewrite(&snapshot.layout, &replaced, Some(window)).await?;
                let remove: Vec<_> = replaced.iter().map(|file| file.path.clone()).collect();
                table
                    .commit_files(staged.files, |_| {
                        Ok(Transaction { remove: remove.clone(), ..Transaction::default() })
                    })
                    .await?;
                model.retain(|row| !window.overlaps(TimeRange::containing(row.1, 1)));
            }
            3 => {
                let (cutoff, old_count) = (step * 3 * HOUR + HOUR / 24, model.len());
                model.retain(|row| row.1 >= cutoff);
                assert_eq!(table.expire(&snapshot, cutoff).await?, (old_count - model.len()) as u64);
            }
            _ => table.write_checkpoint().await?,
        }
        table.compact().await?;
        table.vacuum(0).await?;
        model.sort();
        let (_, reopened) = open_table(&fixture, TINY_MEMORY).await?;
        assert!(sort_rows(read_rows(&reopened, lit(true)).await?) == model, "step {step}");
        assert_eq!(scan_table(&reopened, lit(true)).await?.count().await?, model.len());

        let files = table.list_data_files(&*table.load_snapshot().await?, TimeRange::ALL).await?;
        let paths: BTreeSet<_> = files.iter().map(|file| fixture.path("store/rows").join(&file.path)).collect();
        assert_eq!(paths, fixture.list_parquet_files("rows").into_iter().collect(), "step {step}");
        let url = url::Url::from_directory_path(fixture.path("store/rows")).unwrap();
        let delta_table = DeltaTableBuilder::from_url(url)?.load().await?;
        assert_eq!(paths, delta_table.get_file_uris()?.map(Into::into).collect(), "step {step}");
    }
    assert!(store.verify_table("rows").await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_query_reads_only_the_manifests_of_its_days_and_repair_restores_them() -> Result<()> {
    let fixture = StoreFixture::new(&[]);
    let (store, table) = open_table(&fixture, TINY_MEMORY).await?;
    fill_days(&table, &mut fastrand::Rng::with_seed(3), 2).await?;
    let manifests: Vec<_> =
        table.load_snapshot().await?.files.keys().map(|path| fixture.path("store/rows").join(path)).collect();

    // Only the file that no manifest names is an orphan.
    fixture.write("store/rows/1970-01-01/0000-orphan.parquet", "");
    for path in fixture.list_parquet_files("rows").iter().chain(&manifests) {
        fs::File::open(path)?.set_modified(std::time::UNIX_EPOCH)?;
    }
    table.delete_orphan_files().await?;
    assert_eq!(fixture.list_parquet_files("rows").len(), 40);

    fs::write(&manifests[0], fs::read_to_string(&manifests[0])?.replace("\"rows\":300", "\"rows\":301"))?;
    assert_eq!(read_rows(&table, ident("time").gt_eq(lit(timestamp(DAY)))).await?.len(), 6000);
    let error = read_rows(&table, lit(true)).await.unwrap_err();
    assert!(format!("{error:#}").contains("is damaged"), "{error:#}");
    assert_eq!(store.verify_table("rows").await?.len(), 1);
    assert!(store.repair_table("rows").await?.lost.is_empty());
    assert_eq!(read_rows(&table, lit(true)).await?.len(), 12_000);

    // The commit that wrote the last manifest is lost, with its copy.
    let version = table.load_snapshot().await?.version;
    append_rows(&table, &[(None, 5 * DAY, 0)]).await?;
    for directory in ["_delta_log", "_tapline_log"] {
        fs::remove_file(fixture.path(&format!("store/rows/{directory}/{version:020}.json")))?;
    }
    assert!(store.repair_table("rows").await?.lost.is_empty());
    assert_eq!(read_rows(&open_table(&fixture, TINY_MEMORY).await?.1, lit(true)).await?.len(), 12_001);
    Ok(())
}
