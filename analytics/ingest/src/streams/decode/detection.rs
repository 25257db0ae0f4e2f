//! The choice among a stream's formats, by decoding the start of the input in each.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};

use super::{Cells, Decoder, MAX_ROW_BYTES};
use crate::streams::Stream;
use crate::streams::settings::Format;
use crate::streams::value::{CellContext, RejectionKind};

pub const MAX_SAMPLE_BYTES: usize = 2 * MAX_ROW_BYTES;
const MAX_SAMPLE_ROWS: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub enum SampleState {
    /// The sample is the whole input.
    Complete,
    /// The input may continue, but the sample will not.
    Full,
    /// A longer sample may follow.
    Growing,
}

/// The result of decoding the sample in one format.
#[derive(Default)]
struct Trial {
    row_count: usize,
    decoded_row_count: usize,
    /// The count of cells in the rows whose cells all have their columns' types.
    cell_count: usize,
    first_error: Option<String>,
}

/// Returns the format that fills the most cells, or the first such. Returns `None` only for a growing sample.
pub fn detect_format(stream: &Arc<Stream>, sample: &[u8], state: SampleState) -> Result<Option<Format>> {
    let trials: Vec<_> =
        stream.formats.iter().map(|&format| (format, run_trial(stream, format, sample, state))).collect();
    // Without a valid row, the rows of a format that splits the input are set aside with their own reasons.
    let get_rank = |trial: &Trial| (trial.cell_count, trial.decoded_row_count, trial.first_error.is_none());
    let (format, best) = trials.iter().rev().max_by_key(|(_, trial)| get_rank(trial)).expect("a stream has a format");
    if best.cell_count == 0 && state == SampleState::Growing {
        return Ok(None);
    }
    if best.decoded_row_count == 0 && best.first_error.is_some() {
        let format_error = |(format, trial): &(Format, Trial)| {
            format!("as {}, {}", format.name(), trial.first_error.as_deref().unwrap_or_default())
        };
        let errors: Vec<_> = trials.iter().map(format_error).collect();
        bail!("the input has none of the stream's formats: {}", errors.join("; "));
    }
    Ok(Some(*format))
}

fn run_trial(stream: &Arc<Stream>, format: Format, mut sample: &[u8], state: SampleState) -> Trial {
    let (mut decoder, mut trial) = (Decoder::new(stream.clone()), Trial::default());
    decoder.set_format(format);
    let result = decoder.read_to_end(&mut sample, state != SampleState::Complete, None, &mut |row| {
        ensure!(trial.row_count < MAX_SAMPLE_ROWS, "the sample is long enough");
        trial.row_count += 1;
        match row.cells {
            Ok(cells) => {
                trial.decoded_row_count += usize::from(!cells.is_empty());
                trial.cell_count += count_typed_cells(stream, cells).unwrap_or(0);
            }
            Err(rejection) => _ = trial.first_error.get_or_insert(rejection.reason),
        }
        Ok(())
    });
    let error = result.err().filter(|_| trial.row_count < MAX_SAMPLE_ROWS);
    trial.first_error = trial.first_error.or(error.map(|error| error.to_string()));
    trial
}

/// Returns `None` if a cell does not have its column's type.
fn count_typed_cells(stream: &Stream, cells: &Cells) -> Option<usize> {
    let mut inputs = stream.columns.iter().enumerate().filter(|(_, column)| column.is_in_input);
    inputs.try_fold(0, |count, (index, column)| {
        match column.parse_cell(cells.get(index), &CellContext::new(stream, index, cells, None)) {
            Err(rejection) if rejection.kind == RejectionKind::Unreadable => None,
            _ => Some(count + usize::from(cells.get(index).is_some())),
        }
    })
}
