//! Resolving local times in a fold, the hour that repeats when daylight saving time ends, from the order of the rows.

use std::collections::HashMap;

use tapline_analytics_store::time::{MINUTE, Micros};

/// Rows of a sorted file may be out of order by this much.
const MAX_JITTER: Micros = 5 * MINUTE;
/// A forward step this long, right after the clocks went back, is a delayed row of the first occurrence.
const MIN_WRAP_STEP: Micros = 50 * MINUTE;
/// Where a file starts or ends inside a fold, a step of up to this length into it cannot hide an occurrence.
const MAX_EDGE_STEP: Micros = 15 * MINUTE;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Occurrence {
    First,
    Second,
}

#[derive(Clone, Copy)]
struct FoldRow {
    row_number: u64,
    local_time: Micros,
    key_hash: i64,
}

/// Consecutive rows in a fold, with the local times of the rows around them.
struct Block {
    before: Option<Micros>,
    rows: Vec<FoldRow>,
    after: Option<Micros>,
}

#[derive(Clone, Copy, Default)]
struct StepCounts {
    total: u64,
    beyond_jitter: u64,
}

/// Collects the local times of one column of one file.
#[derive(Default)]
pub struct FoldResolver {
    blocks: Vec<Block>,
    is_in_block: bool,
    /// Of the last row outside a fold.
    previous_time: Option<Micros>,
    forward_steps: StepCounts,
    backward_steps: StepCounts,
}

impl FoldResolver {
    /// Adds a row outside a fold.
    pub fn add_unambiguous_row(&mut self, local_time: Micros) {
        if let Some(block) = self.blocks.last_mut().filter(|_| self.is_in_block) {
            block.after = Some(local_time);
        }
        self.is_in_block = false;
        let step = local_time - self.previous_time.replace(local_time).unwrap_or(local_time);
        let counts = if step < 0 { &mut self.backward_steps } else { &mut self.forward_steps };
        counts.total += u64::from(step != 0);
        counts.beyond_jitter += u64::from(step.abs() > MAX_JITTER);
    }

    /// `key_hash` is the hash of the row's value in the stream's `key` column.
    pub fn add_fold_row(&mut self, row_number: u64, local_time: Micros, key_hash: i64) {
        if !std::mem::replace(&mut self.is_in_block, true) {
            self.blocks.push(Block { before: self.previous_time, rows: Vec::new(), after: None });
        }
        self.blocks.last_mut().expect("a block is open").rows.push(FoldRow { row_number, local_time, key_hash });
    }

    /// Returns the occurrence of each row that the order determines, by row number.
    pub fn resolve(self) -> HashMap<u64, Occurrence> {
        let (mut occurrences, is_descending) = (HashMap::new(), self.backward_steps.total > self.forward_steps.total);
        let (along, against) = if is_descending {
            (self.backward_steps, self.forward_steps)
        } else {
            (self.forward_steps, self.backward_steps)
        };
        // A file that is sorted by key and then by time steps back once for each key.
        if against.beyond_jitter * 2 > along.total + 1 || against.beyond_jitter * 4 > along.total + 8 {
            return occurrences;
        }
        for mut block in self.blocks {
            if is_descending {
                block.rows.reverse();
                (block.before, block.after) = (block.after, block.before);
            }
            let resolved = block.resolve().into_iter().flatten();
            occurrences.extend(block.rows.iter().map(|row| row.row_number).zip(resolved));
        }
        occurrences
    }
}

impl Block {
    /// The rows are in ascending order of their instants.
    fn resolve(&self) -> Option<Vec<Occurrence>> {
        let mut occurrences = vec![Occurrence::First];
        for pair in self.rows.windows(2) {
            let (step, previous) = (pair[1].local_time - pair[0].local_time, *occurrences.last()?);
            occurrences.push(match previous {
                Occurrence::First if step < -MAX_JITTER => Occurrence::Second,
                Occurrence::Second if step < -MAX_JITTER => return None,
                Occurrence::Second if step > MIN_WRAP_STEP => Occurrence::First,
                unchanged => unchanged,
            });
        }
        let step_in = self.before.map(|before| self.rows[0].local_time - before).filter(|&step| step > 0);
        let step_out =
            self.after.zip(self.rows.last()).map(|(after, row)| after - row.local_time).filter(|&step| step > 0);
        if occurrences.contains(&Occurrence::Second) {
            let has_context = step_in.or(step_out).is_some() || self.rows.len() > 2;
            return (has_context && occurrences.last() == Some(&Occurrence::Second)).then_some(occurrences);
        }
        match (step_in, step_out) {
            (Some(_), Some(_)) => self.resolve_repeated_keys(),
            (Some(..=MAX_EDGE_STEP), None) => Some(occurrences),
            (None, Some(..=MAX_EDGE_STEP)) => Some(vec![Occurrence::Second; self.rows.len()]),
            _ => None,
        }
    }

    /// Hourly rows have no backward step: each key has the same time exactly twice.
    fn resolve_repeated_keys(&self) -> Option<Vec<Occurrence>> {
        let (mut counts, mut occurrences) = (HashMap::<i64, usize>::new(), Vec::new());
        for row in &self.rows {
            let count = counts.entry(row.key_hash).or_default();
            occurrences.push(if *count == 0 { Occurrence::First } else { Occurrence::Second });
            *count += 1;
        }
        let has_one_time = self.rows.iter().all(|row| row.local_time == self.rows[0].local_time);
        (has_one_time && counts.values().all(|&count| count == 2)).then_some(occurrences)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `times` are `HHMM`, and the fold is from 02:00 to 03:00. Returns `1`, `2` or `?` for each row in the fold.
    fn resolve_times(times: &[i64]) -> String {
        let (mut resolver, mut lines) = (FoldResolver::default(), Vec::new());
        for (line, &time) in (0..).zip(times) {
            let local_time = (time / 100 * 60 + time % 100) * MINUTE;
            if time / 100 == 2 {
                resolver.add_fold_row(line, local_time, 0);
                lines.push(line);
            } else {
                resolver.add_unambiguous_row(local_time);
            }
        }
        let occurrences = resolver.resolve();
        lines.iter().map(|line| occurrences.get(line).map_or('?', |&found| ['1', '2'][found as usize])).collect()
    }

    #[test]
    fn order_resolves_the_fold() {
        assert_eq!(resolve_times(&[130, 200, 230, 200, 230, 300]), "1122");
        assert_eq!(resolve_times(&[300, 230, 200, 230, 200, 130]), "2211");
        assert_eq!(resolve_times(&[100, 200, 200, 300]), "12");
        assert_eq!(resolve_times(&[240, 259, 200, 258, 201]), "11212");
        assert_eq!(resolve_times(&[130, 230, 200, 300, 130, 230, 200, 300]), "1212");
        assert_eq!((&*resolve_times(&[155, 200, 205]), &*resolve_times(&[250, 255, 300])), ("11", "22"));
    }

    #[test]
    fn fold_stays_unresolved_without_evidence() {
        assert_eq!(resolve_times(&[210, 220]), "??");
        assert_eq!(resolve_times(&[240, 220]), "??");
        assert_eq!(resolve_times(&[100, 230, 400]), "?");
        assert_eq!(resolve_times(&[100, 230]), "?");
        assert_eq!(resolve_times(&[100, 240, 220, 210, 400]), "???");
        assert_eq!(resolve_times(&[500, 100, 240, 220, 400, 30, 600, 110]), "??");
    }
}
