//! Records as length-delimited protobuf messages, and the `.proto` file that describes them.

use std::net::IpAddr;

use crate::schema::Visitor;
use crate::wire::{
    CONTINUATION_BIT, FIXED64, LENGTH_DELIMITED, VARINT, WIRE_TYPE_BITS, WireValue, encode_short_varint, encode_varint,
    read_field,
};
use crate::{Encoder, Field, List, Record, RecordType, SCHEMA_VERSION, Timestamp, Type, Value};

/// An error in decoding a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    /// The input ends inside a frame.
    #[error("the last record is truncated")]
    Truncated,
    #[error("the bytes are not a valid record")]
    Malformed,
    /// The length of the record, in bytes.
    #[error("the record has {0} bytes, which exceeds the limit of 1 MiB")]
    Oversized(usize),
    #[error("the field `{}` is missing or has an invalid value", .0.name())]
    InvalidField(Field),
}

impl<'a> Record<'a> {
    /// Appends the record's length as a varint, then the record.
    pub fn encode_protobuf(&self, out: &mut Vec<u8>) {
        ProtobufEncoder::default().encode(self, out);
    }

    /// Decodes one message without a length prefix.
    pub fn decode_protobuf(message: &'a [u8]) -> Result<Self, DecodeError> {
        let mut record = Self::new(RecordType::Http, Timestamp::ZERO);
        visit_protobuf_fields(message, |field, value| _ = record.set(field, value)).map(|()| record)
    }
}

/// Calls `visit` for each field of one message without a length prefix, in the order of the message, and possibly
/// before an error is found. A field can occur more than once. Each occurrence of a list has all of its items.
#[inline]
pub fn visit_protobuf_fields<'a>(
    message: &'a [u8],
    mut visit: impl FnMut(Field, Value<'a>),
) -> Result<(), DecodeError> {
    let (mut has_type, mut has_time) = (false, false);
    let mut rest = message;
    while !rest.is_empty() {
        let (number, wire_value) = read_field(&mut rest).ok_or(DecodeError::Malformed)?;
        let Some(field) = Field::from_number(number) else { continue };
        visit(field, convert_value(field, wire_value, message).ok_or(DecodeError::InvalidField(field))?);
        has_type |= field == Field::Type;
        has_time |= field == Field::Time;
    }
    match (has_type, has_time) {
        (false, _) => Err(DecodeError::InvalidField(Field::Type)),
        (_, false) => Err(DecodeError::InvalidField(Field::Time)),
        _ => Ok(()),
    }
}

/// A power of two, so that a mask replaces the bounds checks.
const BUFFER_LEN: usize = 4096;
/// An upper bound on a field that is not text: a key, a length and an IPv6 address.
const MAX_FIXED_FIELD_BYTES: usize = 19;
/// Text is buffered only up to this offset, which leaves space for all other fields.
const TEXT_LIMIT: usize = BUFFER_LEN - Field::ALL.len() * MAX_FIXED_FIELD_BYTES;

pub(crate) struct ProtobufEncoder {
    buffer: [u8; BUFFER_LEN + MAX_FIXED_FIELD_BYTES],
}

impl Default for ProtobufEncoder {
    fn default() -> Self {
        Self { buffer: [0; _] }
    }
}

impl Encoder for ProtobufEncoder {
    fn encode(&mut self, record: &Record<'_>, out: &mut Vec<u8>) {
        // Most records need a two-byte prefix; the others are moved after encoding.
        let start = out.len();
        let mut writer = MessageWriter { buffer: &mut self.buffer, len: 2, out };
        record.visit(&mut writer);
        let MessageWriter { buffer, len, out } = writer;
        if out.len() == start {
            let (prefix, prefix_len) = encode_short_varint(len as u32 - 2);
            buffer[..2].copy_from_slice(&if prefix_len == 1 { [0, prefix[0]] } else { [prefix[0], prefix[1]] });
            return out.extend_from_slice(&buffer[2 - prefix_len..len]);
        }
        out.extend_from_slice(&buffer[..len]);
        let (prefix, prefix_len) = encode_varint((out.len() - start - 2) as u64);
        out.splice(start..start + 2, prefix[..prefix_len].iter().copied());
    }
}

/// Writes to `buffer`, whose length can stay in a register, and to `out` only if long text does not fit.
struct MessageWriter<'a> {
    buffer: &'a mut [u8; BUFFER_LEN + MAX_FIXED_FIELD_BYTES],
    len: usize,
    out: &'a mut Vec<u8>,
}

/// Appends `value` as a varint to the first `len` bytes of `buffer`, and returns the new length.
#[inline(never)]
fn write_long_varint(buffer: &mut [u8; BUFFER_LEN + MAX_FIXED_FIELD_BYTES], len: usize, value: u64) -> usize {
    let space = &mut buffer[len % BUFFER_LEN..];
    if let Ok(value) = u32::try_from(value) {
        let (bytes, byte_count) = encode_short_varint(value);
        space[..bytes.len()].copy_from_slice(&bytes);
        return len + byte_count;
    }
    let (bytes, byte_count) = encode_varint(value);
    space[..bytes.len()].copy_from_slice(&bytes);
    len + byte_count
}

/// Appends the length of `text` and then `text`, and returns the new length of `buffer`.
#[inline(never)]
fn write_text(
    buffer: &mut [u8; BUFFER_LEN + MAX_FIXED_FIELD_BYTES],
    mut len: usize,
    text: &[u8],
    out: &mut Vec<u8>,
) -> usize {
    if text.len() < CONTINUATION_BIT.into() {
        buffer[len % BUFFER_LEN] = text.len() as u8;
        len += 1;
    } else {
        len = write_long_varint(buffer, len, text.len() as u64);
    }
    if len + text.len() <= TEXT_LIMIT {
        buffer[len..len + text.len()].copy_from_slice(text);
        return len + text.len();
    }
    std::hint::cold_path();
    out.extend_from_slice(&buffer[..len]);
    out.extend_from_slice(text);
    0
}

impl MessageWriter<'_> {
    #[inline(always)]
    fn write_array<const N: usize>(&mut self, bytes: [u8; N]) {
        self.buffer[self.len % BUFFER_LEN..][..N].copy_from_slice(&bytes);
        self.len += N;
    }

    #[inline(always)]
    fn write_key(&mut self, key: u64) {
        if key < CONTINUATION_BIT.into() {
            self.write_array([key as u8]);
        } else {
            self.write_array([key as u8 | CONTINUATION_BIT, (key >> 7) as u8]);
        }
    }

    #[inline(always)]
    fn write_number(&mut self, key: u64, value: u64) {
        self.write_key(key | VARINT);
        if value < CONTINUATION_BIT.into() {
            self.write_array([value as u8]);
        } else {
            self.len = write_long_varint(self.buffer, self.len, value);
        }
    }

    #[inline(always)]
    fn write_octets<const N: usize>(&mut self, key: u64, octets: [u8; N]) {
        self.write_key(key | LENGTH_DELIMITED);
        self.write_array([N as u8]);
        self.write_array(octets);
    }

    #[inline(always)]
    fn write_bytes(&mut self, key: u64, text: &[u8]) {
        self.write_key(key | LENGTH_DELIMITED);
        self.len = write_text(self.buffer, self.len, text, self.out);
    }
}

impl Visitor for MessageWriter<'_> {
    #[inline(always)]
    fn visit_field(&mut self, number: u8, _: &'static str, value: Value<'_>) {
        let key = u64::from(number) << WIRE_TYPE_BITS;
        match value {
            Value::RecordType(record_type) => self.write_number(key, record_type as u64),
            Value::Time(time) => {
                self.write_key(key | FIXED64);
                self.write_array(time.micros().to_le_bytes());
            }
            Value::Address(IpAddr::V4(address)) => self.write_octets(key, address.octets()),
            Value::Address(IpAddr::V6(address)) => self.write_octets(key, address.octets()),
            Value::U16(value) => self.write_number(key, value.into()),
            Value::U64(value) => self.write_number(key, value),
            Value::Bool(value) => self.write_number(key, value.into()),
            Value::Text(text) => self.write_bytes(key, text.as_bytes()),
            Value::List(list) => {
                for item in list.iter() {
                    self.write_bytes(key, item.as_bytes());
                }
            }
        }
    }
}

#[inline(always)]
fn convert_value<'a>(field: Field, wire_value: WireValue<'a>, message: &'a [u8]) -> Option<Value<'a>> {
    Some(match (field.value_type(), wire_value) {
        (Type::RecordType, WireValue::Varint(number)) => {
            Value::RecordType(*RecordType::ALL.get(usize::try_from(number).ok()?.checked_sub(1)?)?)
        }
        (Type::Time, WireValue::Fixed64(micros)) if micros <= Timestamp::MAX.micros() => {
            Value::Time(Timestamp::from_micros(micros))
        }
        (Type::Address, WireValue::Bytes(bytes)) => Value::Address(match <[u8; 4]>::try_from(bytes) {
            Ok(octets) => octets.into(),
            Err(_) => <[u8; 16]>::try_from(bytes).ok()?.into(),
        }),
        (Type::U16, WireValue::Varint(number)) => Value::U16(number.try_into().ok()?),
        (Type::U64, WireValue::Varint(number)) => Value::U64(number),
        (Type::Bool, WireValue::Varint(number)) => Value::Bool(number != 0),
        (Type::Text, WireValue::Bytes(bytes)) => Value::Text(str::from_utf8(bytes).ok()?),
        (Type::List, WireValue::Bytes(bytes)) if str::from_utf8(bytes).is_ok() => {
            Value::List(List::repeated(field as u8, message))
        }
        _ => return None,
    })
}

/// The text of `tapline.proto`.
pub fn generate_proto_file() -> String {
    let mut text = format!(
        "// Generated from record/src/schema.rs. Files and Kafka messages hold Records, each after its length as a varint.\n\
         // An address is 4 or 16 bytes in network order.\n\
         syntax = \"proto3\";\n\npackage tapline.v{SCHEMA_VERSION};\n\nmessage Record {{\n  enum Type {{\n    unknown = 0;\n"
    );
    for record_type in RecordType::ALL {
        text += &format!("    {} = {};\n", record_type.name(), record_type as u8);
    }
    text += "  }\n\n";
    for &field in Field::ALL {
        let declared = match field.value_type() {
            Type::RecordType => "Type",
            Type::Time => "optional fixed64",
            Type::Address => "optional bytes",
            Type::U16 => "optional uint32",
            Type::U64 => "optional uint64",
            Type::Bool => "optional bool",
            Type::Text => "optional string",
            Type::List => "repeated string",
        };
        let record_types: Vec<_> = field.record_types().iter().map(RecordType::name).collect();
        text += &format!("  // {}: {}\n", record_types.join(", "), field.description());
        text += &format!("  {declared} {} = {};\n", field.name(), field as u8);
    }
    text + "}\n"
}
