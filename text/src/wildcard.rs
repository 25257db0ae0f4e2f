//! Patterns in which `*` stands for any text.

/// Returns whether `pattern` matches the whole of `text`. Letter case is significant.
pub fn matches_wildcard(pattern: &str, text: &str) -> bool {
    let Some(first_star) = pattern.bytes().position(|byte| byte == b'*') else { return pattern == text };
    let last_star = pattern.bytes().rposition(|byte| byte == b'*').unwrap_or(first_star);
    let (head, tail) = (&pattern[..first_star], &pattern[last_star + 1..]);
    let Some(middle) = text.strip_suffix(tail).and_then(|rest| rest.strip_prefix(head)) else { return false };
    pattern.get(first_star + 1..last_star).is_none_or(|literals| {
        // `contains` rejects a non-matching text much faster than `split_once`.
        let mut literals = literals.split('*');
        literals
            .try_fold(middle, |rest, literal| Some(rest.contains(literal).then(|| rest.split_once(literal))??.1))
            .is_some()
    })
}
