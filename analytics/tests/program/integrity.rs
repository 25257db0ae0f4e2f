//! Damaged files, `verify` and `repair`, and writes by other Delta programs.

use std::fs;
use std::path::{Path, PathBuf};

use deltalake_core::DeltaTableBuilder;
use deltalake_core::kernel::transaction::CommitBuilder;
use deltalake_core::protocol::{DeltaOperation, SaveMode};
use tapline_analytics_store::{Location, Store};

use crate::import::import_content;
use crate::support::{StoreFixture, build_request, run_command, to_json_lines};

const COUNT: &str = "SELECT count(subscriber) FROM records";
const USAGE: &str = "SELECT users, loss FROM usage_5m WHERE dimension = 'all' ORDER BY window_start";

/// Three imports of one record each, in consecutive windows. Also returns the commit that adds the second.
fn create_fixture() -> (StoreFixture, PathBuf) {
    let fixture = StoreFixture::new(&[]);
    for (index, subscriber) in (0..).zip(["a", "b", "c"]) {
        fixture.import(&[build_request(index * 300, subscriber)]);
    }
    let commit = find_commit(&fixture, "/0005-");
    (fixture, commit)
}

fn list_commits(fixture: &StoreFixture) -> Vec<PathBuf> {
    let entries = fs::read_dir(fixture.path("store/records/_delta_log")).unwrap().map(|entry| entry.unwrap().path());
    let mut commits: Vec<_> =
        entries.filter(|path| path.extension().is_some_and(|extension| extension == "json")).collect();
    commits.sort();
    commits
}

fn find_commit(fixture: &StoreFixture, text: &str) -> PathBuf {
    list_commits(fixture).into_iter().find(|path| fs::read_to_string(path).unwrap().contains(text)).unwrap()
}

fn find_data_file(fixture: &StoreFixture, table: &str, prefix: &str) -> PathBuf {
    fixture.list_parquet_files(table).into_iter().find(|path| get_file_name(path).starts_with(prefix)).unwrap()
}

fn get_file_name(path: &Path) -> &str {
    path.file_name().unwrap().to_str().unwrap()
}

fn assert_reported(fixture: &StoreFixture, sql: &str, path: &Path) {
    let stderr = fixture.run_with_status(1, &["query", sql]);
    assert!(stderr.contains(get_file_name(path)) && stderr.contains("is damaged"), "{stderr}");
    let stdout = String::from_utf8(run_command(1, &mut fixture.command(&["verify"])).stdout).unwrap();
    assert!(stdout.contains(get_file_name(path)), "{stdout}");
}

fn repair_and_verify(fixture: &StoreFixture) {
    fixture.run_with_status(0, &["repair"]);
    fixture.run_with_status(0, &["verify"]);
}

#[test]
fn a_missing_or_altered_commit_is_an_error_and_is_restored_from_its_copy() {
    let (fixture, middle) = create_fixture();
    let commits = list_commits(&fixture);
    for path in [&commits[0], &middle, commits.last().unwrap()] {
        fs::remove_file(path).unwrap();
        assert_reported(&fixture, COUNT, path);
        assert!(fixture.run_with_status(1, &["import", "input"]).contains("is damaged") && !path.exists());
        repair_and_verify(&fixture);
    }
    fs::write(&middle, fs::read_to_string(&middle).unwrap().replace("\"rows\":1", "\"rows\":3")).unwrap();
    assert_reported(&fixture, COUNT, &middle);
    repair_and_verify(&fixture);
    assert_eq!([fixture.query_csv(COUNT), fixture.query_csv(USAGE)], ["3", "1,false 1,false 1,false"]);
}

#[test]
fn a_commit_without_a_copy_is_skipped_and_its_window_gets_loss() {
    let (fixture, middle) = create_fixture();
    fs::remove_dir_all(fixture.path("store/records/_tapline_log")).unwrap();
    fs::remove_file(&middle).unwrap();
    assert_reported(&fixture, COUNT, &middle);
    repair_and_verify(&fixture);
    fixture.import(&[build_request(900, "d")]);
    assert_eq!([fixture.query_csv(COUNT), fixture.query_csv(USAGE)], ["3", "1,false 0,true 1,false 1,false"]);
    assert_eq!(fs::read_dir(fixture.path("store/records/_damaged")).unwrap().count(), 1);
}

#[test]
fn a_lost_compaction_commit_duplicates_no_row() {
    let (fixture, _) = create_fixture();
    fixture.import(&[build_request(7200, "d")]);
    let compaction = find_commit(&fixture, "{\"remove\"");
    // The next compaction copies the output of the lost one.
    fixture.import(&[build_request(1, "late")]);
    fs::remove_dir_all(fixture.path("store/records/_tapline_log")).unwrap();
    fs::remove_file(compaction).unwrap();
    repair_and_verify(&fixture);
    assert_eq!(fixture.query_csv("SELECT subscriber FROM records ORDER BY time"), "a late b c d");
}

#[test]
fn a_damaged_data_file_is_an_error_and_jobs_continue_after_repair() {
    let (fixture, _) = create_fixture();
    let path = find_data_file(&fixture, "records", "0005");
    let (original, mut random) = (fs::read(&path).unwrap(), fastrand::Rng::with_seed(1));
    for _ in 0..3 {
        let mut content = original.clone();
        content[random.usize(..original.len())] ^= 1 << random.u8(..8);
        fs::write(&path, content).unwrap();
        assert_reported(&fixture, COUNT, &path);
    }
    fs::write(&path, &original[..original.len() / 2]).unwrap();
    assert_reported(&fixture, COUNT, &path);
    // A job's output is recomputed, so it loses nothing.
    fs::remove_file(find_data_file(&fixture, "summary_parts", "0000")).unwrap();
    repair_and_verify(&fixture);
    fixture.import(&[build_request(301, "late")]);
    assert_eq!(fixture.query_csv(USAGE), "1,false 1,true 1,false");
    assert_eq!(fixture.query_csv("SELECT users, loss FROM usage_1d WHERE dimension = 'all'"), "3,true");
}

#[test]
fn importing_a_file_again_restores_the_records_that_repair_removed() {
    let (fixture, content) =
        (StoreFixture::new(&[]), to_json_lines(&[build_request(0, "a"), build_request(86_400, "b")]));
    import_content(&fixture, &content).unwrap();
    for _ in 0..2 {
        fs::remove_file(fixture.list_parquet_files("records").iter().min().unwrap()).unwrap();
        fixture.run_with_status(0, &["repair"]);
        assert_eq!([(); 2].map(|()| import_content(&fixture, &content).unwrap().added), [1, 0]);
    }
    assert_eq!(fixture.query_csv("SELECT subscriber FROM records ORDER BY time"), "a b");
}

#[tokio::test]
async fn a_damaged_snapshot_is_rebuilt_and_other_programs_can_read_but_not_write() -> anyhow::Result<()> {
    let (fixture, _) = create_fixture();
    let store = Store::open(Location::parse(fixture.path("store").to_str().unwrap(), false)?, 32 << 20)?;
    store.get_table("records").await?.unwrap().write_checkpoint().await?;
    let snapshot_path = fs::read_dir(fixture.path("store/records/_tapline"))?.next().unwrap()?.path();
    fs::write(&snapshot_path, "")?;
    assert_reported(&fixture, COUNT, &snapshot_path);
    repair_and_verify(&fixture);
    assert_eq!(fixture.query_csv(COUNT), "3");

    let url = url::Url::from_directory_path(fixture.path("store/records")).unwrap();
    let table = DeltaTableBuilder::from_url(url)?.load().await?;
    assert_eq!(table.get_file_uris()?.count(), 3);
    let operation = DeltaOperation::Write { mode: SaveMode::Append, partition_by: None, predicate: None };
    let commit = CommitBuilder::default().build(Some(table.snapshot()?), table.log_store(), operation);
    assert!(commit.await.is_err_and(|error| error.to_string().contains("taplineTransactions")));
    Ok(())
}
