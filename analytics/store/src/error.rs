//! Formatting errors for logs and responses.

use std::error::Error;

use datafusion::error::DataFusionError;

/// Formats `error` and its causes on one line, omitting each cause that an outer message already contains.
pub fn format_error(error: &anyhow::Error) -> String {
    // `DataFusionError::SQL` displays its cause in `Debug` notation, and that cause follows it in the chain.
    let is_redundant = |cause: &&(dyn Error + 'static)| matches!(cause.downcast_ref(), Some(DataFusionError::SQL(..)));
    let causes = error.chain().filter(|cause| !is_redundant(cause)).map(ToString::to_string);
    causes
        .reduce(|text, cause| if text.contains(&cause) { text } else { format!("{text}: {cause}") })
        .unwrap_or_default()
}
