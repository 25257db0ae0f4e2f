//! Length-delimited protobuf messages, read by field number without a `.proto`.

use anyhow::{Context, Result, bail, ensure};
use prost::encoding::{WireType, decode_key, decode_varint};
use tapline_analytics_store::time::{SECOND, rfc3339};

use super::{Cells, FormatDecoder, MAX_ROW_BYTES, RawVisitor};
use crate::streams::Stream;
use crate::streams::column::Type;
use crate::streams::value::Rejection;

/// The `format` of a `sint32` or `sint64` field.
pub const ZIGZAG: &str = "zigzag";

pub struct ProtobufDecoder {
    cells: Cells,
    pending: Vec<u8>,
    /// That of the next message, from 1.
    number: u64,
}

impl ProtobufDecoder {
    pub fn new(cells: Cells) -> Self {
        Self { cells, pending: Vec::new(), number: 1 }
    }
}

impl FormatDecoder for ProtobufDecoder {
    fn feed(&mut self, stream: &Stream, bytes: &[u8], visit: &mut RawVisitor<'_>) -> Result<()> {
        self.pending.extend_from_slice(bytes);
        let mut remainder = &self.pending[..];
        while let Some((raw, following)) = split_message(remainder, self.number)? {
            self.cells.clear();
            let result = decode_fields(stream, raw, &mut Vec::new(), &mut self.cells)
                .map_err(|error| Rejection::from_unreadable(format!("the message cannot be read: {error}")));
            visit(self.number, raw, result.map(|()| &mut self.cells))?;
            (remainder, self.number) = (following, self.number + 1);
        }
        self.pending.drain(..self.pending.len() - remainder.len());
        Ok(())
    }

    fn finish(&mut self, _: &Stream, visit: &mut RawVisitor<'_>) -> Result<()> {
        if self.pending.is_empty() {
            return Ok(());
        }
        // Without its length, the truncated message is a prefix of the complete one.
        let prefix_length = self.pending.iter().take_while(|&&byte| byte >= 0x80).count() + 1;
        let raw = self.pending.get(prefix_length..).unwrap_or_default();
        visit(self.number, raw, Err(Rejection::from_unreadable("the message is cut off")))
    }

    fn get_pending(&self) -> (u64, Vec<u8>) {
        (self.number, self.pending.clone())
    }
}

/// Returns the first message of `bytes`, if it is complete, and the bytes after it.
fn split_message(mut bytes: &[u8], number: u64) -> Result<Option<(&[u8], &[u8])>> {
    if bytes.len() < 3 && bytes.iter().all(|byte| byte & 0x80 != 0) {
        return Ok(None);
    }
    match decode_varint(&mut bytes) {
        Ok(length) if length <= MAX_ROW_BYTES as u64 => Ok(bytes.split_at_checked(length as usize)),
        _ => bail!("message {number} is longer than {} KiB, or is not length-delimited protobuf", MAX_ROW_BYTES >> 10),
    }
}

enum WireValue<'a> {
    Varint(u64),
    Fixed64([u8; 8]),
    Fixed32([u8; 4]),
    Bytes(&'a [u8]),
}

fn read_field<'a>(message: &mut &'a [u8]) -> Result<(usize, WireValue<'a>)> {
    let (number, wire_type) = decode_key(message)?;
    let length = match wire_type {
        WireType::Varint => return Ok((number as usize, WireValue::Varint(decode_varint(message)?))),
        WireType::SixtyFourBit => 8,
        WireType::ThirtyTwoBit => 4,
        WireType::LengthDelimited => decode_varint(message)? as usize,
        WireType::StartGroup | WireType::EndGroup => bail!("it has a group"),
    };
    let bytes = message.split_off(..length).context("a field is cut off")?;
    let value = match wire_type {
        WireType::SixtyFourBit => WireValue::Fixed64(bytes.try_into()?),
        WireType::ThirtyTwoBit => WireValue::Fixed32(bytes.try_into()?),
        _ => WireValue::Bytes(bytes),
    };
    Ok((number as usize, value))
}

/// `path` has the numbers of the fields that contain `message`.
fn decode_fields(stream: &Stream, mut message: &[u8], path: &mut Vec<usize>, cells: &mut Cells) -> Result<()> {
    while !message.is_empty() {
        let (number, value) = read_field(&mut message)?;
        path.push(number);
        if let WireValue::Bytes(nested) = value
            && stream.has_columns_below(path)
        {
            decode_fields(stream, nested, path, cells)?;
        }
        for (index, column) in stream.list_columns_at(path) {
            match (&value, column.value_type) {
                (&WireValue::Varint(n), _) if column.format.as_deref() == Some(ZIGZAG) => {
                    cells.set_formatted(index, (n >> 1) as i64 ^ -((n & 1) as i64));
                }
                (&WireValue::Varint(n), _) => cells.set_formatted(index, n as i64),
                (&WireValue::Fixed64(bytes), Type::Number) => cells.set_formatted(index, f64::from_le_bytes(bytes)),
                (&WireValue::Fixed64(bytes), _) => cells.set_formatted(index, i64::from_le_bytes(bytes)),
                (&WireValue::Fixed32(bytes), Type::Number) => cells.set_formatted(index, f32::from_le_bytes(bytes)),
                (&WireValue::Fixed32(bytes), _) => cells.set_formatted(index, u32::from_le_bytes(bytes)),
                (&WireValue::Bytes(bytes @ [0x08, ..]), Type::Time) => cells.set_text(index, &decode_timestamp(bytes)?),
                (&WireValue::Bytes(bytes), _) => {
                    cells.set_text(
                        index,
                        str::from_utf8(bytes).with_context(|| format!("`{}` is not UTF-8", column.name))?,
                    );
                }
            }
        }
        path.pop();
    }
    Ok(())
}

/// Reads a `google.protobuf.Timestamp`.
fn decode_timestamp(mut message: &[u8]) -> Result<String> {
    let mut time = 0;
    while !message.is_empty() {
        let (number @ (1 | 2), WireValue::Varint(value)) = read_field(&mut message)? else {
            bail!("a time is malformed")
        };
        ensure!(value < 1 << 36 && message.len() < 32, "a time is out of range");
        time += if number == 1 { value as i64 * SECOND } else { value as i64 / 1000 };
    }
    Ok(rfc3339(time))
}
