//! Numbers, booleans and null markers as vendors, databases and spreadsheets write them.

use crate::ValueError;

/// Thousands separators that are never a decimal mark.
const GROUP_SEPARATORS: [char; 6] = ['\'', '\u{2019}', ' ', '\u{a0}', '\u{202f}', '\u{2009}'];
const MINUS_SIGNS: [char; 2] = ['-', '\u{2212}'];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecimalMark {
    Point,
    Comma,
}

impl DecimalMark {
    /// Returns the mark that the number `text` implies: `Comma` for `1,5`, `1.234,5` and `1.234.000`.
    /// Returns `None` for `1234`, for the ambiguous `1.234`, and for text that is not a number.
    pub fn detect(text: &str) -> Option<Self> {
        Self::infer(text).filter(|&mark| normalize_number(text, mark).is_some_and(|text| text.parse::<f64>().is_ok()))
    }

    /// Returns whether the only mark in `text` could be either a decimal mark or a thousands separator.
    pub fn is_ambiguous(text: &str) -> bool {
        match split_sign(text).1.as_bytes() {
            [integer @ .., b'.' | b',', a, b, c] => {
                matches!(integer, [b'1'..=b'9', ..] if integer.len() <= 3)
                    && integer.iter().chain([a, b, c]).all(u8::is_ascii_digit)
            }
            _ => false,
        }
    }

    fn infer(text: &str) -> Option<Self> {
        let offset = text.rfind(['.', ',']).filter(|_| !Self::is_ambiguous(text))?;
        let last_mark = text.as_bytes()[offset];
        let is_repeated = text.as_bytes()[..offset].contains(&last_mark);
        Some(if (last_mark == b'.') == is_repeated { Self::Comma } else { Self::Point })
    }

    /// Returns the decimal mark and the thousands separator of this convention.
    const fn get_characters(self) -> (char, char) {
        match self {
            Self::Point => ('.', ','),
            Self::Comma => (',', '.'),
        }
    }
}

/// Returns whether `text` is how a database or a spreadsheet writes no value.
#[inline]
pub fn is_null(text: &str) -> bool {
    matches!(text.as_bytes().first(), Some(b'n' | b'N' | b'\\' | b'-'))
        && ["null", "\\n", "n/a", "-"].iter().any(|marker| marker.eq_ignore_ascii_case(text))
}

pub fn parse_boolean(text: &str) -> Result<bool, ValueError> {
    let is_one_of = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    match (is_one_of(["true", "t", "yes", "y", "1"]), is_one_of(["false", "f", "no", "n", "0"])) {
        (false, false) => Err(ValueError::InvalidBoolean),
        (is_true, _) => Ok(is_true),
    }
}

/// Parses an integer, which may have thousands separators and a fraction of zeros.
/// `decimal_mark` applies only where `text` itself is ambiguous.
pub fn parse_integer(text: &str, decimal_mark: Option<DecimalMark>) -> Result<i64, ValueError> {
    if let Ok(integer) = text.parse() {
        return Ok(integer);
    }
    let normalized = normalize_number(text, resolve_decimal_mark(text, decimal_mark)?);
    let integer = normalized.and_then(|normalized| {
        let (integer, fraction) = normalized.split_once('.').unwrap_or((&normalized, ""));
        integer.parse().ok().filter(|_| fraction.bytes().all(|digit| digit == b'0'))
    });
    integer.ok_or(ValueError::InvalidInteger)
}

/// Parses a finite number. `decimal_mark` applies only where `text` itself is ambiguous.
pub fn parse_number(text: &str, decimal_mark: Option<DecimalMark>) -> Result<f64, ValueError> {
    let number = match text.parse::<f64>() {
        Ok(number) if decimal_mark == Some(DecimalMark::Point) || !DecimalMark::is_ambiguous(text) => Some(number),
        _ => normalize_number(text, resolve_decimal_mark(text, decimal_mark)?).and_then(|text| text.parse().ok()),
    };
    number.filter(|number| number.is_finite()).ok_or(ValueError::InvalidNumber)
}

fn resolve_decimal_mark(text: &str, decimal_mark: Option<DecimalMark>) -> Result<DecimalMark, ValueError> {
    if DecimalMark::is_ambiguous(text) {
        return decimal_mark.ok_or(ValueError::AmbiguousDecimalMark);
    }
    Ok(DecimalMark::infer(text).unwrap_or(DecimalMark::Point))
}

fn split_sign(text: &str) -> (&'static str, &str) {
    match text.strip_prefix(MINUS_SIGNS) {
        Some(magnitude) => ("-", magnitude),
        None => ("", text.strip_prefix('+').unwrap_or(text)),
    }
}

/// Rewrites `text` in Rust's number syntax. Returns `None` if its thousands separators are misplaced.
fn normalize_number(text: &str, decimal_mark: DecimalMark) -> Option<String> {
    let (mark, group_separator) = decimal_mark.get_characters();
    let (sign, magnitude) = split_sign(text);
    let (integer, fraction) = magnitude.split_once(mark).map_or((magnitude, None), |(a, b)| (a, Some(b)));
    let groups: Vec<_> = integer.split(|c| c == group_separator || GROUP_SEPARATORS.contains(&c)).collect();
    if let [first, middle @ .., last] = &groups[..] {
        // Indian grouping has two digits in each middle group.
        let is_grouped = (1..=3).contains(&first.len())
            && !first.starts_with('0')
            && [2, 3].iter().any(|&length| middle.iter().all(|group| group.len() == length))
            && last.len() == 3;
        if !is_grouped {
            return None;
        }
    }
    let integer = groups.concat();
    Some(fraction.map_or_else(|| format!("{sign}{integer}"), |fraction| format!("{sign}{integer}.{fraction}")))
}

#[cfg(test)]
mod tests {
    use super::DecimalMark::{Comma, Point};
    use super::*;

    #[test]
    fn unambiguous_spellings_give_the_same_value_under_any_convention() {
        for mark in [None, Some(Point), Some(Comma)] {
            for text in ["1234000", "1,234,000", "1.234.000", "1 234 000", "12,34,000", "1234000.0", "+1.234.000,00"] {
                assert_eq!(parse_integer(text, mark), Ok(1_234_000), "{text}");
            }
            for text in ["-1234.5", "-1234,5", "-1.234,5", "-1,234.5", "\u{2212}1'234.5", "-1.2345e3"] {
                assert_eq!(parse_number(text, mark), Ok(-1234.5), "{text}");
            }
            assert_eq!((parse_number("0,125", mark), parse_integer("10.0", mark)), (Ok(0.125), Ok(10)));
            for text in ["12.5", "1.2E+11", "1,2,3", "1 2", ""] {
                assert_eq!(parse_integer(text, mark), Err(ValueError::InvalidInteger), "{text}");
            }
            assert_eq!(parse_number("NaN", mark), Err(ValueError::InvalidNumber));
        }
    }

    #[test]
    fn ambiguous_spelling_needs_a_convention() {
        let parse = |text| [None, Some(Point), Some(Comma)].map(|mark| parse_number(text, mark));
        assert_eq!(parse("1.234"), [Err(ValueError::AmbiguousDecimalMark), Ok(1.234), Ok(1234.0)]);
        assert_eq!(parse("-1,234"), [Err(ValueError::AmbiguousDecimalMark), Ok(-1234.0), Ok(-1.234)]);
        assert_eq!((parse_integer("1.000", Some(Point)), parse_integer("1.000", Some(Comma))), (Ok(1), Ok(1000)));
    }

    #[test]
    fn decimal_mark_is_detected_only_from_unambiguous_numbers() {
        let texts = ["1.234,5", "1.234.000", "0,123", "1.5", "1,234,000", "1.234", "12", "n.a."];
        let expected = [Some(Comma), Some(Comma), Some(Comma), Some(Point), Some(Point), None, None, None];
        assert_eq!(texts.map(DecimalMark::detect), expected);
    }
}
