use super::*;

const A: &str = "10.0.0.1";

impl Fixture {
    pub(super) fn with_journal() -> Self {
        let mut table = Self::default();
        table.sessions.track_changes(fastrand::u64(..));
        table
    }

    pub(super) fn restore(&mut self, second: u32, changes: &[Change]) {
        for change in changes.iter().filter(|change| !Change::is_removal(&change.state)) {
            assert_eq!(
                self.with_sink(|sessions, sink| sessions.restore([&change.state[..]], to_time(second), Some(sink))),
                0
            );
        }
    }

    /// Returns the changes, with a heartbeat from just after `second`.
    pub(super) fn take_changes(&mut self, second: u32) -> Vec<Change> {
        self.with_sink(|sessions, sink| {
            sessions.maintain(
                Progress {
                    attributed_until: Timestamp::ZERO,
                    purge_before: Timestamp::ZERO,
                    now: to_time(f64::from(second) + 0.5),
                },
                sink,
            )
        });
        self.sessions.take_changes()
    }

    pub(super) fn export_all(&self) -> Vec<Change> {
        self.sessions.export(&mut Cursor::default(), u32::MAX, false).unwrap_or_default()
    }
}

#[test]
fn follower_gives_the_writer_records_once() {
    let (mut writer, mut follower) = (Fixture::with_journal(), Fixture::with_journal());
    writer.receive(0, Accounting::start("ann", A));
    writer.receive(10, build_interim("ann", A).octets(1, 2));
    writer.receive(20, Accounting::start("bob", A));
    writer.receive(30, Accounting::stop("bob"));
    writer.advance_to(40);
    let changes = writer.sessions.take_changes();
    follower.restore(31, &changes);
    follower.restore(32, &changes);
    assert_eq!((&follower.log, follower.lookup_history(A, [5, 15, 25, 35])), (&writer.log, "ann ann bob -".into()));
    assert_eq!(follower.sessions.take_changes(), [], "replicas are not journalled again");
}

#[test]
fn reload_ends_what_the_store_no_longer_has() {
    let (mut writer, mut follower) = (Fixture::with_journal(), Fixture::default());
    writer.receive(0, Accounting::start("ann", A));
    writer.receive(0, Accounting::start("bob", "10.0.0.2"));
    follower.restore(1, &writer.export_all());
    writer.receive(20, Accounting::stop("ann"));
    writer.advance_to(900);
    follower.receive(800, Accounting::start("cat", "10.0.0.3"));
    follower.sessions.begin_reload(to_time(10));
    follower.restore(900, &writer.export_all());
    follower.with_sink(|sessions, sink| sessions.finish_reload(to_time(10), sink));
    assert_eq!(
        [A, "10.0.0.2", "10.0.0.3"].map(|address| follower.lookup_subscriber(address, 901)),
        ["-", "bob?", "cat"]
    );
}

#[test]
fn restored_table_recognises_late_messages_and_keeps_each_interval() {
    let (mut writer, mut restored) = (Fixture::with_journal(), Fixture::default());
    writer.receive(0, Accounting::start("ann", A));
    writer.receive(0, Accounting::start("cat", "10.0.0.3"));
    writer.receive(70, Accounting::start("bob", A).number(85, 60));
    writer.receive(70, Accounting::stop("cat"));
    restored.restore(71, &writer.export_all());
    restored.receive(76, build_interim("ann", A));
    restored.receive(76, build_interim("cat", "10.0.0.3"));
    assert_eq!([restored.lookup_history(A, [80, 260]), restored.lookup_subscriber("10.0.0.3", 80)], ["bob? -", "-"]);
}

#[test]
fn state_of_a_later_format_is_counted_as_unreadable() {
    let mut writer = Fixture::with_journal();
    writer.receive(0, build_interim("ann", A));
    let mut state = writer.sessions.take_changes().remove(0).state;
    assert_eq!((state[0], Change::parse_time(&state)), (2, Some(to_time(0))));
    state[0] = 3;
    assert_eq!(Sessions::default().restore([&state[..]], to_time(0), None), 1);
}
