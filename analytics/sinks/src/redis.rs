//! Redis: a list of JSON rows for each minute that has rows, which for a job's output is each window.
//!
//! | Key | Holds |
//! |---|---|
//! | `tapline:TABLE:TIME` | The rows of the minute that begins at TIME |
//! | `tapline:TABLE:latest` | A copy of the newest such list |
//! | `tapline:TABLE` | The keys of the lists, scored by Unix time |
//! | `tapline-expiry:TABLE` | The keys of the lists, scored by when they expire |
//! | `tapline-state:TABLE` | The ID of the owning store, the TTL in force, and the time of the last write |
//! | `tapline-draft:…` | Lists that are being staged |

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use redis::aio::MultiplexedConnection;
use tapline_analytics_store::Layout;
use tapline_analytics_store::time::{DAY, MINUTE, Micros, SECOND, TimeRange, floor, rfc3339};
use url::Url;

use super::{Connection, CopyState, Deletion, Owner, REQUEST_TIMEOUT, encode_documents};

const SCRIPT: &str = include_str!("redis.lua");
const DEFAULT_TTL: Micros = 30 * DAY;
const STAGING_TTL_SECONDS: u32 = 3600;

/// How long a list lives after it was last written; 0 disables expiry.
#[derive(Clone, Copy)]
pub struct KeyTtl {
    milliseconds: i64,
}

impl KeyTtl {
    /// Reads the URL's `ttl` parameter, which the Redis client ignores.
    pub fn from_url(url: &Url) -> Result<Self> {
        let ttl = match url.query_pairs().find(|(name, _)| name == "ttl") {
            None => DEFAULT_TTL,
            Some((_, text)) if text == "never" => 0,
            Some((_, text)) => {
                let is_ambiguous = text.ends_with(['m', 'M']);
                ensure!(!is_ambiguous, "ttl={text} is ambiguous: write minutes as `min`, and months in days");
                let ttl = tapline_analytics_store::calendar::parse_duration(&text).ok().filter(|&ttl| ttl >= SECOND);
                ttl.with_context(|| format!("ttl={text} is neither a duration such as 7d nor `never`"))?
            }
        };
        Ok(Self { milliseconds: ttl / 1000 })
    }
}

pub struct RedisConnection {
    connection: MultiplexedConnection,
    index_key: String,
    expiry_key: String,
    state_key: String,
    key_ttl: KeyTtl,
}

impl RedisConnection {
    pub async fn connect(url: &Url, table: &str, key_ttl: KeyTtl) -> Result<Self> {
        let config = redis::AsyncConnectionConfig::new()
            .set_response_timeout(Some(REQUEST_TIMEOUT))
            .set_connection_timeout(Some(REQUEST_TIMEOUT));
        let connection =
            redis::Client::open(url.as_str())?.get_multiplexed_async_connection_with_config(&config).await?;
        let [index_key, expiry_key, state_key] =
            ["tapline", "tapline-expiry", "tapline-state"].map(|prefix| format!("{prefix}:{table}"));
        Ok(Self { connection, index_key, expiry_key, state_key, key_ttl })
    }

    fn build_script_call(&self, operation: &str) -> redis::Cmd {
        let keys = [&self.index_key, &format!("{}:latest", self.index_key), &self.expiry_key, &self.state_key];
        let mut command = redis::cmd("EVAL");
        command.arg(SCRIPT).arg(keys.len()).arg(&keys[..]).arg(operation).arg(self.key_ttl.milliseconds);
        command
    }
}

#[async_trait]
impl Connection for RedisConnection {
    async fn prepare_copy(&mut self, _: &Layout, owner: &Owner<'_>) -> Result<CopyState> {
        let mut command = self.build_script_call("prepare");
        match command.arg(owner.store_id).query_async::<String>(&mut self.connection).await?.as_str() {
            "empty" => Ok(CopyState::Empty),
            "populated" => Ok(CopyState::Populated),
            _ => bail!(
                "the key {} was not created by this store, and mirroring would delete its lists; use another database \
                 number or, to take over from another store, run: DEL {}",
                self.index_key,
                self.state_key
            ),
        }
    }

    async fn replace_range(
        &mut self,
        layout: &Layout,
        time_range: TimeRange,
        mut rows: SendableRecordBatchStream,
    ) -> Result<()> {
        let (mut staging_keys, write_id) = (BTreeMap::new(), uuid::Uuid::new_v4().simple());
        while let Some(batch) = rows.try_next().await? {
            let mut rows_by_minute = BTreeMap::<_, Vec<String>>::new();
            for (time, row) in encode_documents(layout, &batch)? {
                rows_by_minute.entry(floor(time, MINUTE)).or_default().push(row);
            }
            for (minute, rows) in rows_by_minute {
                let key = &*staging_keys.entry(minute).or_insert_with(|| format!("tapline-draft:{write_id}:{minute}"));
                let mut pipeline = redis::pipe();
                pipeline.atomic().cmd("RPUSH").arg(key).arg(rows).cmd("EXPIRE").arg(key).arg(STAGING_TTL_SECONDS);
                pipeline.exec_async(&mut self.connection).await?;
            }
        }
        let mut command = self.build_script_call("replace");
        command.arg(time_range.start / SECOND).arg(time_range.end / SECOND);
        for (minute, staging_key) in staging_keys {
            command.arg(minute / SECOND).arg(format!("{}:{}", self.index_key, rfc3339(minute))).arg(staging_key);
        }
        Ok(command.exec_async(&mut self.connection).await?)
    }

    async fn delete_rows(&mut self, _: &Layout, time_range: TimeRange, deletion: &Deletion<'_>) -> Result<()> {
        let mut command = redis::cmd("ZRANGEBYSCORE");
        command.arg(&self.index_key).arg(time_range.start / SECOND).arg(format!("({}", time_range.end / SECOND));
        let keys: Vec<String> = command.query_async(&mut self.connection).await?;
        for key in keys.into_iter().chain([format!("{}:latest", self.index_key)]) {
            let rows: Vec<String> =
                redis::cmd("LRANGE").arg(&key).arg(0).arg(-1).query_async(&mut self.connection).await?;
            for row in rows.iter().filter(|row| serde_json::from_str(row).is_ok_and(|row| deletion.matches_row(&row))) {
                redis::cmd("LREM").arg(&key).arg(0).arg(row).exec_async(&mut self.connection).await?;
            }
        }
        Ok(())
    }
}
