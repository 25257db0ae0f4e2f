//! Compares a probe's records with the expected ones.

use std::collections::BTreeMap;
use std::fmt;

use serde_json::{Map, Value};

/// Other fields depend on look-up tables and settings.
const COMPARED_FIELDS: &str = "type time client_ip client_port server_ip server_port subscriber msisdn imsi imei cell host domain \
    method path status content_type user_agent referer request_bytes response_bytes latency_us \
    alpn ech query_type rcode answers protocol packets_up packets_down bytes_up bytes_down";
const COMPARED_SESSION_FIELDS: &str = "type event subscriber msisdn imsi imei";
const CONNECTION: [&str; 5] = ["client_ip", "client_port", "server_ip", "server_port", "protocol"];
const COUNTERS: [&str; 4] = ["packets_up", "packets_down", "bytes_up", "bytes_down"];
const MAX_EXAMPLES: usize = 5;

type Fields = Map<String, Value>;

/// The records that a capture must produce, in any order.
#[derive(Clone, Debug)]
pub struct ExpectedRecords {
    records: Vec<Value>,
    compares_time: bool,
}

/// The differences from the expected records, each as a line of JSON.
pub struct Mismatch {
    pub missing: Vec<String>,
    pub unexpected: Vec<String>,
}

impl ExpectedRecords {
    /// Reads what `tapline generate --answers` writes.
    pub fn from_json_lines(lines: &[u8]) -> serde_json::Result<Self> {
        let records =
            lines.split_inclusive(|byte| *byte == b'\n').map(serde_json::from_slice).collect::<Result<_, _>>()?;
        Ok(Self { records, compares_time: true })
    }

    /// For traffic that was sent and captured again: ignores times and cells, and sums each flow's records.
    #[must_use]
    pub fn ignoring_time(self) -> Self {
        Self { compares_time: false, ..self }
    }

    /// For a probe that writes only these types of record.
    #[must_use]
    pub fn only(mut self, types: &[&str]) -> Self {
        self.records.retain(|record| types.iter().any(|name| record["type"] == *name));
        self
    }

    pub fn records(&self) -> &[Value] {
        &self.records
    }

    /// Checks that `records` equal the expected ones, apart from `health` records.
    pub fn check(&self, records: &[Value]) -> Result<(), Mismatch> {
        let mut count_differences = BTreeMap::<String, isize>::new();
        for (records, step) in [(records, 1), (&self.records, -1)] {
            for fields in self.normalize(records) {
                *count_differences.entry(Value::Object(fields).to_string()).or_default() += step;
            }
        }
        let lines = |sign: isize| {
            let repeated = |(line, count): (&String, &isize)| vec![line.clone(); (count * sign).max(0) as usize];
            count_differences.iter().flat_map(repeated).collect::<Vec<_>>()
        };
        match (lines(-1), lines(1)) {
            (missing, unexpected) if missing.is_empty() && unexpected.is_empty() => Ok(()),
            (missing, unexpected) => Err(Mismatch { missing, unexpected }),
        }
    }

    fn normalize(&self, records: &[Value]) -> Vec<Fields> {
        let mut others = Vec::new();
        let mut flows = BTreeMap::<_, Vec<Fields>>::new();
        for record in records.iter().filter(|record| record["type"] != "health") {
            let names = if record["type"] == "session" { COMPARED_SESSION_FIELDS } else { COMPARED_FIELDS }.split(' ');
            let names = names.filter(|name| self.compares_time || !matches!(*name, "time" | "latency_us" | "cell"));
            let fields = names.filter_map(|name| Some((name.to_owned(), record.get(name)?.clone()))).collect();
            if record["type"] == "flow" {
                flows.entry(CONNECTION.map(|name| record[name].to_string())).or_default().push(fields);
            } else {
                others.push(fields);
            }
        }
        others.extend(flows.into_values().flat_map(|minutes| self.normalize_flow(minutes)));
        others
    }

    fn normalize_flow(&self, mut minutes: Vec<Fields>) -> Vec<Fields> {
        // A minute that ended before the hello has a host only if its record was written after the hello.
        for name in ["host", "domain"] {
            if let Some(known) = minutes.iter().find_map(|minute| minute.get(name).cloned()) {
                minutes.iter_mut().for_each(|minute| _ = minute.entry(name).or_insert(known.clone()));
            }
        }
        if self.compares_time {
            return minutes;
        }
        let mut totals = BTreeMap::<String, [u64; 4]>::new();
        for mut minute in minutes {
            let counts = COUNTERS.map(|name| minute.remove(name).and_then(|count| count.as_u64()).unwrap_or(0));
            let total = totals.entry(Value::Object(minute).to_string()).or_default();
            *total = std::array::from_fn(|index| total[index] + counts[index]);
        }
        let summed = |(flow, total): (String, [u64; 4])| {
            Fields::from_iter([("flow".to_owned(), flow.into()), ("totals".to_owned(), total.to_vec().into())])
        };
        totals.into_iter().map(summed).collect()
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} records are missing and {} are unexpected", self.missing.len(), self.unexpected.len())?;
        for (label, lines) in [("missing", &self.missing), ("unexpected", &self.unexpected)] {
            lines.iter().take(MAX_EXAMPLES).try_for_each(|line| write!(out, "\n{label}: {line}"))?;
        }
        Ok(())
    }
}

/// The same as `Display`, so that `unwrap` in a test prints a few lines and not every record.
impl fmt::Debug for Mismatch {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

impl std::error::Error for Mismatch {}

#[cfg(test)]
mod tests {
    use crate::{Media, Profile, TrafficConfig};

    #[test]
    fn check_detects_a_missing_duplicate_or_changed_record() {
        let (_, expected) =
            TrafficConfig { profile: Profile::Requests, packets: 500, seed: 1 }.generate_with_expected(Media::Kept);
        let flow = expected.records().iter().position(|record| record["type"] == "flow").unwrap();
        let differences = |expected: &super::ExpectedRecords, change: &dyn Fn(&mut Vec<serde_json::Value>)| {
            let mut records = expected.records().to_vec();
            change(&mut records);
            expected.check(&records).err().map(|mismatch| (mismatch.missing.len(), mismatch.unexpected.len()))
        };
        let untimed = expected.clone().ignoring_time();
        for expected in [&expected, &untimed] {
            assert_eq!(differences(expected, &|records| records.reverse()), None);
            assert_eq!(differences(expected, &|records| _ = records.remove(flow)), Some((1, 0)));
            assert_eq!(differences(expected, &|records| records[flow]["bytes_up"] = 1.into()), Some((1, 1)));
            assert_eq!(differences(expected, &|records| records[flow]["subscriber"] = "eve".into()), Some((1, 1)));
            assert!(differences(expected, &|records| records.push(records[flow].clone())).is_some());
        }
        assert_eq!(differences(&expected, &|records| records[flow]["time"] = "later".into()), Some((1, 1)));
        assert_eq!(differences(&untimed, &|records| records[flow]["time"] = "later".into()), None);
    }
}
