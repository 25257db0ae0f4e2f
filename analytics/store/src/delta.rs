//! The part of the log that other Delta Lake programs read: actions and checkpoints.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, LazyLock};

use anyhow::Result;
use bytes::Bytes;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::arrow::json::ReaderBuilder;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::arrow::arrow_writer::ArrowWriterOptions;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::WriterProperties;
use deltalake_core::kernel::transaction::CommitData;
use deltalake_core::kernel::{Action, Add, Remove};
use deltalake_core::logstore::get_actions;
use deltalake_core::protocol::{DeltaOperation, SaveMode};
use serde_json::{Value, json};

use super::log::LOG_RETENTION;
use super::{DataFile, Layout, Snapshot, Transaction};
use crate::time::{self, HOUR};

/// No other program implements this feature, so the Delta protocol requires them to refuse writes. Reads are unaffected.
const WRITER_FEATURE: &str = "taplineTransactions";
/// Other programs can clean up a log without a commit. This keeps them from deleting commits that are still needed.
const FOREIGN_LOG_RETENTION: &str = "interval 3650 days";

/// The commit file for `transaction` on top of `base`. Its first line is a `commitInfo` with the keys of `metadata`.
pub fn encode_commit(base: &Snapshot, transaction: &Transaction, metadata: HashMap<String, Value>) -> Result<Bytes> {
    let now_ms = time::now() / 1000;
    let mut actions = Vec::new();
    if !base.has_writer_feature {
        actions.push(build_protocol_action()?);
    }
    let layout = transaction.layout.as_ref().unwrap_or(&base.layout);
    if transaction.layout.is_some() || !base.has_writer_feature {
        actions.push(build_metadata_action(&base.id, layout)?);
    }
    let data_change =
        [&transaction.modified, &transaction.expired, &transaction.restored].iter().any(|set| !set.is_empty());
    actions.extend(transaction.remove.iter().map(|path| {
        Action::Remove(Remove {
            path: path.clone(),
            data_change,
            deletion_timestamp: Some(now_ms),
            ..Remove::default()
        })
    }));
    actions.extend(transaction.add.iter().map(|file| build_add_action(layout, file, data_change)));
    let mode = if transaction.remove.is_empty() { SaveMode::Append } else { SaveMode::Overwrite };
    let operation = DeltaOperation::Write { mode, partition_by: None, predicate: None };
    Ok(CommitData::new(actions, operation, metadata, Vec::new()).get_bytes()?)
}

fn build_protocol_action() -> Result<Action> {
    let protocol = json!({"minReaderVersion": 1, "minWriterVersion": 7, "writerFeatures": [WRITER_FEATURE]});
    Ok(Action::Protocol(serde_json::from_value(protocol)?))
}

fn build_metadata_action(table_id: &str, layout: &Layout) -> Result<Action> {
    let file_retention = format!("interval {} hours", LOG_RETENTION / HOUR);
    Ok(Action::Metadata(serde_json::from_value(json!({
        "id": table_id, "format": {"provider": "parquet", "options": {}}, "createdTime": time::now() / 1000,
        "schemaString": serde_json::to_string(&layout.columns)?, "partitionColumns": [],
        "configuration": {
            "delta.logRetentionDuration": FOREIGN_LOG_RETENTION, "delta.deletedFileRetentionDuration": file_retention,
        },
    }))?))
}

fn build_add_action(layout: &Layout, file: &DataFile, data_change: bool) -> Action {
    let (path, size, stats) = (file.path.clone(), file.bytes as i64, Some(format_statistics(layout, file)));
    Action::Add(Add { path, size, stats, data_change, modification_time: time::now() / 1000, ..Add::default() })
}

fn format_statistics(layout: &Layout, file: &DataFile) -> String {
    // Delta's statistics are in milliseconds.
    let bounds = [time::floor(file.time_range.start, 1000), time::floor(file.time_range.end + 998, 1000)];
    let [min, max] = bounds.map(|time| json!({&layout.time: time::rfc3339(time)}));
    json!({"numRecords": file.rows, "minValues": min, "maxValues": max, "nullCount": {&layout.time: 0}}).to_string()
}

/// Whether the actions of `commit` add and remove the same files as `transaction`.
pub fn matches_transaction(commit: &Bytes, transaction: &Transaction) -> bool {
    let Ok(actions) = get_actions(0, commit) else { return false };
    let actual = actions.iter().filter_map(|action| match action {
        Action::Add(add) => Some((&add.path, Some(add.size as u64))),
        Action::Remove(remove) => Some((&remove.path, None)),
        _ => None,
    });
    let added = transaction.add.iter().map(|file| (&file.path, Some(file.bytes)));
    let expected = added.chain(transaction.remove.iter().map(|path| (path, None)));
    actual.collect::<BTreeSet<_>>() == expected.collect()
}

pub fn format_checkpoint_path(version: u64) -> String {
    format!("_delta_log/{version:020}.checkpoint.parquet")
}

/// The actions of a checkpoint, from "Checkpoint Schema" in the Delta protocol, without optional fields.
static CHECKPOINT_SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
    let field = |name: &str, data_type| Field::new(name, data_type, true);
    let (text, long) = (|name| field(name, DataType::Utf8), |name| field(name, DataType::Int64));
    let (integer, flag) = (|name| field(name, DataType::Int32), |name| field(name, DataType::Boolean));
    let list = |name| Field::new_list(name, text("element"), true);
    let map = |name| Field::new_map(name, "key_value", text("key").with_nullable(false), text("value"), false, true);
    let group = |name, fields: &[Field]| Field::new_struct(name, fields.to_vec(), true);
    let add = [
        text("path"),
        map("partitionValues"),
        long("size"),
        long("modificationTime"),
        flag("dataChange"),
        text("stats"),
    ];
    let metadata = [
        text("id"),
        group("format", &[text("provider"), map("options")]),
        text("schemaString"),
        list("partitionColumns"),
        long("createdTime"),
        map("configuration"),
    ];
    Arc::new(Schema::new(vec![
        group("txn", &[text("appId"), long("version")]),
        group("add", &add),
        group("remove", &[text("path"), long("deletionTimestamp"), flag("dataChange")]),
        group("metaData", &metadata),
        group("protocol", &[integer("minReaderVersion"), integer("minWriterVersion"), list("writerFeatures")]),
    ]))
});

/// Writes Delta's checkpoint from a few files at a time. The library's writer needs the whole table in memory.
pub struct CheckpointEncoder(ArrowWriter<Vec<u8>>);

impl CheckpointEncoder {
    pub fn new(snapshot: &Snapshot) -> Result<Self> {
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
        let mut encoder = Self(ArrowWriter::try_new_with_options(Vec::new(), CHECKPOINT_SCHEMA.clone(), options)?);
        encoder.add_actions([build_protocol_action()?, build_metadata_action(&snapshot.id, &snapshot.layout)?])?;
        Ok(encoder)
    }

    pub fn add_files(&mut self, layout: &Layout, files: &[DataFile]) -> Result<()> {
        self.add_actions(files.iter().map(|file| build_add_action(layout, file, false)))
    }

    fn add_actions(&mut self, actions: impl IntoIterator<Item = Action>) -> Result<()> {
        let mut json = Vec::new();
        actions.into_iter().try_for_each(|action| serde_json::to_writer(&mut json, &action))?;
        for batch in ReaderBuilder::new(CHECKPOINT_SCHEMA.clone()).build(&json[..])? {
            self.0.write(&batch?)?;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Bytes> {
        Ok(self.0.into_inner()?.into())
    }
}
