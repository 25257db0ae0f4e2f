//! Commits against an object store that fails, times out and succeeds late, from processes that crash.

use std::io::Read;
use std::sync::Arc;

use anyhow::{Result, ensure};
use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, TimestampMicrosecondArray};
use datafusion::arrow::datatypes::Int64Type;
use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use deltalake_core::kernel::transaction::CommitBuilder;
use deltalake_core::kernel::{Action, Add, DataType};
use deltalake_core::logstore::{StorageConfig, default_logstore};
use deltalake_core::protocol::{DeltaOperation, SaveMode};
use object_store::ObjectStoreExt;
use object_store::path::Path;
use tapline_analytics_ingest::records;
use tapline_analytics_store::time::{DAY, TimeRange};
use tapline_analytics_store::{Conflict, Layout, Location, Snapshot, Store, Table, Transaction, timestamp_type};

use crate::faulty_store::{Fault, FaultyStore, Server};

const HISTORY_COUNT: u64 = 1000;
/// The rows 0 up to this number come from a source that all writers read, as instances read a Kafka partition.
const SOURCE_LENGTH: i64 = 4;

fn build_batch(id: i64) -> RecordBatch {
    let time: ArrayRef = Arc::new(TimestampMicrosecondArray::from(vec![id]).with_data_type(timestamp_type()));
    RecordBatch::try_from_iter([("time", time), ("id", Arc::new(Int64Array::from(vec![id])))]).unwrap()
}

fn open_store(client: &FaultyStore) -> Result<Arc<Store>> {
    Store::open(Location::new("s3://bucket/store".parse()?, Arc::new(client.clone()))?, 32 << 20)
}

async fn open_table(store: &Store) -> Result<Arc<Table>> {
    store.declare_table("rows", &Layout::new(&build_batch(0).schema(), "time", None)?).await
}

async fn append_row(table: &Table, id: i64, build: impl FnMut(&Snapshot) -> Result<Transaction>) -> Result<()> {
    let mut writer = table.create_writer(&table.get_cached_snapshot().await?.layout);
    writer.push(build_batch(id)).await?;
    table.commit_files(writer.finish().await?.files, build).await
}

/// Appends the source's next row together with its offset, and returns the row. `None` at the end of the source.
async fn append_from_source(table: &Table) -> Result<Option<i64>> {
    let get_offset = |snapshot: &Snapshot| anyhow::Ok(snapshot.get_marker::<i64>("offset")?.unwrap_or(0));
    let offset = get_offset(&*table.load_snapshot().await?)?;
    if offset == SOURCE_LENGTH {
        return Ok(None);
    }
    let build = |newest: &Snapshot| {
        ensure!(get_offset(newest)? == offset, Conflict);
        let mut transaction = Transaction { watermark: Some(2 * DAY), ..Transaction::default() };
        transaction.set_marker("offset", offset + 1);
        Ok(transaction)
    };
    append_row(table, offset, build).await.map(|()| Some(offset))
}

/// The sorted rows of the table, as a new process without faults finds them.
async fn read_rows(server: &Arc<Server>) -> Result<Vec<i64>> {
    server.advance(u32::MAX).await;
    let store = open_store(&FaultyStore::new(server, |_, _| None))?;
    let mut rows = Vec::new();
    for path in open_table(&store).await?.load_snapshot().await?.files.keys() {
        let content = server.objects.get(&format!("store/rows/{path}").into()).await?.bytes().await?;
        for batch in ParquetRecordBatchReader::try_new(content, 1024)? {
            rows.extend(batch?.column(1).as_primitive::<Int64Type>().values());
        }
    }
    rows.sort();
    Ok(rows)
}

fn connect_with_random_faults(server: &Arc<Server>, mut random: fastrand::Rng) -> FaultyStore {
    FaultyStore::new(server, move |_, is_create| {
        let delay = random.u32(1..=4) * random.choice([1, 1, 5]).unwrap();
        let crash = Fault::Crash(random.bool().then_some(delay));
        let faults = [Fault::Error, Fault::Timeout, Fault::LateSuccess(delay), Fault::ConflictWithSelf(delay), crash];
        (random.u8(..100) < if is_create { 25 } else { 3 }).then(|| random.choice(faults).unwrap())
    })
}

/// Runs random operations, restarting after each crash, and returns the rows whose commits were acknowledged.
async fn run_writer(server: &Arc<Server>, mut random: fastrand::Rng, first_id: i64) -> Result<Vec<i64>> {
    let mut client = connect_with_random_faults(server, random.fork());
    let (mut store, mut acknowledged) = (open_store(&client)?, Vec::new());
    for id in first_id..first_id + 6 {
        let operation = async {
            let table = open_table(&store).await?;
            match random.u8(..120) {
                0 => table.write_checkpoint().await.map(|()| None),
                1..8 => table.compact().await.map(|()| None),
                8..24 => table.vacuum(0).await.map(|()| None),
                24..28 => table.delete_orphan_files().await.map(|()| None),
                28..64 => append_row(&table, id, |_| Ok(Transaction::default())).await.map(|()| Some(id)),
                _ => append_from_source(&table).await,
            }
        };
        acknowledged.extend(operation.await.ok().flatten());
        if client.has_crashed() {
            client = connect_with_random_faults(server, random.fork());
            store = open_store(&client)?;
        }
    }
    Ok(acknowledged)
}

#[tokio::test]
async fn every_acknowledged_row_is_stored_exactly_once_in_random_histories() -> Result<()> {
    let (mut acknowledged_count, mut unacknowledged_count) = (0, 0);
    for seed in 0..HISTORY_COUNT {
        let (server, mut random) = (Arc::<Server>::default(), fastrand::Rng::with_seed(seed));
        let writers = [100, 200].map(|first_id| run_writer(&server, random.fork(), first_id));
        let acknowledged = futures::future::try_join_all(writers).await?.concat();
        let rows = read_rows(&server).await.map_err(|error| error.context(format!("seed {seed}")))?;
        assert!(rows.is_sorted_by(|left, right| left < right), "seed {seed}: duplicates in {rows:?}");
        assert!(acknowledged.iter().all(|id| rows.contains(id)), "seed {seed}: {rows:?} lacks one of {acknowledged:?}");

        // The stored offset matches the stored rows, so the source can be resumed.
        let table = open_table(&*open_store(&FaultyStore::new(&server, |_, _| None))?).await?;
        let offset = table.load_snapshot().await?.get_marker("offset")?.unwrap_or(0);
        assert!(
            rows.iter().copied().filter(|&id| id < SOURCE_LENGTH).eq(0..offset),
            "seed {seed}: {rows:?} at {offset}"
        );
        acknowledged_count += acknowledged.len();
        unacknowledged_count += rows.len() - acknowledged.len();
    }
    println!("{acknowledged_count} rows were acknowledged, and {unacknowledged_count} stored without acknowledgement");
    assert!(acknowledged_count > 2000 && unacknowledged_count > 100, "the histories do not exercise the faults");
    Ok(())
}

async fn upgrade_records(client: &FaultyStore) -> Result<Arc<Table>> {
    let table = records::open_writer(&*open_store(client)?).await?.table;
    table.upgrade_format().await?;
    table.compact().await?;
    table.vacuum(0).await?;
    table.write_checkpoint().await.map(|()| table)
}

/// The records as sorted lines of text.
async fn format_records(table: &Table) -> Result<Vec<String>> {
    let rows = table.read_range(&*table.load_snapshot().await?, TimeRange::ALL)?;
    let text = rows.select_columns(&["subscriber", "time", "domain"])?.to_string().await?;
    let mut lines: Vec<_> = text.lines().map(String::from).collect();
    lines.sort();
    Ok(lines)
}

#[tokio::test]
async fn a_crash_at_any_write_of_an_upgrade_from_format_1_loses_nothing() -> Result<()> {
    let fixture = std::fs::File::open(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/store-v1.tar.gz"))?;
    let mut files = Vec::new();
    for entry in tar::Archive::new(flate2::read::GzDecoder::new(fixture)).entries()? {
        let (mut entry, mut content) = (entry?, Vec::new());
        let path = entry.path()?.to_string_lossy().trim_start_matches("./").to_owned();
        if entry.read_to_end(&mut content)? > 0 && path.starts_with("store/records/") {
            files.push((Path::from(path), content));
        }
    }
    for crash_index in 0.. {
        let server = Arc::<Server>::default();
        for (path, content) in &files {
            server.objects.put(path, content.clone().into()).await?;
        }
        let reliable = FaultyStore::new(&server, |_, _| None);
        let expected = format_records(&open_store(&reliable)?.get_table("records").await?.unwrap()).await?;
        assert!(expected.iter().any(|line| line.contains("file109")));
        let mut write_indices = 0..;
        // Every other interrupted write takes effect.
        let crashing = FaultyStore::new(&server, move |_, is_create| {
            (is_create && write_indices.next() == Some(crash_index))
                .then_some(Fault::Crash((crash_index % 2 == 0).then_some(1)))
        });
        let _ = upgrade_records(&crashing).await;
        server.advance(u32::MAX).await;
        let table = upgrade_records(&reliable).await?;
        assert_eq!(format_records(&table).await?, expected, "write {crash_index}");
        assert!(table.load_snapshot().await?.files.values().all(|file| file.checksum.is_some()));
        if !crashing.has_crashed() {
            assert!(crash_index > 5, "the upgrade had only {crash_index} writes");
            break;
        }
    }
    Ok(())
}

/// The first PUT of commit 1 gets 503, its retry gets 409, and the first takes effect `delay` requests later.
fn connect_with_late_commit(server: &Arc<Server>, delay: u32) -> FaultyStore {
    let mut fault = Some(Fault::ConflictWithSelf(delay));
    FaultyStore::new(server, move |path, is_create| fault.take_if(|_| is_create && path.as_ref().ends_with("01.json")))
}

#[tokio::test]
async fn a_commit_that_conflicts_with_its_own_retry_is_acknowledged() -> Result<()> {
    for delay in 1..=4 {
        let server = Arc::default();
        let table = open_table(&*open_store(&connect_with_late_commit(&server, delay))?).await?;
        assert_eq!(append_from_source(&table).await?, Some(0));
        assert_eq!(read_rows(&server).await?, [0]);
    }
    Ok(())
}

/// The reason that the store writes commit files itself. If this fails, the library has been fixed.
#[tokio::test]
async fn the_delta_library_repeats_a_commit_that_conflicts_with_its_own_retry() -> Result<()> {
    let client = Arc::new(connect_with_late_commit(&Arc::default(), 1));
    let log_store = default_logstore(client.clone(), client.clone(), &"memory:///".parse()?, &StorageConfig::default());
    let creation = deltalake_core::DeltaTable::new(log_store.clone()).create();
    let table = creation.with_column("id", DataType::LONG, true, None).await?;
    let add = Action::Add(Add { path: "a.parquet".into(), size: 1, data_change: true, ..Add::default() });
    let operation = DeltaOperation::Write { mode: SaveMode::Append, partition_by: None, predicate: None };
    let commit = CommitBuilder::default().with_actions(vec![add]).build(Some(table.snapshot()?), log_store, operation);
    let reported_version = commit.await.ok().map(|commit| commit.version);
    assert!(client.head(&Path::from("_delta_log/00000000000000000001.json")).await.is_ok());
    assert_eq!(reported_version, Some(2));
    Ok(())
}

#[tokio::test]
async fn a_server_that_ignores_if_none_match_is_refused() -> Result<()> {
    let store = open_store(&FaultyStore::new(&Arc::new(Server::ignoring_conditions()), |_, _| None))?;
    let error = open_table(&store).await.unwrap_err();
    assert!(format!("{error:#}").contains("If-None-Match"), "{error:#}");
    assert!(store.list_tables().await?.is_empty() && store.location.get_write_error().is_some());
    Ok(())
}
