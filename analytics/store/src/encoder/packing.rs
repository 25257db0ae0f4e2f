//! Parquet's integer encodings: the hybrid of run lengths and bit packing, and `DELTA_BINARY_PACKED`.

use crate::varint::write_varint;

/// Bit-packed values are stored in groups of this many.
const GROUP_LENGTH: usize = 8;
const MINIBLOCK_LENGTH: usize = 64;
const MINIBLOCKS_PER_BLOCK: usize = 4;
const BLOCK_LENGTH: usize = MINIBLOCK_LENGTH * MINIBLOCKS_PER_BLOCK;

pub fn get_bit_width(max_value: u64) -> usize {
    (u64::BITS - max_value.leading_zeros()) as usize
}

/// Appends `bit_width` bits of each of `values`, and zeros up to a multiple of `padding_length` values.
fn write_packed(output: &mut Vec<u8>, values: &[impl Copy + Into<u64>], bit_width: usize, padding_length: usize) {
    let end = output.len() + values.len().next_multiple_of(padding_length) * bit_width / 8;
    let (mut word, mut used_bits) = (0_u64, 0);
    for &value in values {
        let value: u64 = value.into();
        word |= value << used_bits;
        used_bits += bit_width;
        if used_bits >= 64 {
            output.extend_from_slice(&word.to_le_bytes());
            used_bits -= 64;
            word = value.unbounded_shr((bit_width - used_bits) as u32);
        }
    }
    output.extend_from_slice(&word.to_le_bytes());
    output.resize(end, 0);
}

/// Appends a run of the hybrid encoding that repeats `value`.
pub fn write_repeated_run(output: &mut Vec<u8>, value: u32, length: usize, bit_width: usize) {
    write_varint(output, (length as u64) << 1);
    output.extend_from_slice(&value.to_le_bytes()[..bit_width.div_ceil(8)]);
}

/// Starts a run of the hybrid encoding whose `length` bit-packed values the caller appends.
pub fn write_packed_run_header(output: &mut Vec<u8>, length: usize) {
    write_varint(output, (length.div_ceil(GROUP_LENGTH) as u64) << 1 | 1);
}

/// Appends `values`, each of at most `bit_width` bits, in the hybrid encoding.
pub fn write_hybrid(output: &mut Vec<u8>, values: &[u32], bit_width: usize) {
    let write_packed_run = |output: &mut Vec<u8>, values: &[u32]| {
        if !values.is_empty() {
            write_packed_run_header(output, values.len());
            write_packed(output, values, bit_width, GROUP_LENGTH);
        }
    };
    // A shorter run would save less than the two headers that it costs.
    let min_run_length = if bit_width < 8 { 4 * GROUP_LENGTH } else { GROUP_LENGTH };
    let (mut packed_start, mut index) = (0, 0);
    while let Some(window) = values.get(index..index + min_run_length) {
        let first = window[0];
        if window.iter().fold(0, |differences, value| differences | (value ^ first)) != 0 {
            index += GROUP_LENGTH;
            continue;
        }
        write_packed_run(output, &values[packed_start..index]);
        let length = values[index..].iter().take_while(|&&value| value == first).count();
        write_repeated_run(output, first, length, bit_width);
        index += length;
        packed_start = index;
    }
    write_packed_run(output, &values[packed_start..]);
}

fn write_zigzag(output: &mut Vec<u8>, value: i64) {
    write_varint(output, (value << 1 ^ value >> 63) as u64);
}

/// Appends `values` as `DELTA_BINARY_PACKED`. Differences wrap, as the format specifies.
pub fn write_deltas(output: &mut Vec<u8>, values: &[i64]) {
    [BLOCK_LENGTH, MINIBLOCKS_PER_BLOCK, values.len()].into_iter().for_each(|count| write_varint(output, count as u64));
    write_zigzag(output, values.first().copied().unwrap_or(0));
    let mut deltas = [0_u64; BLOCK_LENGTH];
    for start in (1..values.len()).step_by(BLOCK_LENGTH) {
        let deltas = &mut deltas[..BLOCK_LENGTH.min(values.len() - start)];
        let mut min_delta = i64::MAX;
        for ((delta, value), previous) in deltas.iter_mut().zip(&values[start..]).zip(&values[start - 1..]) {
            *delta = value.wrapping_sub(*previous) as u64;
            min_delta = min_delta.min(*delta as i64);
        }
        deltas.iter_mut().for_each(|delta| *delta = delta.wrapping_sub(min_delta as u64));
        write_zigzag(output, min_delta);
        let widths_offset = output.len();
        output.extend_from_slice(&[0; MINIBLOCKS_PER_BLOCK]);
        for (index, miniblock) in deltas.chunks(MINIBLOCK_LENGTH).enumerate() {
            let bit_width = get_bit_width(miniblock.iter().fold(0, |bits, delta| bits | delta));
            output[widths_offset + index] = bit_width as u8;
            write_packed(output, miniblock, bit_width, MINIBLOCK_LENGTH);
        }
    }
}
