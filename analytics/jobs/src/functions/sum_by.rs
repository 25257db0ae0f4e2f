//! Sums by key within a group, as a JSON object such as `{"quic":120,"tls":7}`.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, LargeStringBuilder};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::logical_expr::{AggregateUDF, EmitTo};
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use tapline_analytics_store::interner::Interner;

use super::adapter::{GroupStates, create_aggregate_function};
use super::counters::GroupCounters;

/// `sum_by(key, BIGINT)`, in which a null key is the empty one, and `sum_by_merge(object)`. Both saturate.
pub fn list_functions() -> [AggregateUDF; 2] {
    let declarations: [(_, &[_]); 2] =
        [("sum_by", &[DataType::Utf8View, DataType::Int64]), ("sum_by_merge", &[DataType::LargeUtf8])];
    declarations.map(|(name, parameter_types)| {
        let get_state_types = |_: &_| Ok(vec![DataType::LargeUtf8]);
        create_aggregate_function(name, parameter_types, get_state_types, |_| Box::<KeyedSums>::default())
    })
}

#[derive(Default)]
struct KeyedSums {
    keys: Interner,
    counters: GroupCounters,
}

impl GroupStates for KeyedSums {
    fn resize(&mut self, group_count: usize) {
        self.counters.group_count = group_count;
    }

    fn update(&mut self, arguments: &[ArrayRef], groups: &[usize]) -> Result<()> {
        if let [keys, counts] = arguments {
            for ((key, count), &group) in
                keys.as_string_view().iter().zip(counts.as_primitive::<Int64Type>()).zip(groups)
            {
                if let Some(count) = count.filter(|&count| count != 0) {
                    self.counters.add(group, self.keys.intern(key.unwrap_or_default()), count);
                }
            }
            return Ok(());
        }
        for (object, &group) in arguments[0].as_string::<i64>().iter().zip(groups) {
            let mut parser = serde_json::Deserializer::from_str(object.unwrap_or("{}"));
            let result = parser.deserialize_map(ObjectVisitor { sums: self, group }).and_then(|()| parser.end());
            result.map_err(|error| exec_datafusion_err!("in the argument of sum_by_merge: {error}"))?;
        }
        Ok(())
    }

    fn emit(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        let Self { keys, counters } = self;
        let quoted_keys: Vec<_> = keys.iter().map(|key| serde_json::Value::from(key).to_string()).collect();
        let (mut objects, mut object, mut digits) = (LargeStringBuilder::new(), String::new(), itoa::Buffer::new());
        counters.emit(emit_to, |counters| {
            counters.sort_unstable_by_key(|counter| keys.get(counter.key));
            object.clear();
            object.push('{');
            for (index, counter) in counters.iter().enumerate() {
                let separator = if index == 0 { "" } else { "," };
                object.extend([separator, &quoted_keys[counter.key as usize], ":", digits.format(counter.count)]);
            }
            object.push('}');
            objects.append_value(&object);
        });
        if counters.group_count == 0 {
            *keys = Interner::default();
        }
        Ok(vec![Arc::new(objects.finish())])
    }

    fn get_memory_size(&self) -> usize {
        self.keys.get_memory_size() + self.counters.get_memory_size()
    }
}

/// Adds the members of one object to the counters of `group`.
struct ObjectVisitor<'a> {
    sums: &'a mut KeyedSums,
    group: usize,
}

impl<'de> Visitor<'de> for ObjectVisitor<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a JSON object of integers")
    }

    fn visit_map<Members: MapAccess<'de>>(self, mut members: Members) -> Result<(), Members::Error> {
        #[derive(Deserialize)]
        struct Key<'a>(#[serde(borrow)] Cow<'a, str>);
        while let Some((Key(key), count)) = members.next_entry()? {
            self.sums.counters.add(self.group, self.sums.keys.intern(&key), count);
        }
        Ok(())
    }
}
