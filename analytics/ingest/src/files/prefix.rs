//! A first pass over a file that finds how many leading rows of each member were imported before.

use std::collections::HashMap;

use anyhow::Result;

use super::fingerprint::FileFingerprinter;
use super::unterminated::{UnterminatedRows, compute_position_key};
use super::{EndOfFile, FileReader, InputFile, RowKind, RowSink};
use crate::WriteBatch;
use crate::receipts::{FilePrefix, IdempotencyLog};

#[derive(Clone, Copy, Debug, Default)]
pub struct PrefixMatch {
    /// The number of leading rows that are stored, or will be once the earlier members are.
    pub row_count: i64,
    pub has_new_rows: bool,
    /// The next row is a longer version of an unterminated row.
    pub completes_row: bool,
    /// The member shares rows with an imported file, and is not that file with rows appended.
    pub is_divergent: bool,
}

/// Returns the match of each member, up to and including the first that cannot be read.
pub fn match_prefixes(
    reader: &dyn FileReader,
    file: &InputFile,
    log: &IdempotencyLog,
    unterminated_rows: &UnterminatedRows,
) -> Vec<PrefixMatch> {
    let (earlier_members, matches) = Default::default();
    let row_kind = reader.row_kind();
    let mut matcher = PrefixMatcher { log, unterminated_rows, row_kind, earlier_members, member: None, matches };
    // The import encounters the same error, and reports it.
    let _ = reader.read_file(file, &mut matcher);
    matcher.push_match();
    matcher.matches
}

struct PrefixMatcher<'a> {
    log: &'a IdempotencyLog,
    unterminated_rows: &'a UnterminatedRows,
    row_kind: RowKind,
    /// By the hash of their first row.
    earlier_members: HashMap<i64, Vec<FilePrefix>>,
    member: Option<MemberState>,
    matches: Vec<PrefixMatch>,
}

#[derive(Default)]
struct MemberState {
    name: String,
    fingerprinter: FileFingerprinter,
    /// The known prefixes with the same first row, by length.
    candidates: Vec<FilePrefix>,
    matched_row_count: i64,
    /// The number of the last row that completes an unterminated one.
    completing_row: i64,
}

impl PrefixMatcher<'_> {
    fn push_match(&mut self) {
        let Some(MemberState { fingerprinter, candidates, matched_row_count, completing_row, .. }) = self.member.take()
        else {
            return;
        };
        let (prefix, completes_row) = (fingerprinter.prefix, completing_row > matched_row_count);
        let common_row_count = matched_row_count.max(completing_row);
        let list_versions = || candidates.iter().filter(|known| fingerprinter.is_version_of(known));
        let may_be_rejects = common_row_count == 0 && list_versions().any(|known| known.starts_with_rejects);
        let has_longer_version = list_versions().any(|known| known.row_count > common_row_count) && !may_be_rejects;
        let has_new_rows = matched_row_count < prefix.row_count;
        let shares_rows = has_longer_version || fingerprinter.last_shared_row > common_row_count;
        self.matches.push(PrefixMatch {
            row_count: common_row_count - i64::from(completes_row),
            has_new_rows,
            completes_row,
            is_divergent: self.row_kind != RowKind::Record && has_new_rows && shares_rows,
        });
        self.earlier_members.entry(prefix.id).or_default().push(prefix);
    }
}

impl RowSink for PrefixMatcher<'_> {
    fn begin_member(&mut self, name: &str) {
        self.member = Some(MemberState { name: name.into(), ..MemberState::default() });
    }

    fn accept_row(&mut self, row: &[u8], is_decodable: bool) -> Result<bool> {
        let member = self.member.get_or_insert_default();
        let position_key = compute_position_key(&member.fingerprinter.prefix, &member.name);
        member.fingerprinter.add_row(row, is_decodable && self.row_kind != RowKind::Record, self.log);
        let FilePrefix { id, row_count, hash, .. } = member.fingerprinter.prefix;
        if row_count == 1 {
            let earlier_members = self.earlier_members.get(&id).map_or(&[][..], Vec::as_slice);
            member.candidates = [self.log.get_prefixes(id), earlier_members].concat();
            member.candidates.sort_by_key(|known| known.row_count);
        }
        let remaining = &member.candidates[member.candidates.partition_point(|known| known.row_count < row_count)..];
        if remaining.iter().take_while(|known| known.row_count == row_count).any(|known| known.hash == hash) {
            member.matched_row_count = row_count;
        }
        if self.unterminated_rows.is_completed_by(position_key, row) {
            member.completing_row = row_count;
        }
        Ok(false)
    }

    fn finish_member(&mut self, _: WriteBatch, _: EndOfFile) -> Result<()> {
        self.push_match();
        Ok(())
    }
}
