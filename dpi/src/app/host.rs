//! The `host` field.

use tapline_record::find_host_range;

use super::scan::find;

/// Appends the normalised host of an authority or server name to `out`.
#[inline]
pub(super) fn append_host(authority: &[u8], out: &mut Vec<u8>) {
    // The range from `:` to `[` includes `@` and the upper-case letters, so most hosts are already normalised.
    let is_normalized = authority.last() != Some(&b'.')
        && find::<16>(authority, 0, |lane| (lane - b':').simd_le(b'[' - b':')).is_none();
    if is_normalized {
        out.extend_from_slice(authority);
    } else {
        out.extend(authority[find_host_range(authority)].iter().map(u8::to_ascii_lowercase));
    }
}
