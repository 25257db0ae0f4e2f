//! Lists of values that each follow a 16-bit type and a 16-bit length: DHCPv6 options and PPPoE tags.

fn split_first(bytes: &[u8]) -> Option<(u16, &[u8], &[u8])> {
    let (&[type_high, type_low, length_high, length_low], rest) = bytes.split_first_chunk()?;
    let (value, rest) = rest.split_at_checked(u16::from_be_bytes([length_high, length_low]).into())?;
    Some((u16::from_be_bytes([type_high, type_low]), value, rest))
}

/// Yields each type and value, up to the first that is truncated.
pub(super) fn iterate_values(bytes: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    std::iter::successors(split_first(bytes), |(.., rest)| split_first(rest)).map(|(code, value, _)| (code, value))
}

pub(super) fn find_value(bytes: &[u8], code: u16) -> Option<&[u8]> {
    iterate_values(bytes).find(|&(found, _)| found == code).map(|(_, value)| value)
}

/// Whether no value is truncated.
pub(super) fn is_complete(bytes: &[u8]) -> bool {
    iterate_values(bytes).map(|(_, value)| 4 + value.len()).sum::<usize>() == bytes.len()
}
