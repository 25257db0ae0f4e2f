//! The regular expressions of `extract` and `file_name`, which select a part of a text.

use std::ops::Range;

use anyhow::Result;
use memchr::memmem::Finder;
use regex_automata::meta::{Cache, Regex};
use regex_automata::util::captures::Captures;
use regex_automata::{Anchored, Input};
use regex_syntax::hir::{Hir, HirKind};

#[derive(Clone, Debug)]
pub struct GroupPattern {
    regex: Regex,
    literal_prefix: Option<Box<LiteralPrefix>>,
}

/// Describes a pattern such as `uid=([0-9]+)`: a literal, the first group, and a rest of fixed length.
///
/// The end of an anchored match then determines the group. That takes one scan, where a search for groups takes three.
#[derive(Clone, Debug)]
struct LiteralPrefix {
    finder: Finder<'static>,
    suffix_length: usize,
}

impl LiteralPrefix {
    fn detect(pattern: &Hir) -> Option<Self> {
        let HirKind::Concat(parts) = pattern.kind() else { return None };
        let [prefix, group, suffix @ ..] = &parts[..] else { return None };
        let (HirKind::Literal(prefix), HirKind::Capture(_)) = (prefix.kind(), group.kind()) else { return None };
        let get_fixed_length = |part: &Hir| {
            part.properties().minimum_len().filter(|&length| part.properties().maximum_len() == Some(length))
        };
        let suffix_length = suffix.iter().map(get_fixed_length).sum::<Option<usize>>()?;
        Some(Self { finder: Finder::new(&prefix.0).into_owned(), suffix_length })
    }
}

/// The mutable state of one pattern's searches.
pub struct SearchState {
    cache: Cache,
    captures: Captures,
}

impl GroupPattern {
    pub fn new(pattern: &str) -> Result<Self> {
        let pattern = regex_syntax::parse(pattern)?;
        Ok(Self {
            regex: Regex::builder().build_from_hir(&pattern)?,
            literal_prefix: LiteralPrefix::detect(&pattern).map(Box::new),
        })
    }

    pub fn create_state(&self) -> SearchState {
        SearchState { cache: self.regex.create_cache(), captures: self.regex.create_captures() }
    }

    /// Returns the first group that takes part in the first match, or the match if the pattern has no group, or an
    /// empty range.
    pub fn find_group(&self, state: &mut SearchState, text: &str) -> Range<usize> {
        if let Some(LiteralPrefix { finder, suffix_length }) = self.literal_prefix.as_deref() {
            let Some(start) = finder.find(text.as_bytes()) else { return 0..0 };
            // Trying each occurrence in this way could take quadratic time.
            let input = Input::new(text).range(start..).anchored(Anchored::Yes);
            if let Some(end) = self.regex.search_half_with(&mut state.cache, &input) {
                return start + finder.needle().len()..end.offset() - suffix_length;
            }
        }
        self.regex.search_captures_with(&mut state.cache, &Input::new(text), &mut state.captures);
        let mut groups = state.captures.iter().skip(usize::from(self.regex.captures_len() > 1));
        groups.find_map(|span| span).map_or(0..0, |span| span.range())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn literal_prefix_gives_the_same_group_as_a_search_for_captures() {
        let mut random = fastrand::Rng::with_seed(1);
        for (source, has_literal_prefix) in [
            ("a=([0-9]+)", true),
            ("a=(.*?);", true),
            (r"a(=(1)|é*)\b", true),
            ("a=([^;]*)(;)", true),
            ("é(1|11)$", true),
            ("a=(1)?", false),
            ("a=(1+).", false),
            ("(?i)A=(1+)", false),
            ("a=(1)|;(.)", false),
        ] {
            let (pattern, reference) = (GroupPattern::new(source).unwrap(), regex::Regex::new(source).unwrap());
            assert_eq!(pattern.literal_prefix.is_some(), has_literal_prefix, "{source}");
            let mut state = pattern.create_state();
            for _ in 0..300 {
                let text: String = (0..6).filter_map(|_| random.choice(["a=", "a", "1", ";", "é"])).collect();
                let group = reference.captures(&text).and_then(|groups| groups.iter().skip(1).flatten().next());
                let expected = group.map_or(0..0, |group| group.range());
                assert_eq!(pattern.find_group(&mut state, &text), expected, "{source} in {text}");
            }
        }
    }
}
