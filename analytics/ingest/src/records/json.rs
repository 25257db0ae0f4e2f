//! Decoding a record from JSON.

use std::borrow::Cow;
use std::fmt;

use jiff::tz::Offset;
use serde::de::{self, Deserialize, Deserializer, IgnoredAny, MapAccess, Unexpected, Visitor};
use tapline_record::{DecodeError, Field, List, Record, RecordType, Timestamp, Type, Value};
use tapline_text::ParsedTime;

/// The known fields of one object. A [`Record`] borrows from it, because text with escapes needs an owner.
pub struct Object<'a>(Vec<(Field, Json<'a>)>);

enum Json<'a> {
    Text(Cow<'a, str>),
    Number(u64),
    Flag(bool),
}

#[derive(serde::Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// An unsigned integer. Data frame tools write the integers of a column that has nulls as `10.0`.
struct Count(u64);

impl<'de> Deserialize<'de> for Count {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(0))
    }
}

impl Visitor<'_> for Count {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a whole number that is not negative")
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Self, E> {
        Ok(Self(value))
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Self, E> {
        // A larger value may have been rounded.
        let is_exact = value.fract() == 0.0 && (0.0..(1_u64 << f64::MANTISSA_DIGITS) as f64).contains(&value);
        if is_exact { Ok(Self(value as u64)) } else { Err(E::invalid_value(Unexpected::Float(value), &self)) }
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        text.parse().map(Self).map_err(|_| E::invalid_value(Unexpected::Str(text), &self))
    }
}

/// Returns the `time` of a JSON object that is not a valid record.
pub fn find_time(bytes: &[u8]) -> Option<Timestamp> {
    #[derive(serde::Deserialize)]
    struct Dated {
        time: String,
    }
    parse_timestamp(&serde_json::from_slice::<Dated>(bytes).ok()?.time)
}

/// A time without an offset is in UTC.
fn parse_timestamp(text: &str) -> Option<Timestamp> {
    let instant = match tapline_text::parse_time(text, None).ok()? {
        ParsedTime::Instant(instant) => instant,
        ParsedTime::Local(local) => Offset::UTC.to_timestamp(local).ok()?,
        ParsedTime::Date(date) => Offset::UTC.to_timestamp(date.into()).ok()?,
    };
    let micros = u64::try_from(instant.as_microsecond()).ok()?;
    Some(Timestamp::from_micros(micros)).filter(|time| time.micros() == micros)
}

impl<'de> Deserialize<'de> for Object<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Object(Vec::with_capacity(32)))
    }
}

impl<'de> Visitor<'de> for Object<'de> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a record as a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        let mut expected = Field::ALL;
        while let Some(Text(key)) = map.next_key()? {
            // Probes write the fields in order.
            let in_order = expected.iter().position(|field| field.name() == key);
            let Some(field) = in_order.map(|index| expected[index]).or_else(|| Field::from_name(&key)) else {
                map.next_value::<IgnoredAny>()?;
                continue;
            };
            expected = &expected[in_order.map_or(0, |index| index + 1)..];
            let value = match field.value_type() {
                Type::U16 | Type::U64 => {
                    map.next_value::<Option<Count>>().map(|value| value.map(|count| Json::Number(count.0)))
                }
                Type::Bool => map.next_value::<Option<bool>>().map(|value| value.map(Json::Flag)),
                Type::List => map
                    .next_value::<Option<Vec<String>>>()
                    .map(|value| value.map(|items| Json::Text(items.join("\n").into()))),
                _ => map.next_value::<Option<Text<'de>>>().map(|value| value.map(|text| Json::Text(text.0))),
            };
            let value = value.map_err(|error| de::Error::custom(format_args!("in `{key}`: {error}")))?;
            self.0.extend(value.map(|value| (field, value)));
        }
        Ok(self)
    }
}

impl Object<'_> {
    pub fn to_record(&self) -> Result<Record<'_>, DecodeError> {
        for required in [Field::Type, Field::Time] {
            self.0.iter().find(|(field, _)| *field == required).ok_or(DecodeError::InvalidField(required))?;
        }
        let mut record = Record::new(RecordType::Http, Timestamp::ZERO);
        for (field, json) in &self.0 {
            record.set(*field, convert_value(field.value_type(), json).ok_or(DecodeError::InvalidField(*field))?);
        }
        Ok(record)
    }
}

fn convert_value<'a>(expected_type: Type, json: &'a Json<'_>) -> Option<Value<'a>> {
    Some(match (expected_type, json) {
        (Type::RecordType, Json::Text(name)) => Value::RecordType(RecordType::from_name(name)?),
        (Type::Time, Json::Text(text)) => Value::Time(parse_timestamp(text)?),
        (Type::Address, Json::Text(text)) => Value::Address(text.parse().ok()?),
        (Type::List, Json::Text(lines)) => Value::List(List::from_lines(lines)),
        (_, Json::Text(text)) => Value::Text(text),
        (Type::U16, Json::Number(number)) => Value::U16((*number).try_into().ok()?),
        (_, Json::Number(number)) => Value::U64(*number),
        (_, Json::Flag(flag)) => Value::Bool(*flag),
    })
}
