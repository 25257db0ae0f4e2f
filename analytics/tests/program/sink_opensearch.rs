//! The OpenSearch sink against a mock server that injects errors. `checks/interop.py` runs it against a real one.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use axum::extract::State;
use axum::http::{Method, StatusCode, Uri};
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::support::{StoreFixture, build_request, parse_json_lines, to_json_lines};

#[derive(Default)]
struct MockIndex {
    mappings: Option<Value>,
    /// How often each document ID has been indexed.
    write_counts: BTreeMap<String, usize>,
    /// Whether every second request, and every second document, gets 429.
    is_throttling: bool,
    /// Bulk requests get 503 once the index has this many documents.
    max_documents: Option<usize>,
    request_count: usize,
    action_count: usize,
}

async fn handle_request(
    State(index): State<Arc<Mutex<MockIndex>>>,
    method: Method,
    uri: Uri,
    body: String,
) -> (StatusCode, Json<Value>) {
    let (mut index, mut documents) = (index.lock().unwrap(), parse_json_lines(body.as_bytes()));
    index.request_count += 1;
    let (mut status, mut response) = (StatusCode::OK, json!({}));
    match (method, uri.path().strip_prefix("/tapline-records").unwrap()) {
        _ if index.is_throttling && index.request_count % 2 == 1 => status = StatusCode::TOO_MANY_REQUESTS,
        (Method::GET, "/_mapping") if index.mappings.is_none() => status = StatusCode::NOT_FOUND,
        (Method::GET, "/_mapping") => response = json!({"tapline-records": {"mappings": index.mappings}}),
        (Method::PUT, "") => index.mappings = Some(documents[0]["mappings"].take()),
        (Method::PUT, "/_mapping") => index.mappings = documents.pop(),
        (_, "/_bulk") if index.max_documents == Some(index.write_counts.len()) => {
            status = StatusCode::SERVICE_UNAVAILABLE
        }
        (_, "/_bulk") => {
            let apply_action = |action: &Value| {
                index.action_count += 1;
                if index.is_throttling && index.action_count % 2 == 0 {
                    return json!({"index": {"status": 429, "error": {"type": "rejected_execution_exception"}}});
                }
                *index.write_counts.entry(action["index"]["_id"].to_string()).or_default() += 1;
                json!({"index": {"status": 201}})
            };
            response["items"] = documents.iter().step_by(2).map(apply_action).collect();
        }
        _ => {}
    }
    (status, Json(response))
}

struct MockServer {
    index: Arc<Mutex<MockIndex>>,
    fixture: StoreFixture,
    _runtime: Runtime,
}

impl MockServer {
    /// The fixture mirrors `records` to the server, and its file `input` has a record in each of `hours`.
    fn start(index: MockIndex, hours: &[i64]) -> Self {
        let (index, runtime) = (Arc::new(Mutex::new(index)), Runtime::new().unwrap());
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let fixture = StoreFixture::new(&[&format!("--sink=records=http://{}", listener.local_addr().unwrap())]);
        let records =
            hours.iter().enumerate().map(|(position, hour)| build_request(hour * 3600 + position as i64, "a"));
        fixture.write("input", to_json_lines(&records.collect::<Vec<_>>()));
        runtime.spawn(
            axum::serve(listener, Router::new().fallback(handle_request).with_state(index.clone())).into_future(),
        );
        Self { index, fixture, _runtime: runtime }
    }

    fn lock_index(&self) -> MutexGuard<'_, MockIndex> {
        self.index.lock().unwrap()
    }

    fn get_write_counts(&self) -> Vec<usize> {
        self.lock_index().write_counts.values().copied().collect()
    }
}

#[test]
fn throttled_requests_and_documents_are_retried() {
    let server = MockServer::start(MockIndex { is_throttling: true, ..MockIndex::default() }, &[0, 0, 0, 1]);
    server.fixture.run_with_status(0, &["import", "input"]);
    assert_eq!(server.get_write_counts(), [1; 4]);
}

#[test]
fn interrupted_catch_up_resumes_and_retention_waits_for_it() {
    let server = MockServer::start(MockIndex { max_documents: Some(2), ..MockIndex::default() }, &[0, 1, 2, 3]);
    let arguments = ["import", "--retain=records=1d", "input"];
    assert!(server.fixture.run_with_status(1, &arguments).contains("503"));
    assert_eq!(server.get_write_counts(), [1; 2]);
    assert_eq!(server.fixture.query_csv("SELECT count(*) FROM records"), "4");
    server.lock_index().max_documents = None;
    server.fixture.run_with_status(0, &arguments);
    assert_eq!(server.get_write_counts(), [1; 4]);
    assert_eq!(server.fixture.query_csv("SELECT count(*) FROM records"), "0");
}

#[test]
fn foreign_index_is_refused_and_version_0_1_index_is_adopted() {
    let server = MockServer::start(MockIndex::default(), &[0]);
    let released_properties = json!({"tapline_write": {"type": "keyword"}});
    for (mappings, exit_code, write_counts) in [
        (json!({"properties": {"time": {"type": "date"}}}), 1, &[][..]),
        (json!({"_meta": {"tapline_store": "another"}, "properties": released_properties}), 1, &[]),
        (json!({"properties": released_properties}), 0, &[1]),
    ] {
        server.lock_index().mappings = Some(mappings);
        server.fixture.run_with_status(exit_code, &["import", "input"]);
        assert_eq!(server.get_write_counts(), write_counts);
    }
}
