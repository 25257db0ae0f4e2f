//! `${NAME}` in the settings of streams and jobs. `$${` is a literal `${`.

use std::collections::HashMap;
use std::env::VarError;

use anyhow::{Context, Result, bail, ensure};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer, Whitespace};

/// The values of `--define`, which take precedence over the environment.
#[derive(Clone, Debug, Default)]
pub struct Variables(HashMap<String, String>);

impl FromIterator<(String, String)> for Variables {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(definitions: I) -> Self {
        Self(definitions.into_iter().collect())
    }
}

/// Parses `NAME=VALUE`.
pub fn parse_definition(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once('=').context("write NAME=VALUE")?;
    ensure!(is_name(name), "{name:?} cannot name a variable: use letters, digits and _, and no leading digit");
    Ok((name.into(), value.into()))
}

fn starts_name(character: char) -> bool {
    character.is_ascii_alphabetic() || character == '_'
}

fn is_name(text: &str) -> bool {
    text.starts_with(starts_name) && text.chars().all(|character| starts_name(character) || character.is_ascii_digit())
}

/// Replaces each `${NAME}` in `text` with the result of `get_replacement`, which is not searched again.
fn replace_references(text: &str, mut get_replacement: impl FnMut(&str) -> Result<String>) -> Result<String> {
    let (mut output, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${") {
        let unescaped = before.strip_suffix('$');
        output.push_str(unescaped.unwrap_or(before));
        // `${1}` is a group in the replacement of a regular expression.
        if unescaped.is_some() || !after.trim_start().starts_with(starts_name) {
            output.push_str("${");
            rest = after;
            continue;
        }
        let Some((name, following)) = after.split_once('}').filter(|(name, _)| is_name(name)) else {
            let reference = after.lines().next().unwrap_or(after);
            bail!("${{{reference:.40} is not a variable: write ${{NAME}}, or $${{ for a literal ${{");
        };
        output.push_str(&get_replacement(name)?);
        rest = following;
    }
    Ok(output + rest)
}

/// Where a reference stands in SQL.
#[derive(Clone, Copy)]
enum SqlContext {
    Expression,
    String,
    /// A comment line before the statement, which holds a job's settings.
    Header,
    Comment,
}

impl Variables {
    fn get_value(&self, name: &str) -> Result<String> {
        match self.0.get(name).cloned().map_or_else(|| std::env::var(name), Ok) {
            Ok(value) => Ok(value),
            Err(VarError::NotUnicode(_)) => bail!("the variable {name} is not UTF-8"),
            Err(VarError::NotPresent) => bail!(
                "the variable {name} is not defined: set it in the environment or with --define {name}=VALUE, \
                 or write $${{{name}}} for the literal text"
            ),
        }
    }

    pub fn expand_text(&self, text: &str) -> Result<String> {
        replace_references(text, |name| self.get_value(name))
    }

    /// A value becomes a string literal, or a part of the one that it stands in, so it cannot change the statement.
    pub fn expand_sql(&self, sql: &str) -> Result<String> {
        let mut contexts = find_sql_contexts(sql)?.into_iter();
        replace_references(sql, |name| {
            let quote_value = || anyhow::Ok(self.get_value(name)?.replace('\'', "''"));
            match contexts.next().flatten() {
                Some(SqlContext::Expression) => Ok(format!(" '{}' ", quote_value()?)),
                Some(SqlContext::String) => quote_value(),
                Some(SqlContext::Header) => {
                    let value = self.get_value(name)?;
                    ensure!(!value.contains(['\r', '\n']), "the variable {name} has a line break, and is in a setting");
                    Ok(value)
                }
                Some(SqlContext::Comment) => Ok(format!("${{{name}}}")),
                None => bail!("${{{name}}} is text in SQL, so it must stand alone or inside a plain '...' string"),
            }
        })
    }
}

/// Returns the context of each reference in `sql`, by tokenizing it with an identifier in place of each.
fn find_sql_contexts(sql: &str) -> Result<Vec<Option<SqlContext>>> {
    let (marker, mut contexts) = (format!("v{}_", uuid::Uuid::new_v4().simple()), Vec::new());
    let marked = replace_references(sql.trim_start_matches('\u{feff}'), |_| {
        contexts.push(None);
        Ok(format!("{marker}{}_", contexts.len() - 1))
    })?;
    if contexts.is_empty() {
        return Ok(contexts);
    }
    let mut is_in_header = true;
    for token in Tokenizer::new(&GenericDialect {}, &marked).tokenize()? {
        is_in_header &= matches!(token, Token::Whitespace(_));
        let (text, context) = match &token {
            Token::Word(word) if word.quote_style.is_none() => (&word.value, SqlContext::Expression),
            Token::SingleQuotedString(text) => (text, SqlContext::String),
            Token::Whitespace(Whitespace::SingleLineComment { comment, .. }) if is_in_header => {
                (comment, SqlContext::Header)
            }
            Token::Whitespace(
                Whitespace::SingleLineComment { comment, .. } | Whitespace::MultiLineComment(comment),
            ) => (comment, SqlContext::Comment),
            _ => continue,
        };
        for part in text.split(&marker).skip(1) {
            let index: usize = part.split('_').next().unwrap_or_default().parse()?;
            let is_part_of_name = matches!(context, SqlContext::Expression) && *text != format!("{marker}{index}_");
            contexts[index] = (!is_part_of_name).then_some(context);
        }
    }
    Ok(contexts)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_variables() -> Variables {
        ["SITE=o'${X}\\", "N=5m", "LINES=a\nb"].into_iter().map(|text| parse_definition(text).unwrap()).collect()
    }

    #[test]
    fn text_is_expanded_once_and_literals_stay() {
        let expand = |text| create_variables().expand_text(text).map_err(|error| error.to_string());
        assert_eq!(expand("${SITE}/${N} $${N} $N ${1} $$ a$").unwrap(), "o'${X}\\/5m ${N} $N ${1} $$ a$");
        assert_eq!(expand("${CARGO_PKG_NAME}").unwrap(), env!("CARGO_PKG_NAME"));
        assert!(expand("${TAPLINE_UNDEFINED}").unwrap_err().contains("TAPLINE_UNDEFINED is not defined"));
        for malformed in ["${N", "${N:-1}", "${ N }"] {
            assert!(expand(malformed).unwrap_err().contains("is not a variable"), "{malformed}");
        }
    }

    #[test]
    fn value_stays_text_in_sql() {
        let variables = create_variables();
        let sql = "-- it's every: ${N}\nSELECT ${SITE}, 'it''s ${SITE}', '$${N}' /* ${LINES} */ -- ${UNDEFINED}";
        let expected =
            "-- it's every: 5m\nSELECT  'o''${X}\\' , 'it''s o''${X}\\', '${N}' /* ${LINES} */ -- ${UNDEFINED}";
        assert_eq!(variables.expand_sql(sql).unwrap(), expected);
        for sql in ["SELECT \"${N}\"", "SELECT E'${N}'", "SELECT $a$ ${N} $a$", "SELECT t_${N}", "-- a: ${LINES}\n"] {
            assert!(variables.expand_sql(sql).is_err(), "{sql}");
        }
    }
}
