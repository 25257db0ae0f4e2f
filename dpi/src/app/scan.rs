//! Inlined SIMD byte searches. On the short lines of an HTTP head, a call to `memchr` costs more than the search.

use wide::u8x16;

/// Returns the index of the first byte at or after `from` that satisfies `predicate`, testing `WIDTH` bytes at a time:
/// 16, 32 or 64.
#[inline(always)]
pub(super) fn find<const WIDTH: usize>(
    bytes: &[u8],
    mut from: usize,
    predicate: impl Fn(u8x16) -> u8x16,
) -> Option<usize> {
    let matches = |window: &[u8; WIDTH]| {
        let lanes = window.as_chunks().0.iter().map(|lane| u64::from(predicate(u8x16::from_array(*lane)).to_bitmask()));
        lanes.enumerate().fold(0, |matches, (index, lane)| matches | lane << (16 * index))
    };
    let Some(last) = bytes.last_chunk() else {
        return (from..bytes.len()).find(|&index| predicate(u8x16::splat(bytes[index])).to_bitmask() != 0);
    };
    while let Some(window) = bytes.get(from..)?.first_chunk() {
        match matches(window) {
            0 => from += WIDTH,
            matches => return Some(from + matches.trailing_zeros() as usize),
        }
    }
    let matches = matches(last).unbounded_shr((from + WIDTH - bytes.len()) as u32);
    (matches != 0).then(|| from + matches.trailing_zeros() as usize)
}

/// Returns a predicate that matches any of the `expected` bytes.
#[inline(always)]
pub(super) fn one_of<const N: usize>(expected: &[u8; N]) -> impl Fn(u8x16) -> u8x16 {
    move |lane| expected.iter().fold(u8x16::splat(0), |matches, &byte| matches | lane.simd_eq(byte))
}

#[inline(always)]
pub(super) fn is_control(lane: u8x16) -> u8x16 {
    lane.simd_le(0x1f) | lane.simd_eq(0x7f)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_linear_search_at_every_length_and_start() {
        let mut random = fastrand::Rng::with_seed(1);
        for length in 0..200 {
            let bytes: Vec<_> = (0..length).map(|_| if random.u8(..9) == 0 { random.u8(..) } else { b'x' }).collect();
            for from in 0..length + 2 {
                let linear = (from..length).find(|&index| bytes[index].is_ascii_control());
                assert_eq!([find::<16>(&bytes, from, is_control), find::<64>(&bytes, from, is_control)], [linear; 2]);
            }
        }
    }
}
