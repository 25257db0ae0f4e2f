//! OpenSearch and Elasticsearch: one index for a table, one document for a row.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use datafusion::arrow::datatypes::DataType;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode};
use serde_json::{Value, json};
use tapline_analytics_store::Layout;
use tapline_analytics_store::time::{MINUTE, Micros, TimeRange, floor};
use url::Url;

use super::{Connection, CopyState, Deletion, Owner, REQUEST_TIMEOUT, encode_documents};

/// The field that distinguishes the documents of one replacement from those that it replaces.
const WRITE_ID_FIELD: &str = "tapline_write";
/// The key in the mapping's `_meta` that holds the ID of the owning store.
const OWNER_KEY: &str = "tapline_store";
const MAX_BULK_DOCUMENTS: usize = 2000;
const INITIAL_BACKOFF: Duration = Duration::from_millis(100);
/// With doubling delays, a request is abandoned after about 100 s.
const MAX_RETRIES: u32 = 10;

pub struct OpenSearchConnection {
    client: Client,
    index_url: Url,
    index_name: String,
}

/// Exponential backoff while the server responds with 429 Too Many Requests.
#[derive(Default)]
struct Backoff {
    retry_count: u32,
}

impl Backoff {
    async fn wait_before_retry(&mut self) -> Result<()> {
        ensure!(self.retry_count < MAX_RETRIES, "the server still responds with 429 after {MAX_RETRIES} retries");
        tokio::time::sleep(INITIAL_BACKOFF * (1 << self.retry_count)).await;
        self.retry_count += 1;
        Ok(())
    }
}

impl OpenSearchConnection {
    pub fn new(url: &Url, table: &str) -> Result<Self> {
        let (mut index_url, index_name) = (url.clone(), format!("tapline-{table}"));
        index_url.set_path(&format!("{}/{index_name}", url.path().trim_end_matches('/')));
        let client = Client::builder().timeout(REQUEST_TIMEOUT).redirect(reqwest::redirect::Policy::none()).build()?;
        Ok(Self { client, index_url, index_name })
    }

    fn build_request(&self, method: Method, suffix: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{suffix}", self.index_url))
    }

    /// Deletes the documents of `time_range` that match `condition`, which has the clauses of a `bool` query.
    async fn delete_documents(&self, layout: &Layout, time_range: TimeRange, mut condition: Value) -> Result<()> {
        fetch_json(self.build_request(Method::POST, "/_refresh")).await?;
        let bounds = json!({"gte": time_range.start / 1000, "lt": time_range.end / 1000, "format": "epoch_millis"});
        condition["filter"] = json!({"range": {&layout.time: bounds}});
        let request = self.build_request(Method::POST, "/_delete_by_query?refresh=true");
        fetch_json(request.json(&json!({"query": {"bool": condition}}))).await.map(drop)
    }

    /// Each of `actions` is the two lines that index one document. A bulk request can reject single actions with 429.
    async fn index_documents(&self, mut actions: Vec<&str>) -> Result<()> {
        let mut backoff = Backoff::default();
        loop {
            let request = self.build_request(Method::POST, "/_bulk?filter_path=items.*.status,items.*.error");
            let response =
                fetch_json(request.header("content-type", "application/x-ndjson").body(actions.concat())).await?;
            let items = response["items"].as_array().filter(|items| items.len() == actions.len());
            let mut throttled_actions = Vec::new();
            for (action, item) in
                actions.iter().zip(items.context("the bulk response lacks a status for each document")?)
            {
                match item["index"]["status"].as_u64() {
                    Some(200..300) => {}
                    Some(429) => throttled_actions.push(*action),
                    _ => bail!("the server rejected a document: {}", item["index"]["error"]),
                }
            }
            if throttled_actions.is_empty() {
                return Ok(());
            }
            if throttled_actions.len() < actions.len() {
                backoff = Backoff::default();
            }
            backoff.wait_before_retry().await?;
            actions = throttled_actions;
        }
    }
}

/// Sends `request` until the response is not 429.
async fn send_request(request: RequestBuilder) -> Result<Response> {
    let mut backoff = Backoff::default();
    loop {
        let response = request.try_clone().context("the request is invalid")?.send().await?;
        if response.status() != StatusCode::TOO_MANY_REQUESTS {
            return Ok(response);
        }
        backoff.wait_before_retry().await?;
    }
}

async fn read_json(response: Response) -> Result<Value> {
    let (status, text) = (response.status(), response.text().await?);
    ensure!(status.is_success(), "the server responded with {status}: {text:.300}");
    serde_json::from_str(&text).context("the server's response is not JSON")
}

async fn fetch_json(request: RequestBuilder) -> Result<Value> {
    read_json(send_request(request).await?).await
}

fn get_field_mapping(data_type: &DataType) -> Value {
    match data_type {
        DataType::Boolean => json!({"type": "boolean"}),
        DataType::Int32 | DataType::Int64 => json!({"type": "long"}),
        DataType::Float64 | DataType::Decimal128(..) => json!({"type": "double"}),
        DataType::Timestamp(..) | DataType::Date32 => json!({"type": "date"}),
        DataType::List(item) => get_field_mapping(item.data_type()),
        // Lucene rejects a term of more than 32,766 bytes.
        _ => json!({"type": "keyword", "ignore_above": 8191}),
    }
}

#[async_trait]
impl Connection for OpenSearchConnection {
    async fn prepare_copy(&mut self, layout: &Layout, owner: &Owner<'_>) -> Result<CopyState> {
        let mut properties = json!({WRITE_ID_FIELD: {"type": "keyword"}});
        for field in layout.schema().fields() {
            properties[field.name()] = get_field_mapping(field.data_type());
        }
        let mappings = json!({"_meta": {OWNER_KEY: owner.store_id}, "properties": properties});
        let response = send_request(self.build_request(Method::GET, "/_mapping")).await?;
        if response.status() == StatusCode::NOT_FOUND {
            fetch_json(self.build_request(Method::PUT, "").json(&json!({"mappings": mappings}))).await?;
            return Ok(CopyState::Empty);
        }
        // An alias resolves to several indexes.
        for index in read_json(response).await?.as_object().context("the mapping is not a JSON object")?.values() {
            // Version 0.1.0 set no `_meta`.
            let is_owned = match index["mappings"]["_meta"][OWNER_KEY].as_str() {
                Some(store_id) => store_id == owner.store_id,
                None => index["mappings"]["properties"][WRITE_ID_FIELD].is_object(),
            };
            ensure!(
                is_owned,
                "the index {0} was not created by this store, and mirroring would delete its documents; to allow that, \
                 send: PUT /{0}/_mapping {1}",
                self.index_name,
                json!({"_meta": mappings["_meta"]})
            );
        }
        fetch_json(self.build_request(Method::PUT, "/_mapping").json(&mappings)).await?;
        Ok(CopyState::Populated)
    }

    async fn replace_range(
        &mut self,
        layout: &Layout,
        time_range: TimeRange,
        mut rows: SendableRecordBatchStream,
    ) -> Result<()> {
        let write_id = uuid::Uuid::new_v4().simple().to_string();
        // A document's ID is its minute and its index in that minute, so that new rows overwrite old ones.
        let mut last_indexes = HashMap::<Micros, u64>::new();
        while let Some(batch) = rows.try_next().await? {
            let encode_action = |(time, row): (Micros, String)| {
                let minute = floor(time, MINUTE) / MINUTE;
                let index = last_indexes.entry(minute).and_modify(|index| *index += 1).or_default();
                let fields = &row[1..];
                format!(
                    "{{\"index\":{{\"_id\":\"{minute}-{index}\"}}}}\n{{\"{WRITE_ID_FIELD}\":\"{write_id}\",{fields}\n"
                )
            };
            let actions: Vec<_> = encode_documents(layout, &batch)?.into_iter().map(encode_action).collect();
            for chunk in actions.chunks(MAX_BULK_DOCUMENTS) {
                self.index_documents(chunk.iter().map(String::as_str).collect()).await?;
            }
        }
        self.delete_documents(layout, time_range, json!({"must_not": {"term": {WRITE_ID_FIELD: write_id}}})).await
    }

    async fn delete_rows(&mut self, layout: &Layout, time_range: TimeRange, deletion: &Deletion<'_>) -> Result<()> {
        for (column, values, null_columns) in deletion.list_conditions() {
            let has_values: Vec<_> = null_columns.iter().map(|column| json!({"exists": {"field": column}})).collect();
            let condition = json!({"must": {"terms": {column: values}}, "must_not": has_values});
            self.delete_documents(layout, time_range, condition).await?;
        }
        Ok(())
    }
}
