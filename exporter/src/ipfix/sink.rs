//! The IPFIX sink. While its collector is down it counts records as lost, and so delays no writer.

use std::io;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tapline_record::EncoderFactory;

use super::collector::Collector;
use super::encoder::{IpfixEncoder, parse_entries};
use super::message::Message;
use super::session::{Session, SessionSettings};
use super::template::encode_templates;
use crate::batch::{Batch, BatchLayout};
use crate::error::Error;
use crate::monitor::{LossCause, SinkMonitor};
use crate::sink::{Mode, Sink, SinkConfig, SinkContext};

/// After a failure, the next attempt waits this multiple of the time that the failed one took, within these bounds.
const BACKOFF_FACTOR: u32 = 5;
const MIN_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(30);

/// The default UDP messages a second. A replay can wait, so it leaves its collector more time.
const LIVE_MESSAGE_RATE: u32 = 10_000;
const REPLAY_MESSAGE_RATE: u32 = 2_000;

/// Sends `flow` records to an IPFIX collector, and skips all others.
#[derive(Clone, Debug)]
pub struct IpfixConfig {
    pub collector: Collector,
    pub observation_domain: u32,
    /// The Private Enterprise Number for the fields that have no standard element. Without it they are left out.
    pub enterprise: Option<u32>,
    /// The maximum number of UDP messages a second. The default depends on the [`Mode`].
    pub message_rate: Option<NonZeroU32>,
}

impl IpfixConfig {
    pub const NAME: &str = "ipfix";
}

impl SinkConfig for IpfixConfig {
    fn name(&self) -> &'static str {
        Self::NAME
    }

    fn open(&self, context: SinkContext) -> Result<Box<dyn Sink>, Error> {
        let default_rate = if context.mode == Mode::Live { LIVE_MESSAGE_RATE } else { REPLAY_MESSAGE_RATE };
        let settings = SessionSettings {
            collector: self.collector.clone(),
            observation_domain: self.observation_domain,
            message_interval: Duration::from_secs(1) / self.message_rate.map_or(default_rate, NonZeroU32::get),
            template_records: encode_templates(self.enterprise),
        };
        let (enterprise, monitor) = (self.enterprise, context.monitor);
        Ok(Box::new(IpfixSink { settings, enterprise, monitor, session: None, retry_at: None }))
    }
}

struct IpfixSink {
    settings: SessionSettings,
    enterprise: Option<u32>,
    monitor: SinkMonitor,
    session: Option<Session>,
    /// Set while the collector is down.
    retry_at: Option<Instant>,
}

impl IpfixSink {
    /// Runs `operation` on a working session, which is opened if a retry is due.
    fn with_session(&mut self, operation: impl FnOnce(&mut Session) -> io::Result<()>) {
        let started_at = Instant::now();
        if self.retry_at.is_some_and(|retry_at| started_at < retry_at) {
            return;
        }
        // A collector that has restarted since the last call accepts a new session at once.
        let current = self.session.take().and_then(|mut session| session.poll().is_ok().then_some(session));
        let result = current.map_or_else(|| Session::open(&self.settings), Ok).and_then(|mut session| {
            operation(&mut session)?;
            Ok(session)
        });
        let collector = &self.settings.collector;
        match result {
            Ok(session) => {
                if self.retry_at.take().is_some() {
                    tracing::info!("the IPFIX collector {collector} is reachable again");
                }
                self.session = Some(session);
            }
            Err(error) => {
                let backoff = (started_at.elapsed() * BACKOFF_FACTOR).clamp(MIN_BACKOFF, MAX_BACKOFF);
                if self.retry_at.replace(Instant::now() + backoff).is_none() {
                    tracing::warn!(
                        "cannot send to the IPFIX collector {collector}: {error}; its records are lost until it is reachable"
                    );
                }
            }
        }
    }
}

/// Sends the entries of `batch`, and adds those of each message that was sent to `sent_count`.
fn send_entries(session: &mut Session, batch: &[u8], sent_count: &mut u32) -> io::Result<()> {
    let (mut entries, mut message) = (parse_entries(batch).peekable(), Message::new());
    while entries.peek().is_some() {
        let mut entry_count = 0;
        while let Some(entry) = entries.next_if(|entry| message.has_capacity(entry.bytes)) {
            message.append(entry.template_id, entry.bytes, entry.data_record_count);
            entry_count += 1;
        }
        session.send(&mut message)?;
        message.clear();
        *sent_count += entry_count;
    }
    Ok(())
}

impl Sink for IpfixSink {
    fn encoder_factory(&self) -> EncoderFactory {
        let enterprise = self.enterprise;
        Arc::new(move || Box::new(IpfixEncoder::new(enterprise)))
    }

    fn batch_layout(&self) -> BatchLayout {
        BatchLayout::sequential(BatchLayout::DEFAULT_MAX_BYTES)
    }

    fn write(&mut self, batch: &mut Batch) {
        let mut sent_count = 0;
        self.with_session(|session| send_entries(session, &batch.bytes, &mut sent_count));
        self.monitor.count_delivered(sent_count, &[]);
        self.monitor.count_lost(LossCause::SinkFailed, batch.record_count - sent_count);
    }

    fn poll(&mut self) {
        self.with_session(|_| Ok(()));
    }
}
