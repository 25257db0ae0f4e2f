//! Rejecting SQL that would overflow the stack.
//!
//! The parser limits nested parentheses, but builds `a + b + …`, `… UNION …` and similar chains in a loop, as trees as
//! deep as the chain is long. Planning, evaluating and even dropping such a tree recurses. Every level needs an operator
//! or a relation in the text, so counting tokens bounds the depth before any tree exists.

use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};

const MAX_OPERATORS: usize = 5000;
const MAX_RELATIONS: usize = 500;
/// The stack of each thread that handles plans. Pages that are never touched cost only address space.
pub const STACK_BYTES: usize = 128 << 20;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum SqlTooComplex {
    #[error(
        "the SQL has more than {MAX_OPERATORS} operators and keywords; write a long list of values as IN (...) or VALUES"
    )]
    Operators,
    #[error("the SQL has more than {MAX_RELATIONS} SELECTs, joins and window clauses; split it into several queries")]
    Relations,
}

/// Fails if `sql` exceeds [`MAX_OPERATORS`] or [`MAX_RELATIONS`]. Lists of literals and names count as nothing.
pub fn check_complexity(sql: &str) -> Result<(), SqlTooComplex> {
    // The parser reports a lexical error, also before it builds a tree.
    let tokens = Tokenizer::new(&GenericDialect {}, sql).tokenize().unwrap_or_default();
    // These functions parse a string argument as a nested type.
    let has_type_strings = tokens.iter().any(|token| {
        matches!(token, Token::Word(word) if ["arrow_cast", "arrow_try_cast"].iter().any(|name| word.value.eq_ignore_ascii_case(name)))
    });
    let (mut operator_count, mut relation_count) = (0, 0);
    // Whether a comma is a cross join, at this level of parentheses and at the enclosing ones.
    let (mut is_in_from, mut enclosing_levels) = (false, Vec::new());
    let mut previous = &Token::EOF;
    for token in tokens.iter().filter(|token| !matches!(token, Token::Whitespace(_))) {
        let starts_list_item = matches!(previous, Token::Comma | Token::LParen | Token::LBracket);
        match token {
            Token::LParen => enclosing_levels.push(std::mem::take(&mut is_in_from)),
            Token::RParen => is_in_from = enclosing_levels.pop().unwrap_or_default(),
            Token::Comma => relation_count += usize::from(is_in_from),
            Token::Minus if starts_list_item => {}
            Token::Number(..) | Token::RBracket => {}
            Token::SingleQuotedString(_) if !has_type_strings => {}
            Token::VerticalBarRightAngleBracket => relation_count += 1,
            Token::Word(word) => {
                use Keyword::*;
                match word.keyword {
                    NoKeyword | NULL | TRUE | FALSE | WHEN | THEN | AS | TIMESTAMP | DATE => {}
                    SELECT | VALUES | TABLE | JOIN | OVER => relation_count += 1,
                    _ => operator_count += 1,
                }
                is_in_from = match word.keyword {
                    FROM => true,
                    SELECT | VALUES | WHERE | BY => false,
                    _ => is_in_from,
                };
            }
            _ => {
                operator_count += token
                    .to_string()
                    .matches('(')
                    .count()
                    .max(usize::from(!matches!(token, Token::SingleQuotedString(_))))
            }
        }
        previous = token;
    }
    if relation_count > MAX_RELATIONS {
        Err(SqlTooComplex::Relations)
    } else if operator_count > MAX_OPERATORS {
        Err(SqlTooComplex::Operators)
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_chains_are_rejected() {
        for link in
            ["+1", " OR a", "::INT", " IS NULL", "[1]", "||'a'", ".a", " AT TIME ZONE 'UTC'", "::STRUCT<a INT, b INT>"]
        {
            assert_eq!(
                check_complexity(&format!("SELECT a{}", link.repeat(30_000))),
                Err(SqlTooComplex::Operators),
                "{link}"
            );
        }
        let nested_type = format!("SELECT arrow_cast(1, '{}Int8{}')", "List(".repeat(9000), ")".repeat(9000));
        assert_eq!(check_complexity(&nested_type), Err(SqlTooComplex::Operators));
        for link in [" UNION SELECT 1", " UNION VALUES (1)", " JOIN t ON a", ", t", ", f(1, 2)", " |> LIMIT 1"] {
            assert_eq!(
                check_complexity(&format!("SELECT 1 FROM t{}", link.repeat(600))),
                Err(SqlTooComplex::Relations),
                "{link}"
            );
        }
    }

    #[test]
    fn long_lists_are_accepted() {
        for (start, item, end) in [
            ("SELECT 1 FROM t WHERE a IN (0", ", 'a (b)', -1", ")"),
            ("SELECT * FROM (VALUES (0, NULL)", ", (-1, 'a')", ")"),
            ("SELECT CASE a", " WHEN 'a' THEN 1", " END"),
            ("SELECT 1 FROM t ORDER BY a", ", a", ""),
        ] {
            assert_eq!(check_complexity(&format!("{start}{}{end}", item.repeat(30_000))), Ok(()), "{start}");
        }
    }
}
