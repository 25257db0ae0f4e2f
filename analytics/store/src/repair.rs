//! Making a damaged table consistent again. Nothing is discarded: each damaged file is kept under `_damaged/`.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::compute::{cast, max, min};
use datafusion::arrow::datatypes::{Field, Schema, TimestampMicrosecondType};
use datafusion::arrow::row::{RowConverter, SortField};
use futures::TryStreamExt;
use object_store::path::Path;

use super::checksum::compute_checksum;
use super::log::{COMMIT_DIRECTORY, Log};
use super::manifest::COPY_SUFFIX;
use super::verify::{InspectedLog, decode_parquet};
use super::writer::{conform_batch, parse_file_time_range};
use super::{Conflict, Damage, DataFile, Layout, Snapshot, Store, Table, Transaction, timestamp_type, to_storage_type};
use crate::time::{MINUTE, TimeRange, TimeRangeSet};

/// The source under which `repair` records lost rows.
pub const REPAIR_LOSS_SOURCE: &str = "repair";
/// The marker that holds the last version that `repair` removed rows from.
pub const REPAIR_MARKER: &str = "repaired";
const QUARANTINE_DIRECTORY: &str = "_damaged";

#[derive(Debug, Default)]
pub struct RepairReport {
    pub damage: Vec<Damage>,
    /// The time ranges in which rows may be lost.
    pub lost: TimeRangeSet,
    /// The time ranges that a lost commit may have modified.
    pub suspect: TimeRangeSet,
}

impl Store {
    /// No other process may write to the table `name` during the repair.
    pub async fn repair_table(&self, name: &str) -> Result<RepairReport> {
        let (log, mut report) = (self.create_log(name), RepairReport::default());
        log.repair(&mut report).await?;
        self.tables.lock().await.remove(name);
        if let Some(table) = self.get_table(name).await? {
            table.remove_damaged_files(&mut report).await?;
        }
        Ok(report)
    }
}

impl Table {
    /// Deletes the files that `repair` has set aside, and returns their number.
    pub async fn delete_quarantined_files(&self) -> Result<usize> {
        let directory = self.log.resolve_path(QUARANTINE_DIRECTORY);
        let files: Vec<_> = self.log.location.objects.list(Some(&directory)).try_collect().await?;
        for file in &files {
            self.log.location.delete(&file.location).await?;
        }
        Ok(files.len())
    }

    async fn remove_damaged_files(&self, report: &mut RepairReport) -> Result<()> {
        self.log.restore_manifests(&*self.load_snapshot().await?, report).await?;
        let damaged = self.find_damaged_files().await?;
        if damaged.is_empty() {
            return Ok(());
        }
        for (file, damage) in &damaged {
            self.log.copy_to_quarantine(&damage.path).await?;
            report.lost.insert(file.time_range);
            report.damage.push(damage.clone());
        }
        let remove: Vec<_> = damaged.into_iter().map(|(file, _)| file.path).collect();
        self.commit(|snapshot| build_repair(snapshot, remove.clone(), report)).await
    }
}

fn build_repair(snapshot: &Snapshot, remove: Vec<String>, report: &RepairReport) -> Result<Transaction> {
    let modified = report.lost.iter().chain(report.suspect.iter()).map(|range| range.align_to(MINUTE)).collect();
    let mut transaction = Transaction { remove, modified, ..Transaction::default() };
    let mut loss = snapshot.get_loss(REPAIR_LOSS_SOURCE)?;
    loss.extend(report.lost.iter());
    transaction.set_loss(REPAIR_LOSS_SOURCE, &loss);
    if !report.lost.is_empty() {
        transaction.set_marker(REPAIR_MARKER, snapshot.version);
    }
    Ok(transaction)
}

impl Log {
    async fn copy_to_quarantine(&self, path: &Path) -> Result<()> {
        if let Some(content) = self.location.get(path).await? {
            // The checksum keeps apart different damage to files of one name.
            let name = format!("{:016x}-{}", compute_checksum(&content), path.filename().unwrap_or_default());
            self.location.create(&self.resolve_path(&format!("{QUARANTINE_DIRECTORY}/{name}")), content).await?;
        }
        Ok(())
    }

    async fn move_to_quarantine(&self, path: &Path) -> Result<()> {
        self.copy_to_quarantine(path).await?;
        self.location.delete(path).await
    }

    async fn repair(&self, report: &mut RepairReport) -> Result<()> {
        let inspected = self.inspect().await?;
        report.damage = inspected.list_damage();
        self.check_recoverable(&inspected).await?;
        for commit in &inspected.commits {
            if let Some(replacement) = &commit.replacement {
                let path = self.get_commit_path(commit.version);
                self.move_to_quarantine(&path).await?;
                ensure!(self.location.create(&path, replacement.clone()).await?, Conflict);
            }
        }
        for damage in &inspected.damaged_checkpoints {
            self.move_to_quarantine(&damage.path).await?;
        }
        if inspected.commits.iter().any(|commit| commit.entry.is_none()) {
            self.rebuild_without_lost_commits(inspected, report).await?;
        } else if !inspected.damaged_checkpoints.is_empty() {
            let snapshot = self.load().await?.context("the table has no log")?;
            self.restore_manifests(&snapshot, report).await?;
            self.write_checkpoint(&snapshot).await?;
        }
        Ok(())
    }

    /// Replaces each damaged manifest of `snapshot` with its copy.
    async fn restore_manifests(&self, snapshot: &Snapshot, report: &mut RepairReport) -> Result<()> {
        for entry in snapshot.files.values().filter(|entry| entry.is_manifest()) {
            let Err(damage) = Damage::extract(self.expand_entry(entry).await)? else { continue };
            let copy_path = self.resolve_path(&format!("{}{COPY_SUFFIX}", entry.path));
            let Ok(content) = Damage::extract(self.read_manifest(&copy_path, entry).await)? else {
                bail!("/{} is damaged or missing, and so is its copy: restore it from a backup", damage.path);
            };
            self.move_to_quarantine(&damage.path).await?;
            ensure!(self.location.create(&damage.path, content).await?, Conflict);
            report.damage.push(damage);
        }
        Ok(())
    }

    /// Commits before a checkpoint are deleted in normal operation. Treating them as lost would drop most of the table.
    async fn check_recoverable(&self, inspected: &InspectedLog) -> Result<()> {
        let Some(first) = inspected.commits.first().filter(|commit| commit.entry.is_none()) else { return Ok(()) };
        let files = self.list_versions(COMMIT_DIRECTORY, first.version).await?;
        if let Some((version, _)) = files.iter().rfind(|(_, file)| file.location.extension() == Some("parquet")) {
            bail!(
                "/{} is damaged or missing, and so are the commits that it replaced: restore it from a backup",
                self.resolve_path(&format!("_tapline/{version:020}.json"))
            );
        }
        Ok(())
    }

    /// Replays the readable commits, and continues the log from a checkpoint of the result.
    ///
    /// The files that a lost commit added cannot be told from those of a writer that crashed before its commit. So they
    /// go to quarantine, and count as lost unless the table has all of their rows.
    async fn rebuild_without_lost_commits(&self, inspected: InspectedLog, report: &mut RepairReport) -> Result<()> {
        let lost_commits = inspected.commits.iter().filter(|commit| commit.entry.is_none());
        let mut obsolete: Vec<_> = lost_commits.map(|commit| self.get_commit_path(commit.version)).collect();
        let (mut snapshot, untracked_copies) = self.replay_readable_commits(inspected, report).await?;
        let mut remove = Vec::new();
        for copy in &untracked_copies {
            // If the lost commit was a compaction, its inputs are still in `snapshot`, and `copy` has their rows again.
            let candidates = snapshot.files_in(copy.time_range).filter(|file| !untracked_copies.contains(file));
            for file in candidates.filter(|file| !remove.contains(&file.path)).collect::<Vec<_>>() {
                let Ok(rows) = self.read_rows(&snapshot.layout, &file.path).await? else { continue };
                let copies = untracked_copies.iter().filter(|copy| copy.time_range.overlaps(file.time_range));
                if self.contains_rows(&snapshot.layout, copies, &rows).await? {
                    self.copy_to_quarantine(&self.resolve_path(&file.path)).await?;
                    remove.push(file.path.clone());
                }
            }
        }
        for (path, file) in self.list_orphan_files(&snapshot).await? {
            if !path.ends_with(".parquet") {
                continue;
            }
            let lost_range = match self.read_rows(&snapshot.layout, &path).await? {
                Ok(rows) => match compute_time_range(&snapshot.layout, &rows)? {
                    Some(range) if self.contains_rows(&snapshot.layout, snapshot.files_in(range), &rows).await? => None,
                    range => range,
                },
                Err(_) => parse_file_time_range(&path),
            };
            report.lost.extend(lost_range);
            report.damage.push(Damage::new(&file.location, "no readable commit names it"));
            obsolete.push(file.location);
        }
        report.suspect = snapshot.files.values().map(|file| file.time_range).collect();

        // The new commit repeats the protocol and the columns, which the lost commits may have held.
        snapshot.has_writer_feature = false;
        let layout = Some(snapshot.layout.clone());
        let transaction = Transaction { layout, ..build_repair(&snapshot, remove, report)? };
        let mut snapshot = Arc::new(snapshot);
        for path in &obsolete {
            self.copy_to_quarantine(path).await?;
        }
        ensure!(self.append(&mut snapshot, transaction).await?, Conflict);
        self.write_checkpoint(&snapshot).await?;
        for path in &obsolete {
            self.location.delete(path).await?;
        }
        Ok(())
    }

    /// Returns a snapshot without manifests, and its files that hold rows copied from a file that a lost commit added.
    async fn replay_readable_commits(
        &self,
        inspected: InspectedLog,
        report: &mut RepairReport,
    ) -> Result<(Snapshot, Vec<DataFile>)> {
        let InspectedLog { base, mut commits, .. } = inspected;
        let mut snapshot = match base {
            Some(base) => base,
            None => match commits.remove(0).entry {
                Some(first) => first.into_initial_snapshot()?,
                None => {
                    let entries = || commits.iter().filter_map(|commit| commit.entry.as_ref());
                    let id = entries().next().map_or(uuid::Uuid::new_v4().to_string(), |entry| entry.table_id.clone());
                    Snapshot::new(id, self.infer_layout(entries().flat_map(|entry| &entry.transaction.add)).await?)
                }
            },
        };
        let (mut untracked_copies, mut removed_paths) = (Vec::<DataFile>::new(), HashSet::new());
        for commit in commits {
            let Some(entry) = commit.entry else {
                snapshot.version += 1;
                continue;
            };
            let is_untracked = |path: &String| {
                let is_listed = entry.transaction.listing.add.iter().any(|file| file.path == *path);
                !(is_listed || snapshot.files.contains_key(path))
                    || untracked_copies.iter().any(|copy| copy.path == *path)
            };
            if entry.transaction.remove.iter().any(is_untracked) {
                untracked_copies.extend(entry.transaction.add.iter().cloned());
            }
            // A file that was deleted while it is still in the table was removed by a lost commit.
            entry.transaction.deleted.iter().for_each(|path| _ = snapshot.files.remove(path));
            removed_paths.extend(entry.transaction.remove.iter().chain(&entry.transaction.deleted).cloned());
            entry.apply_to(&mut snapshot);
        }
        // A lost commit may have replaced a manifest, whose files are then listed twice or have been removed since.
        self.restore_manifests(&snapshot, report).await?;
        for (_, manifest) in snapshot.files.extract_if(.., |_, entry| entry.is_manifest()).collect::<Vec<_>>() {
            let files = self.expand_entry(&manifest).await?.into_iter();
            let files = files.filter(|file| !removed_paths.contains(&file.path));
            snapshot.files.extend(files.map(|file| (file.path.clone(), file)));
        }
        let untracked_copies = untracked_copies.iter().filter_map(|copy| snapshot.files.get(&copy.path).cloned());
        let untracked_copies = untracked_copies.collect();
        Ok((snapshot, untracked_copies))
    }

    /// The layout of the last readable one of `files`, for a table whose first commit is lost.
    async fn infer_layout(&self, files: impl DoubleEndedIterator<Item = &DataFile>) -> Result<Layout> {
        for file in files.rev() {
            let Ok(batches) = self.read_batches(&file.path).await? else { continue };
            let Some(batch) = batches.first() else { continue };
            let fields = batch.schema_ref().fields().iter();
            let fields = fields.map(|field| Ok(Field::new(field.name(), to_storage_type(field.data_type())?, true)));
            let schema = Schema::new(fields.collect::<Result<Vec<_>>>()?);
            for field in schema.fields().iter().filter(|field| *field.data_type() == timestamp_type()) {
                let layout = Layout::new(&schema, field.name(), None)?;
                if compute_time_range(&layout, &batches)? == Some(file.time_range) {
                    return Ok(layout);
                }
            }
        }
        bail!(
            "the first commit is lost and no data file shows the columns: move the table's directory out of the store"
        )
    }

    async fn read_batches(&self, relative_path: &str) -> Result<Result<Vec<RecordBatch>, Damage>> {
        let path = self.resolve_path(relative_path);
        Damage::extract(async { anyhow::Ok(decode_parquet(&path, self.read_file(&path).await?).await?) }.await)
    }

    /// The rows of a file, with the columns of `layout`.
    async fn read_rows(&self, layout: &Layout, relative_path: &str) -> Result<Result<Vec<RecordBatch>, Damage>> {
        let schema = layout.schema();
        Ok(self.read_batches(relative_path).await?.and_then(|batches| {
            let rows = batches.iter().map(|batch| conform_batch(batch, &schema)).collect::<Result<_>>();
            rows.map_err(|error| Damage::new(&self.resolve_path(relative_path), error))
        }))
    }

    /// Whether each of `rows` is also in one of `files`.
    async fn contains_rows(
        &self,
        layout: &Layout,
        files: impl Iterator<Item = &DataFile>,
        rows: &[RecordBatch],
    ) -> Result<bool> {
        let fields = layout.schema().fields().iter().map(|field| SortField::new(field.data_type().clone())).collect();
        let converter = RowConverter::new(fields)?;
        let hash_rows = |batches: &[RecordBatch]| {
            let mut hashes = HashSet::new();
            for batch in batches {
                hashes
                    .extend(converter.convert_columns(batch.columns())?.iter().map(|row| compute_checksum(row.data())));
            }
            anyhow::Ok(hashes)
        };
        let mut missing = hash_rows(rows)?;
        for file in files {
            let present = hash_rows(&self.read_rows(layout, &file.path).await?.unwrap_or_default())?;
            missing.retain(|hash| !present.contains(hash));
        }
        Ok(missing.is_empty())
    }
}

fn compute_time_range(layout: &Layout, batches: &[RecordBatch]) -> Result<Option<TimeRange>> {
    let mut time_ranges = Vec::new();
    for batch in batches {
        let times = cast(batch.column(batch.schema().index_of(&layout.time)?), &timestamp_type())?;
        let times = times.as_primitive::<TimestampMicrosecondType>();
        time_ranges.extend(min(times).zip(max(times)).map(|(first, last)| TimeRange::new(first, last + 1)));
    }
    Ok(time_ranges.into_iter().reduce(TimeRange::hull))
}
