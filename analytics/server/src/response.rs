//! The bodies of API responses: rows as JSON or CSV, and errors.

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use serde_json::json;
use tapline_analytics_store::error::format_error;
use tapline_analytics_store::output;

/// Is sent as `{"error": MESSAGE}`.
pub(super) struct ApiError {
    pub status: StatusCode,
    message: String,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        Self { status, message: message.to_string() }
    }

    pub fn bad_request(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn add_context(self, context: &str) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }

    /// For a valid query that exceeds one of the API's resource limits.
    pub fn limit_exceeded(description: impl std::fmt::Display) -> Self {
        Self::new(
            StatusCode::UNPROCESSABLE_ENTITY,
            format!("{description}; narrow it, or use `tapline-analytics query`"),
        )
    }
}

impl<E: Into<anyhow::Error>> From<E> for ApiError {
    fn from(error: E) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, format_error(&error.into()))
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.status, Json(json!({"error": self.message}))).into_response()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Deserialize, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum ResponseFormat {
    #[default]
    Json,
    Csv,
}

impl ResponseFormat {
    pub fn to_output_format(self) -> output::Format {
        match self {
            Self::Json => output::Format::Json,
            Self::Csv => output::Format::Csv,
        }
    }

    /// `body` holds the rows in [`Self::to_output_format`], and is converted in place.
    pub fn build_response(self, mut body: Vec<u8>) -> Response {
        if self == Self::Csv {
            // The byte order mark tells a spreadsheet that the file is UTF-8.
            body.splice(..0, "\u{feff}".bytes());
            return ([("content-type", "text/csv; charset=utf-8"), ("content-disposition", "attachment")], body)
                .into_response();
        }
        body.pop();
        body.iter_mut().filter(|byte| **byte == b'\n').for_each(|byte| *byte = b',');
        body.splice(..0, *b"{\"rows\":[");
        body.extend(b"]}");
        build_json_response(body)
    }
}

pub(super) fn build_json_response(body: Vec<u8>) -> Response {
    ([(CONTENT_TYPE, "application/json")], body).into_response()
}
