//! The functions with which one query computes many windows.

use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, BooleanArray, TimestampMicrosecondArray};
use datafusion::arrow::datatypes::{DataType, TimestampMicrosecondType};
use datafusion::common::{ScalarValue, exec_datafusion_err, exec_err};
use datafusion::logical_expr::{ColumnarValue, ScalarUDF};
use datafusion::prelude::{Expr, lit};
use tapline_analytics_store::calendar::{Calendar, parse_zone};
use tapline_analytics_store::time::{DAY, Micros, TimeRange, TimeRangeSet, floor};
use tapline_analytics_store::timestamp_type;

use super::adapter::create_scalar_function;

/// The start of the window that contains `time`.
pub fn find_window_start(time: Expr, period: Micros, zone: &str) -> Expr {
    create_window_function().call(vec![time, lit(period), lit(zone)])
}

/// Whether `time` is in `time_ranges`.
pub fn is_in_ranges(time: Expr, time_ranges: &TimeRangeSet) -> Expr {
    let bounds = time_ranges.iter().flat_map(|time_range| [time_range.start, time_range.end]);
    create_range_function().call(vec![time, lit(bounds.flat_map(Micros::to_le_bytes).collect::<Vec<_>>())])
}

pub(super) fn create_window_function() -> ScalarUDF {
    let parameter_types = [timestamp_type(), DataType::Int64, DataType::Utf8];
    create_scalar_function("find_window_start", &parameter_types, timestamp_type(), |arguments, row_count| {
        use ColumnarValue::Scalar;
        let [times, Scalar(ScalarValue::Int64(Some(period))), Scalar(ScalarValue::Utf8(Some(zone)))] = arguments else {
            return exec_err!("the period and the zone of find_window_start must be constants");
        };
        let create_calendar =
            || Calendar::new(*period, parse_zone(zone)?).and_then(|_| Calendar::new(DAY, parse_zone(zone)?));
        let days = create_calendar().map_err(|error| exec_datafusion_err!("{error}"))?;
        let (times, mut day, mut window) = (times.to_array(row_count)?, TimeRange::new(0, 0), TimeRange::new(0, 0));
        let find_start = |time: Micros| {
            if !(window.start..window.end).contains(&time) {
                if !(day.start..day.end).contains(&time) {
                    day = days.window(time);
                }
                let start = day.start + floor(time.saturating_sub(day.start), *period);
                window = if *period == DAY { day } else { TimeRange::new(start, day.end.min(start + period)) };
            }
            window.start
        };
        let times = times.as_primitive::<TimestampMicrosecondType>();
        let starts = times.values().iter().copied().map(find_start).collect();
        let starts = TimestampMicrosecondArray::new(starts, times.nulls().cloned());
        Ok(Arc::new(starts.with_data_type(timestamp_type())))
    })
}

pub(super) fn create_range_function() -> ScalarUDF {
    let parameter_types = [timestamp_type(), DataType::Binary];
    create_scalar_function("is_in_ranges", &parameter_types, DataType::Boolean, |arguments, row_count| {
        let [times, ColumnarValue::Scalar(ScalarValue::Binary(Some(bounds)))] = arguments else {
            return exec_err!("the ranges of is_in_ranges must be a constant");
        };
        let (times, bounds) = (times.to_array(row_count)?, bounds.as_chunks().0);
        // The bounds are starts and ends in turn.
        let is_inside = |time| bounds.partition_point(|&bound| Micros::from_le_bytes(bound) <= time) % 2 == 1;
        Ok(Arc::new(BooleanArray::from_unary(times.as_primitive::<TimestampMicrosecondType>(), is_inside)))
    })
}
