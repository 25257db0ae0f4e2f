//! Records as Arrow columns.

use std::fmt::Write;
use std::net::IpAddr;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{
    ArrayRef, BooleanArray, Int32Array, Int64Array, ListArray, RecordBatch, StringArray, TimestampMicrosecondArray,
};
use datafusion::arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use datafusion::arrow::datatypes::{self, DataType, FieldRef, Schema, SchemaRef};
use tapline_analytics_store::{get_null_array, timestamp_type};
use tapline_record::{Field, Type, Value};

/// The columns of the table `records`.
pub static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
    let column = |field: &Field| datatypes::Field::new(field.name(), get_data_type(field.value_type()), true);
    Arc::new(Schema::new(Field::ALL.iter().map(column).collect::<Vec<_>>()))
});

/// A column's buffers grow by this many rows, a multiple of 8.
const GROWTH_ROWS: usize = 4096;

fn create_item_field() -> FieldRef {
    Arc::new(datatypes::Field::new("element", DataType::Utf8, true))
}

fn get_data_type(value_type: Type) -> DataType {
    match value_type {
        Type::RecordType | Type::Address | Type::Text => DataType::Utf8,
        Type::Time => timestamp_type(),
        Type::U16 => DataType::Int32,
        Type::U64 => DataType::Int64,
        Type::Bool => DataType::Boolean,
        Type::List => DataType::List(create_item_field()),
    }
}

/// Most fields of a record are null, so a null takes no work: a row is null until it is set.
#[derive(Default)]
struct ColumnBuilder {
    validity: Vec<u8>,
    /// For each row, its number, the length of its text, or the number of its items. Empty until a row is set.
    numbers: Vec<i64>,
    text: String,
    item_lengths: Vec<usize>,
    /// The length of `text` in the previous batch.
    expected_text_bytes: usize,
}

impl ColumnBuilder {
    #[cold]
    fn grow_buffers(&mut self, row_count: usize) {
        self.numbers.resize(row_count.next_multiple_of(GROWTH_ROWS), 0);
        self.validity.resize(self.numbers.len() / 8, 0);
        self.text.reserve(std::mem::take(&mut self.expected_text_bytes) / 16 * 17);
    }

    fn is_set(&self, row: usize) -> bool {
        self.validity.get(row / 8).is_some_and(|bits| bits >> (row % 8) & 1 != 0)
    }

    /// `row` is the last one, and is not set.
    #[inline(always)]
    fn set_value(&mut self, row: usize, value: Value<'_>) {
        if row >= self.numbers.len() {
            self.grow_buffers(row + 1);
        }
        let mut append_text = |text: &str| {
            self.text.push_str(text);
            text.len() as i64
        };
        self.numbers[row] = match value {
            Value::Text(text) => append_text(text),
            Value::RecordType(record_type) => append_text(record_type.name()),
            Value::Address(address) => append_address(&mut self.text, address) as i64,
            Value::Time(time) => time.micros() as i64,
            Value::U16(number) => number.into(),
            Value::U64(number) => number as i64,
            Value::Bool(flag) => flag.into(),
            Value::List(list) => {
                let start = self.item_lengths.len();
                self.item_lengths.extend(list.iter().map(|item| append_text(item) as usize));
                (self.item_lengths.len() - start) as i64
            }
        };
        self.validity[row / 8] |= 1 << (row % 8);
    }

    /// `row` is the last one.
    #[cold]
    fn clear_value(&mut self, row: usize, value_type: Type) {
        if !self.is_set(row) {
            return;
        }
        self.validity[row / 8] &= !(1 << (row % 8));
        let number = std::mem::take(&mut self.numbers[row]) as usize;
        let text_bytes = match get_data_type(value_type) {
            DataType::Utf8 => number,
            DataType::List(_) => self.item_lengths.drain(self.item_lengths.len() - number..).sum(),
            _ => 0,
        };
        self.text.truncate(self.text.len() - text_bytes);
    }

    fn take_array(&mut self, data_type: &DataType, row_count: usize) -> ArrayRef {
        if self.validity.iter().all(|&bits| bits == 0) {
            return get_null_array(data_type, row_count);
        }
        let next = Self { expected_text_bytes: self.text.len(), ..Self::default() };
        let Self { mut validity, mut numbers, mut text, item_lengths, .. } = std::mem::replace(self, next);
        validity.resize(row_count.div_ceil(8), 0);
        numbers.resize(row_count, 0);
        numbers.shrink_to_fit();
        text.shrink_to_fit();
        let nulls = NullBuffer::new(BooleanBuffer::new(Buffer::from_vec(validity), 0, row_count));
        let (nulls, text) = (Some(nulls).filter(|nulls| nulls.null_count() > 0), Buffer::from_vec(text.into_bytes()));
        let build_offsets = || OffsetBuffer::from_lengths(numbers.iter().map(|&length| length as usize));
        match data_type {
            DataType::Utf8 => Arc::new(StringArray::new(build_offsets(), text, nulls)),
            DataType::List(item) => {
                let items = StringArray::new(OffsetBuffer::from_lengths(item_lengths), text, None);
                Arc::new(ListArray::new(item.clone(), build_offsets(), Arc::new(items), nulls))
            }
            DataType::Int32 => Arc::new(Int32Array::new(numbers.iter().map(|&number| number as i32).collect(), nulls)),
            DataType::Boolean => Arc::new(BooleanArray::new(numbers.iter().map(|&flag| flag != 0).collect(), nulls)),
            DataType::Int64 => Arc::new(Int64Array::new(numbers.into(), nulls)),
            _ => Arc::new(TimestampMicrosecondArray::new(numbers.into(), nulls).with_data_type(timestamp_type())),
        }
    }
}

/// Returns the length of the text. `Display` would use a tenth of the CPU time per record.
fn append_address(text: &mut String, address: IpAddr) -> usize {
    let (mut bytes, mut length) = ([0; 48], 0);
    let mut push_byte = |byte: u8, is_included: bool| {
        bytes[length] = byte;
        length += usize::from(is_included);
    };
    match address {
        IpAddr::V4(address) => {
            for (index, octet) in address.octets().into_iter().enumerate() {
                push_byte(b'.', index > 0);
                push_byte(b'0' + octet / 100, octet >= 100);
                push_byte(b'0' + octet / 10 % 10, octet >= 10);
                push_byte(b'0' + octet % 10, true);
            }
        }
        IpAddr::V6(address) => {
            let start = text.len();
            let _ = write!(text, "{address}");
            return text.len() - start;
        }
    }
    text.push_str(str::from_utf8(&bytes[..length]).expect("the bytes are ASCII"));
    length
}

pub struct RecordColumns {
    /// By field number.
    columns: Vec<ColumnBuilder>,
    row_count: usize,
    /// A field of the open row whose count exceeds the range of its signed column.
    oversized_field: Option<Field>,
}

impl Default for RecordColumns {
    fn default() -> Self {
        let count = Field::ALL.iter().map(|&field| field as usize + 1).max().unwrap_or(0);
        let columns = std::iter::repeat_with(ColumnBuilder::default).take(count).collect();
        Self { columns, row_count: 0, oversized_field: None }
    }
}

impl RecordColumns {
    /// Sets a field of the open row. A later value replaces an earlier one, except that a list is set once: each of
    /// its occurrences in a protobuf message gives all of its items.
    #[inline(always)]
    pub fn set_field(&mut self, field: Field, value: Value<'_>) {
        let (column, row) = (&mut self.columns[field as usize], self.row_count);
        if column.is_set(row) {
            if matches!(value, Value::List(_)) {
                return;
            }
            column.clear_value(row, field.value_type());
        }
        if matches!(value, Value::U64(count) if count >> 63 != 0) {
            self.oversized_field = Some(field);
        }
        column.set_value(row, value);
    }

    /// Fails with the field if a count exceeds the range of its signed column. The caller then discards the row.
    pub fn finish_row(&mut self) -> Result<(), Field> {
        self.oversized_field.map_or(Ok(()), Err)?;
        self.row_count += 1;
        Ok(())
    }

    pub fn discard_row(&mut self) {
        self.oversized_field = None;
        Field::ALL
            .iter()
            .for_each(|&field| self.columns[field as usize].clear_value(self.row_count, field.value_type()));
    }

    pub fn row_count(&self) -> usize {
        self.row_count
    }

    pub fn take(&mut self) -> RecordBatch {
        let row_count = std::mem::take(&mut self.row_count);
        let take_array = |(&field, column): (&Field, &FieldRef)| {
            self.columns[field as usize].take_array(column.data_type(), row_count)
        };
        let columns = Field::ALL.iter().zip(SCHEMA.fields()).map(take_array).collect();
        RecordBatch::try_new(SCHEMA.clone(), columns).expect("the columns have the types of the schema")
    }
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::util::display::array_value_to_string;
    use tapline_record::List;

    use super::*;

    #[test]
    fn discarded_and_replaced_values_leave_nothing_in_a_column() {
        let mut columns = RecordColumns::default();
        let mut set_fields = |text, count| {
            columns.set_field(Field::Host, Value::Text("replaced"));
            columns.set_field(Field::Host, Value::Text(text));
            (0..2).for_each(|_| columns.set_field(Field::Alpn, Value::List(List::from_lines(text))));
            columns.set_field(Field::BytesUp, Value::U64(count));
            columns.finish_row().inspect_err(|_| columns.discard_row())
        };
        assert_eq!([set_fields("a", 1), set_fields("b\nc", u64::MAX)], [Ok(()), Err(Field::BytesUp)]);
        columns.finish_row().unwrap();
        columns.set_field(Field::Alpn, Value::List(List::from_lines("d\né")));
        columns.finish_row().unwrap();
        let batch = columns.take();
        let format_row =
            |row| ["host", "alpn", "bytes_up"].map(|name| array_value_to_string(&batch[name], row).unwrap());
        assert_eq!([0, 1, 2].map(format_row), [["a", "[a]", "1"], ["", "", ""], ["", "[d, é]", ""]]);
    }

    #[test]
    fn every_octet_is_formatted_as_display_does() {
        for address in (0..=u8::MAX).map(|octet| IpAddr::from([octet, 0, 255 - octet, octet])) {
            let mut text = String::new();
            assert_eq!((append_address(&mut text, address), text), (address.to_string().len(), address.to_string()));
        }
    }
}
