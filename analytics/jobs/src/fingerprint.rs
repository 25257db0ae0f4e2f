//! Hashes of everything that determines a job's results. A job whose fingerprint changes is recomputed.

use anyhow::Result;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use tapline_analytics_store::Store;
use tapline_analytics_store::time::MINUTE;
use twox_hash::XxHash3_128;

use crate::definition::Definition;

/// The tokens of `sql` without comments, spaces and semicolons, and with unquoted words in lower case.
pub fn list_tokens(sql: &str) -> Vec<String> {
    let tokens = Tokenizer::new(&GenericDialect {}, sql).tokenize().unwrap_or_default();
    let normalise = |token| match token {
        Token::Whitespace(_) | Token::SemiColon => None,
        Token::Word(word) if word.quote_style.is_none() => Some(word.value.to_ascii_lowercase()),
        other => Some(other.to_string()),
    };
    tokens.into_iter().filter_map(normalise).collect()
}

/// `context` has any further text that the results depend on. Returns `None` if an input table does not exist.
pub async fn compute_fingerprint(
    store: &Store,
    definition: &Definition,
    zone: &str,
    context: &str,
) -> Result<Option<String>> {
    let code = format!("{:?} {} {context}", list_tokens(&definition.sql), definition.is_batched);
    hash_definition(store, definition, zone, &code).await
}

/// The fingerprint that a store of format 1 has, which depends on the layout of the SQL.
pub async fn compute_format_1_fingerprint(
    store: &Store,
    definition: &Definition,
    zone: &str,
) -> Result<Option<String>> {
    let lines = definition.sql.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("--"));
    hash_definition(store, definition, zone, &lines.collect::<Vec<_>>().join("\n")).await
}

async fn hash_definition(store: &Store, definition: &Definition, zone: &str, code: &str) -> Result<Option<String>> {
    let Definition { period, previous, inputs, provisional, .. } = definition;
    // Every zone's offset is a multiple of 15 minutes.
    let zone = if (15 * MINUTE) % period == 0 { "" } else { zone };
    let mut identity = format!("{code} {period} {zone} {previous:?} {provisional}");
    for input in inputs {
        let Some(table) = store.get_table(&input.table).await? else { return Ok(None) };
        identity += &format!(" {} {} {}", table.get_cached_snapshot().await?.id, input.alias, input.periods);
    }
    Ok(Some(format!("{:032x}", XxHash3_128::oneshot(identity.as_bytes()))))
}
