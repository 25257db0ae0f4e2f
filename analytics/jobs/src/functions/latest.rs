//! `latest(text, time)`: the text of the newest row that has one. Of equally new rows, the greatest text wins, so
//! the result does not depend on the order of the rows.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, StringViewArray, TimestampMicrosecondArray};
use datafusion::arrow::datatypes::{DataType, TimestampMicrosecondType};
use datafusion::common::Result;
use datafusion::logical_expr::{AggregateUDF, EmitTo};
use tapline_analytics_store::interner::Interner;
use tapline_analytics_store::time::Micros;
use tapline_analytics_store::timestamp_type;

use super::adapter::{GroupStates, create_aggregate_function};

pub fn create_function() -> AggregateUDF {
    let get_state_types = |_: &_| Ok(vec![DataType::Utf8View, timestamp_type()]);
    let parameter_types = [DataType::Utf8View, timestamp_type()];
    create_aggregate_function("latest", &parameter_types, get_state_types, |_| Box::<LatestValues>::default())
}

#[derive(Default)]
struct LatestValues {
    texts: Interner,
    /// For each group, a time and an index in `texts`.
    latest: Vec<Option<(Micros, u32)>>,
}

impl GroupStates for LatestValues {
    fn resize(&mut self, group_count: usize) {
        self.latest.resize(group_count, None);
    }

    fn update(&mut self, arguments: &[ArrayRef], groups: &[usize]) -> Result<()> {
        let (texts, times) = (arguments[0].as_string_view(), arguments[1].as_primitive::<TimestampMicrosecondType>());
        for (row, &group) in texts.iter().zip(times).zip(groups) {
            let (Some(text), Some(time)) = row else { continue };
            match &mut self.latest[group] {
                Some((latest_time, _)) if *latest_time > time => {}
                Some((latest_time, index)) if self.texts.get(*index) == text => *latest_time = time,
                Some((latest_time, index)) if *latest_time == time && self.texts.get(*index) > text => {}
                latest => *latest = Some((time, self.texts.intern(text))),
            }
        }
        Ok(())
    }

    fn emit(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        let latest = emit_to.take_needed(&mut self.latest);
        let texts: StringViewArray = latest.iter().map(|row| row.map(|(_, index)| self.texts.get(index))).collect();
        let times: TimestampMicrosecondArray = latest.iter().map(|row| row.map(|(time, _)| time)).collect();
        if self.latest.is_empty() {
            self.texts = Interner::default();
        }
        Ok(vec![Arc::new(texts), Arc::new(times.with_data_type(timestamp_type()))])
    }

    fn get_memory_size(&self) -> usize {
        self.texts.get_memory_size() + self.latest.capacity() * size_of::<Option<(Micros, u32)>>()
    }
}
