//! Primitives of the protobuf wire format.

pub(crate) const VARINT: u64 = 0;
pub(crate) const FIXED64: u64 = 1;
pub(crate) const LENGTH_DELIMITED: u64 = 2;
const FIXED32: u64 = 5;

/// A key is the field number, shifted left by this many bits, and the wire type.
pub(crate) const WIRE_TYPE_BITS: u32 = 3;
pub(crate) const TYPE_KEY: u8 = 1 << WIRE_TYPE_BITS | VARINT as u8;
pub(crate) const TIME_KEY: u8 = 2 << WIRE_TYPE_BITS | FIXED64 as u8;

/// Set in every byte of a varint but the last.
pub(crate) const CONTINUATION_BIT: u8 = 0x80;
const MAX_VARINT_BYTES: usize = 10;

/// Returns the encoding of `value` and its length.
pub(crate) fn encode_varint(mut value: u64) -> ([u8; MAX_VARINT_BYTES], usize) {
    let (mut bytes, mut last) = ([0; MAX_VARINT_BYTES], 0);
    while value >= CONTINUATION_BIT.into() {
        bytes[last] = value as u8 | CONTINUATION_BIT;
        value >>= 7;
        last += 1;
    }
    bytes[last] = value as u8;
    (bytes, last + 1)
}

/// Like [`encode_varint`], without a branch: the lengths of counters and times are unpredictable.
#[inline(always)]
pub(crate) fn encode_short_varint(value: u32) -> ([u8; 8], usize) {
    let wide = u64::from(value);
    let groups = (0..5).fold(0, |groups, index| groups | (wide << index & 0x7f << (8 * index)));
    // The index of the highest bit, divided by 7.
    let last = ((value | 1).ilog2() * 37) >> 8;
    let continuation_bits = u64::from_le_bytes([CONTINUATION_BIT; 8]) & ((1 << (8 * last)) - 1);
    ((groups | continuation_bits).to_le_bytes(), last as usize + 1)
}

#[inline(always)]
pub(crate) fn read_varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first()?;
        value |= u64::from(byte & !CONTINUATION_BIT) << shift;
        if byte < CONTINUATION_BIT {
            return Some(value);
        }
    }
    None
}

pub(crate) enum WireValue<'a> {
    Varint(u64),
    Fixed64(u64),
    Bytes(&'a [u8]),
    /// No field of the schema has this wire type.
    Fixed32,
}

/// Reads one field's number and value.
#[inline(always)]
pub(crate) fn read_field<'a>(bytes: &mut &'a [u8]) -> Option<(u64, WireValue<'a>)> {
    let key = read_varint(bytes)?;
    let value = match key & ((1 << WIRE_TYPE_BITS) - 1) {
        VARINT => WireValue::Varint(read_varint(bytes)?),
        FIXED64 => WireValue::Fixed64(u64::from_le_bytes(bytes.split_off(..8)?.try_into().ok()?)),
        LENGTH_DELIMITED => {
            let length = usize::try_from(read_varint(bytes)?).ok()?;
            WireValue::Bytes(bytes.split_off(..length)?)
        }
        FIXED32 => bytes.split_off(..4).map(|_| WireValue::Fixed32)?,
        _ => return None,
    };
    Some((key >> WIRE_TYPE_BITS, value))
}

/// Reads up to and including the next occurrence of the repeated string field `field_number`.
pub(crate) fn read_list_item<'a>(field_number: u8, message: &mut &'a [u8]) -> Option<&'a str> {
    loop {
        if let (number, WireValue::Bytes(bytes)) = read_field(message)?
            && number == u64::from(field_number)
        {
            return str::from_utf8(bytes).ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_varints_equal_the_general_encoding_at_every_length() {
        for value in (0..32).flat_map(|bit| [1 << bit, (1 << bit) - 1, u32::MAX >> bit, 0xa5c3_96e7 >> bit]) {
            let ((short, short_len), (general, len)) = (encode_short_varint(value), encode_varint(value.into()));
            assert_eq!(short[..short_len], general[..len], "{value}");
        }
    }
}
