//! Where records go: an exporter's writer or, in tests, a closure.

use tapline_dpi::{RecordCounts, RecordEmitter};
use tapline_record::Record;

use crate::config::WorkerConfig;
use crate::rules::RulesReceiver;

pub trait RecordSink {
    fn write(&mut self, record: &Record<'_>);

    /// Sends any batch that has reached its maximum age.
    fn tick(&mut self) {}

    fn flush(&mut self) {}
}

impl<F: FnMut(&Record<'_>)> RecordSink for F {
    fn write(&mut self, record: &Record<'_>) {
        self(record);
    }
}

#[cfg(feature = "io")]
impl RecordSink for tapline_exporter::Writer {
    #[inline]
    fn write(&mut self, record: &Record<'_>) {
        self.write(record);
    }

    fn tick(&mut self) {
        self.tick();
    }

    fn flush(&mut self) {
        self.flush();
    }
}

/// Adapts `sink` to the engine's callback. All callers share this closure type, so the engine is instantiated once.
pub(crate) fn write_to(sink: &mut impl RecordSink) -> impl FnMut(&Record<'_>) {
    |record| sink.write(record)
}

/// Applies the rules to the records that no engine makes, `session` and `health`, and writes them.
pub(crate) struct ControlRecordWriter<O> {
    emitter: RecordEmitter,
    rules: RulesReceiver,
    pub sink: O,
}

impl<O: RecordSink> ControlRecordWriter<O> {
    pub fn new(config: &WorkerConfig, sink: O) -> Self {
        let mut rules = RulesReceiver::new(&config.rules);
        Self { emitter: RecordEmitter::new(rules.load_current(), config.engine.record_types), rules, sink }
    }

    pub fn write(&mut self, record: &Record<'_>) {
        if let Some(rules) = self.rules.poll_update() {
            self.emitter.set_rules(rules);
        }
        self.emitter.emit(record, &mut write_to(&mut self.sink));
    }

    pub fn counts(&self) -> RecordCounts {
        *self.emitter.counts()
    }
}
