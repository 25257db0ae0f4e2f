//! Consecutive Thrift structs, plain or framed, read by field id without an IDL file.

use anyhow::{Result, bail, ensure};
use thrift::protocol::{TBinaryInputProtocol, TCompactInputProtocol, TInputProtocol, TType};
use thrift::{TConfiguration, TransportErrorKind};

use super::{Cells, FormatDecoder, MAX_ROW_BYTES, RawVisitor};
use crate::streams::Stream;
use crate::streams::settings::Format;
use crate::streams::value::Rejection;

/// The first two bytes of an RPC message have this value in the strict binary protocol.
const BINARY_MESSAGE_PREFIX: [u8; 2] = [0x80, 0x01];

pub struct ThriftDecoder {
    cells: Cells,
    pending: Vec<u8>,
    struct_count: u64,
    /// Whether the input has `TFramedTransport`'s lengths. Unknown before its first byte.
    is_framed: Option<bool>,
    remaining_frame_bytes: usize,
}

impl ThriftDecoder {
    pub fn new(cells: Cells) -> Self {
        Self { cells, pending: Vec::new(), struct_count: 0, is_framed: None, remaining_frame_bytes: 0 }
    }
}

impl FormatDecoder for ThriftDecoder {
    fn feed(&mut self, stream: &Stream, bytes: &[u8], visit: &mut RawVisitor<'_>) -> Result<()> {
        self.pending.extend_from_slice(bytes);
        let mut remainder = &self.pending[..];
        while let Some(&first_byte) = remainder.first() {
            // A length under 16 MiB begins with a zero, and a struct only if it has no field.
            let is_framed = *self.is_framed.get_or_insert(first_byte == 0);
            if is_framed && self.remaining_frame_bytes == 0 {
                let Some((length, following)) = remainder.split_first_chunk() else { break };
                (self.remaining_frame_bytes, remainder) = (u32::from_be_bytes(*length) as usize, following);
                continue;
            }
            let number = self.struct_count + 1;
            let max_bytes = if is_framed { self.remaining_frame_bytes.min(MAX_ROW_BYTES) } else { MAX_ROW_BYTES };
            let input = &remainder[..remainder.len().min(max_bytes)];
            let (length, rejection) = match read_row(stream, input, &mut self.cells) {
                Ok(result) => result,
                Err(thrift::Error::Transport(error)) if error.kind == TransportErrorKind::EndOfFile => {
                    let max_kib = MAX_ROW_BYTES >> 10;
                    ensure!(input.len() < max_bytes, "struct {number} is longer than {max_kib} KiB or than its frame");
                    break;
                }
                Err(_) if input.starts_with(&BINARY_MESSAGE_PREFIX) => bail!("it is an RPC message, and not a struct"),
                Err(error) => bail!("struct {number} is not {}: {error}", self.cells.format.name()),
            };
            visit(number, &input[..length], rejection.map_or(Ok(&mut self.cells), Err))?;
            self.remaining_frame_bytes = self.remaining_frame_bytes.saturating_sub(length);
            (self.struct_count, remainder) = (number, &remainder[length..]);
        }
        self.pending.drain(..self.pending.len() - remainder.len());
        Ok(())
    }

    fn finish(&mut self, _: &Stream, visit: &mut RawVisitor<'_>) -> Result<()> {
        if !self.is_incomplete() {
            return Ok(());
        }
        visit(self.struct_count + 1, &self.pending, Err(Rejection::from_unreadable("the struct is cut off")))
    }

    fn get_pending(&self) -> (u64, Vec<u8>) {
        (self.struct_count + 1, self.pending.clone())
    }

    fn is_incomplete(&self) -> bool {
        !self.pending.is_empty() || self.remaining_frame_bytes > 0
    }
}

/// Reads the struct at the start of `input` into `cells`. Returns its length, and the reason if it is no valid row.
fn read_row(stream: &Stream, input: &[u8], cells: &mut Cells) -> thrift::Result<(usize, Option<Rejection>)> {
    let limit = Some(MAX_ROW_BYTES);
    let limits = TConfiguration::builder().max_string_size(limit).max_container_size(limit).build()?;
    cells.clear();
    let (mut unread, mut reader) = (input, StructReader { stream, cells, path: Vec::new(), error: None });
    match reader.cells.format {
        Format::ThriftCompact => reader.read_struct(&mut TCompactInputProtocol::with_config(&mut unread, limits))?,
        _ => reader.read_struct(&mut TBinaryInputProtocol::with_config(&mut unread, true, limits))?,
    }
    let error = reader.error.or_else(|| cells.is_empty().then(|| "the struct has none of the stream's fields".into()));
    Ok((input.len() - unread.len(), error.map(Rejection::from_unreadable)))
}

struct StructReader<'a> {
    stream: &'a Stream,
    cells: &'a mut Cells,
    /// The ids of the current field and of those that contain it.
    path: Vec<usize>,
    error: Option<String>,
}

impl StructReader<'_> {
    fn read_struct(&mut self, protocol: &mut dyn TInputProtocol) -> thrift::Result<()> {
        protocol.read_struct_begin()?;
        loop {
            let field = protocol.read_field_begin()?;
            if field.field_type == TType::Stop {
                return protocol.read_struct_end();
            }
            // No column has the id 0.
            self.path.push(field.id.and_then(|id| usize::try_from(id).ok()).unwrap_or(0));
            self.read_field(protocol, field.field_type)?;
            self.path.pop();
            protocol.read_field_end()?;
        }
    }

    fn read_field(&mut self, protocol: &mut dyn TInputProtocol, field_type: TType) -> thrift::Result<()> {
        let Some((_, column)) = self.stream.list_columns_at(&self.path).next() else {
            let has_columns = field_type == TType::Struct && self.stream.has_columns_below(&self.path);
            return if has_columns { self.read_struct(protocol) } else { protocol.skip(field_type) };
        };
        let text = match field_type {
            TType::Bool => Ok(protocol.read_bool()?.to_string()),
            TType::I08 => Ok(protocol.read_i8()?.to_string()),
            TType::I16 => Ok(protocol.read_i16()?.to_string()),
            TType::I32 => Ok(protocol.read_i32()?.to_string()),
            TType::I64 => Ok(protocol.read_i64()?.to_string()),
            TType::Double => Ok(protocol.read_double()?.to_string()),
            TType::Uuid => Ok(protocol.read_uuid()?.to_string()),
            TType::String => String::from_utf8(protocol.read_bytes()?).map_err(|_| "is not UTF-8"),
            _ => protocol.skip(field_type).map(|()| Err("is a struct or a container, and not one value"))?,
        };
        match text {
            Ok(text) => {
                self.stream.list_columns_at(&self.path).for_each(|(index, _)| self.cells.set_text(index, &text))
            }
            Err(reason) => _ = self.error.get_or_insert_with(|| format!("`{}` {reason}", column.name)),
        }
        Ok(())
    }
}
