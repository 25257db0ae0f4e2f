//! The query string of a report.

use axum::extract::{FromRequestParts, Query};
use axum::http::request::Parts;
use datafusion::arrow::compute::kernels::cast_utils::string_to_datetime;
use tapline_analytics_store::time::{Micros, TimeRange};

use crate::response::{ApiError, ResponseFormat};

pub(super) const MAX_ROWS: usize = 100_000;
const SINGLE_NAMES: [&str; 19] = [
    "from",
    "to",
    "range",
    "every",
    "dimension",
    "value",
    "by",
    "limit",
    "format",
    "table",
    "measure",
    "aggregate",
    "split",
    "subscriber",
    "search",
    "address",
    "port",
    "protocol",
    "time",
];
const REPEATABLE_NAMES: [&str; 2] = ["filter", "series"];
const MAX_PARAMETER_COUNT: usize = 100;

pub(super) struct Parameters {
    pairs: Vec<(String, String)>,
    pub format: ResponseFormat,
}

impl<S: Sync> FromRequestParts<S> for Parameters {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let Query(pairs) = Query::try_from_uri(&parts.uri).map_err(ApiError::bad_request)?;
        let mut parameters = Self { pairs, format: ResponseFormat::Json };
        if parameters.pairs.len() > MAX_PARAMETER_COUNT {
            return Err(ApiError::bad_request(format!("the request has more than {MAX_PARAMETER_COUNT} parameters")));
        }
        for (name, _) in parameters.pairs.iter().filter(|(name, _)| !REPEATABLE_NAMES.contains(&name.as_str())) {
            if !SINGLE_NAMES.contains(&name.as_str()) {
                return Err(ApiError::bad_request(format!("there is no parameter {name:?}; see /openapi.json")));
            }
            if parameters.list(name).count() > 1 {
                return Err(ApiError::bad_request(format!("the parameter `{name}` is repeated")));
            }
        }
        if parameters.parse_choice("format", "json", &["json", "csv"])? == "csv" {
            parameters.format = ResponseFormat::Csv;
        }
        Ok(parameters)
    }
}

impl Parameters {
    pub fn list<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.pairs.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub fn get<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        self.list(name).next()
    }

    pub fn require<'a>(&'a self, name: &'a str) -> Result<&'a str, ApiError> {
        self.get(name).ok_or_else(|| ApiError::bad_request(format!("the parameter `{name}` is missing")))
    }

    /// Returns the element of `choices` that the parameter `name` equals.
    pub fn parse_choice<'a>(
        &self,
        name: &str,
        default: &str,
        choices: &'a [impl AsRef<str>],
    ) -> Result<&'a str, ApiError> {
        let (requested, choices) = (self.get(name).unwrap_or(default), choices.iter().map(AsRef::as_ref));
        choices.clone().find(|&choice| choice == requested).ok_or_else(|| {
            ApiError::bad_request(format!("`{name}` must be one of {}", choices.collect::<Vec<_>>().join(", ")))
        })
    }

    pub fn parse_time(&self, name: &str) -> Result<Option<Micros>, ApiError> {
        let parse = |text: &str| {
            string_to_datetime(&chrono::Utc, text)
                .map(|time| time.timestamp_micros())
                .map_err(|_| ApiError::bad_request(format!("{text:?} is not a time such as 2026-03-01T10:00:00Z")))
        };
        self.get(name).map(parse).transpose()
    }

    /// A missing `from` or `to` leaves that end unbounded.
    pub fn parse_time_range(&self) -> Result<TimeRange, ApiError> {
        let start = self.parse_time("from")?.unwrap_or(Micros::MIN);
        let end = self.parse_time("to")?.unwrap_or(Micros::MAX);
        if start < end {
            Ok(TimeRange::new(start, end))
        } else {
            Err(ApiError::bad_request("`from` must be before `to`"))
        }
    }

    pub fn parse_limit(&self, default: usize) -> Result<usize, ApiError> {
        let limit = self.get("limit").map_or(Some(default), |text| text.parse().ok());
        let limit = limit.filter(|limit| (1..=MAX_ROWS).contains(limit));
        limit.ok_or_else(|| ApiError::bad_request(format!("`limit` must be from 1 to {MAX_ROWS}")))
    }
}
