//! Finished records that have no subscriber yet, in a compact form.

use std::borrow::Cow;

use tapline_net::{FiveTuple, Side};
use tapline_record::{Field, List, Record, RecordType, Timestamp, Type, Value};

use crate::fields::FieldBuffer;
use crate::flow::FlowTunnels;

/// The fixed-size part of a record. Its values, text and tunnels are the next ones in their lists.
#[derive(Clone, Copy)]
pub(crate) struct RecordHeader {
    pub record_type: RecordType,
    pub time: Timestamp,
    /// With the client first.
    pub tuple: FiveTuple,
    pub value_count: u8,
    /// The client's side in its tunnels, if it has any.
    pub tunnel_client: Option<Side>,
    /// The offset and length of `host` in the page's text, so that its look-up can be prefetched.
    pub host: (u32, u16),
}

/// A field in the low byte, and above it the field's number or the length of its text.
#[derive(Clone, Copy)]
struct PackedValue(u64);

impl PackedValue {
    #[inline]
    fn new(field: Field, number: u64) -> Self {
        Self(number.min(u64::MAX >> 8) << 8 | field as u64)
    }

    #[inline]
    fn unpack(self) -> Option<(Field, u64)> {
        Some((Field::from_number(self.0 & 0xff)?, self.0 >> 8))
    }
}

#[derive(Clone, Default)]
pub(crate) struct PendingRecords {
    headers: Vec<RecordHeader>,
    values: Vec<PackedValue>,
    text: Vec<u8>,
    tunnels: Vec<FlowTunnels>,
    tunnel_heap_bytes: usize,
}

impl PendingRecords {
    /// Appends a record without fields. `tuple` has the client first, which is the side `client` in `tunnels`.
    #[inline]
    pub fn begin(
        &mut self,
        record_type: RecordType,
        time: Timestamp,
        tuple: FiveTuple,
        tunnels: &FlowTunnels,
        client: Side,
    ) -> RecordWriter<'_> {
        let tunnel_client = (!tunnels.is_empty()).then_some(client);
        if tunnel_client.is_some() {
            self.tunnel_heap_bytes += tunnels.heap_bytes();
            self.tunnels.push(tunnels.clone());
        }
        self.headers.push(RecordHeader { record_type, time, tuple, value_count: 0, tunnel_client, host: (0, 0) });
        RecordWriter(self)
    }

    #[inline]
    pub fn size_bytes(&self) -> usize {
        size_of_val(&self.headers[..])
            + size_of_val(&self.values[..])
            + self.text.len()
            + size_of_val(&self.tunnels[..])
            + self.tunnel_heap_bytes
    }

    pub fn clear(&mut self) {
        self.headers.clear();
        self.values.clear();
        self.text.clear();
        self.tunnels.clear();
        self.tunnel_heap_bytes = 0;
    }
}

/// Adds fields to the newest record.
pub(crate) struct RecordWriter<'a>(&'a mut PendingRecords);

impl RecordWriter<'_> {
    #[inline]
    pub fn add_text_fields(&mut self, fields: &FieldBuffer) {
        let lengths = fields.lengths();
        if let (Some(header), Some(&(Field::Host, length))) = (self.0.headers.last_mut(), lengths.first()) {
            header.host = (self.0.text.len() as u32, length);
        }
        self.0.values.extend(lengths.iter().map(|&(field, length)| PackedValue::new(field, length.into())));
        self.0.text.extend_from_slice(&fields.text);
        self.count_values(lengths.len() as u8);
    }

    #[inline]
    pub fn add_number(&mut self, field: Field, number: u64) {
        self.0.values.push(PackedValue::new(field, number));
        self.count_values(1);
    }

    #[inline]
    fn count_values(&mut self, count: u8) {
        if let Some(header) = self.0.headers.last_mut() {
            header.value_count += count;
        }
    }
}

/// Reads a page's records in order.
pub(crate) struct RecordReader<'p> {
    page: &'p PendingRecords,
    /// The page's text, or nothing if that is not valid UTF-8.
    valid_text: &'p str,
    /// These are the unread parts.
    pub headers: &'p [RecordHeader],
    values: &'p [PackedValue],
    tunnels: &'p [FlowTunnels],
    text_offset: usize,
}

impl<'p> RecordReader<'p> {
    pub fn new(page: &'p PendingRecords) -> Self {
        let PendingRecords { headers, values, tunnels, .. } = page;
        let valid_text = simdutf8::basic::from_utf8(&page.text).unwrap_or_default();
        Self { page, valid_text, headers, values, tunnels, text_offset: 0 }
    }

    #[inline]
    pub fn get_host(&self, header: &RecordHeader) -> &'p [u8] {
        &self.page.text[header.host.0 as usize..][..header.host.1.into()]
    }

    /// Sets the fields of `record` from the next one, whose header is `header`, and returns its tunnels. Text that is
    /// not valid UTF-8 is repaired in `repaired`.
    #[inline(always)]
    pub fn read_fields<'r>(
        &mut self,
        header: &RecordHeader,
        record: &mut Record<'r>,
        repaired: &'r mut Vec<Cow<'p, str>>,
    ) -> &'p FlowTunnels {
        let values = self.values.split_off(..header.value_count.into()).unwrap_or_default();
        let (start, mut is_valid) = (self.text_offset, true);
        set_fields(record, values, |length| {
            self.text_offset += length;
            self.valid_text.get(self.text_offset - length..self.text_offset).unwrap_or_else(|| {
                is_valid = false;
                ""
            })
        });
        if !is_valid {
            set_repaired_fields(record, values, &self.page.text[start..], repaired);
        }
        header.tunnel_client.and_then(|_| self.tunnels.split_off_first()).unwrap_or(const { &FlowTunnels::NONE })
    }
}

#[cold]
fn set_repaired_fields<'r, 'p>(
    record: &mut Record<'r>,
    values: &[PackedValue],
    mut text: &'p [u8],
    repaired: &'r mut Vec<Cow<'p, str>>,
) {
    set_fields(record, values, |length| {
        repaired.push(String::from_utf8_lossy(text.split_off(..length).unwrap_or_default()));
        ""
    });
    let mut texts = repaired.iter();
    set_fields(record, values, |_| texts.next().map_or("", |text| text));
}

/// Sets a record's fields. `text` returns the next text value, given its length on the wire.
#[inline(always)]
fn set_fields<'a>(record: &mut Record<'a>, values: &[PackedValue], mut text: impl FnMut(usize) -> &'a str) {
    for (field, number) in values.iter().filter_map(|value| value.unpack()) {
        let value = match field.value_type() {
            Type::Text => Value::Text(text(number as usize)),
            Type::List => Value::List(List::from_lines(text(number as usize))),
            Type::U16 => Value::U16(number as u16),
            Type::Bool => Value::Bool(number != 0),
            _ => Value::U64(number),
        };
        record.set(field, value);
    }
}
