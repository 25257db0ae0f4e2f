//! The layout of `tapline top`. It fits 80 columns by 24 rows.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Cell, Paragraph, RenderDirection, Row, Sparkline, Table};
use tapline_program::logging::escape_control_characters;
use tapline_runtime::stats::{Interval, NamedCounts, Snapshot, compute_ratio, format_percent, format_quantity};

use super::history::ProbeHistory;

/// Ratios and latencies cover this many snapshots, because one second of a quiet link may have no record.
const QUALITY_SNAPSHOTS: usize = 10;
const LOAD_BAR_WIDTH: usize = 10;

type Counter = (&'static str, fn(&Snapshot) -> u64);
type CountsByCause = fn(&Snapshot) -> &NamedCounts;

/// The rows of the packet or record panel.
struct OutcomePanel {
    title: &'static str,
    totals: [Counter; 3],
    lost: CountsByCause,
    /// Causes other than loss, and their label.
    removed: (&'static str, CountsByCause),
}

const PACKET_PANEL: OutcomePanel = OutcomePanel {
    title: "Packets",
    totals: [
        ("received", |snapshot| snapshot.packets_received),
        ("processed", |snapshot| snapshot.packets_processed),
        ("shunted", |snapshot| snapshot.packets_shunted),
    ],
    lost: |snapshot| &snapshot.packets_lost,
    removed: ("dropped", |snapshot| &snapshot.packets_dropped),
};

const RECORD_PANEL: OutcomePanel = OutcomePanel {
    title: "Records",
    totals: [
        ("made", |snapshot| snapshot.records_made.total()),
        ("delivered", |snapshot| snapshot.records_delivered),
        ("spooled", |snapshot| snapshot.records_spooled),
    ],
    lost: |snapshot| &snapshot.records_lost,
    removed: ("filtered", |snapshot| &snapshot.records_filtered),
};

pub fn draw_screen(frame: &mut Frame<'_>, history: &ProbeHistory) {
    let [title, charts, counts, state] =
        Layout::vertical([Length(1), Length(5), Length(10), Fill(1)]).areas(frame.area());
    let latest = history.get_latest_interval(1);
    frame.render_widget(build_title(history, latest.end), title);

    type Rate = fn(Interval<'_>) -> f64;
    let rates: [(&str, Rate); 3] = [
        ("packets/s", |interval| interval.compute_rate(|snapshot| snapshot.packets_received)),
        ("bit/s", |interval| interval.bit_rate()),
        ("records/s", |interval| interval.compute_rate(|snapshot| snapshot.records_delivered)),
    ];
    for ((unit, rate), area) in rates.into_iter().zip(Layout::horizontal([Fill(1); 3]).areas::<3>(charts)) {
        let intervals = history.list_intervals().take(area.width.saturating_sub(2).into());
        let chart = Sparkline::default().data(intervals.map(|interval| rate(interval) as u64));
        let panel = build_panel(format!("{} {unit}", format_quantity(rate(latest))));
        frame.render_widget(chart.direction(RenderDirection::RightToLeft).cyan().block(panel), area);
    }

    let [left, right] = Layout::horizontal([Fill(1); 2]).areas(counts);
    frame.render_widget(build_outcome_table(&PACKET_PANEL, latest), left);
    frame.render_widget(build_outcome_table(&RECORD_PANEL, latest), right);

    let [left, right] = Layout::horizontal([Fill(1); 2]).areas(state);
    frame.render_widget(build_worker_table(latest, left), left);
    let panel = build_panel("Last 10 seconds".into()).title_bottom(Line::from(" q quits ").right_aligned());
    let lines = build_quality_lines(history.get_latest_interval(QUALITY_SNAPSHOTS));
    frame.render_widget(Paragraph::new(lines).block(panel), right);
}

fn build_panel(title: String) -> Block<'static> {
    let title = Span::styled(format!(" {title} "), Style::reset().bold());
    Block::bordered().border_style(Style::new().dark_gray()).title(title)
}

fn build_title(history: &ProbeHistory, snapshot: &Snapshot) -> Line<'static> {
    let seconds = snapshot.uptime_seconds as u64;
    let uptime =
        format!(" {}  up {}:{:02}:{:02}    ", history.address, seconds / 3600, seconds / 60 % 60, seconds % 60);
    let failures = escape_control_characters(&history.health_failures.join("; ")).into_owned();
    let health = if failures.is_empty() { "healthy".green() } else { failures.red().bold() };
    Line::from(vec!["tapline".bold(), uptime.into(), health])
}

/// Lists the totals, then each cause of loss and each other cause that has occurred.
fn build_outcome_table(panel: &OutcomePanel, interval: Interval<'_>) -> Table<'static> {
    let build_row = |name: String, counter: &dyn Fn(&Snapshot) -> u64| {
        let (rate, total) = (interval.compute_rate(counter), counter(interval.end) as f64);
        let name = escape_control_characters(&name).into_owned();
        Row::new([name.into(), align_right(format_quantity(rate)), align_right(format_quantity(total))])
    };
    let mut rows = Vec::from_iter(panel.totals.map(|(name, counter)| build_row(name.into(), &counter)));
    let (lost, (removed_label, removed)) = (panel.lost, panel.removed);
    for (cause, _) in lost(interval.end).iter().filter(|&(_, total)| total > 0) {
        rows.push(build_row(format!("lost: {cause}"), &|snapshot| lost(snapshot).get(cause)).red());
    }
    for (cause, total) in removed(interval.end).iter() {
        if total > 0 && lost(interval.end).get(cause) == 0 {
            rows.push(build_row(format!("{removed_label}: {cause}"), &|snapshot| removed(snapshot).get(cause)));
        }
    }
    let header = Row::new(["", "/s", "total"].map(|name| align_right(name.into()))).bold();
    Table::new(rows, [Fill(1), Length(5), Length(5)]).header(header).block(build_panel(panel.title.into()))
}

fn align_right(text: String) -> Cell<'static> {
    Line::from(text).right_aligned().into()
}

fn build_worker_table(interval: Interval<'_>, area: Rect) -> Table<'static> {
    let rates = interval.worker_packet_rates().zip(interval.worker_skews());
    let mut workers = Vec::from_iter(interval.worker_loads().enumerate().zip(rates));
    let (worker_count, row_count) = (workers.len(), usize::from(area.height.saturating_sub(3)));
    let mut title = "Workers".into();
    if worker_count > row_count {
        workers.sort_by(|((_, left_load), _), ((_, right_load), _)| right_load.total_cmp(left_load));
        title = format!("Workers, the busiest {row_count} of {worker_count}");
    }
    let rows = workers.into_iter().map(|((index, load), (packet_rate, skew))| {
        let bar = format!("{:·<LOAD_BAR_WIDTH$}", "■".repeat((load * LOAD_BAR_WIDTH as f64).round() as usize));
        let bar = if load < 0.8 { bar.green() } else { bar.red() };
        let numbers = [format!("{:.0}%", load * 100.0), format_quantity(packet_rate), format!("{skew:.2}")];
        Row::new([Cell::from(index.to_string()), Cell::from(bar)].into_iter().chain(numbers.map(align_right)))
    });
    let header = Row::new(["", "", "load", "packets/s", "skew"].map(|name| align_right(name.into()))).bold();
    let widths = [Length(3), Length(LOAD_BAR_WIDTH as u16), Length(4), Fill(1), Length(5)];
    Table::new(rows, widths).header(header).block(build_panel(title))
}

fn build_quality_lines(interval: Interval<'_>) -> Vec<Line<'static>> {
    let format_latency = |quantile| match interval.find_latency_bound(quantile) {
        None => "-".into(),
        Some(f64::INFINITY) => "minutes".into(),
        Some(seconds) => format!("≤{seconds} s"),
    };
    let workers = &interval.end.workers;
    let flow_count = workers.iter().map(|worker| worker.flows_open).sum();
    let flow_ratio = compute_ratio(flow_count, workers.iter().map(|worker| worker.flow_capacity).sum());
    let lines = [
        ("with a subscriber", format_percent(interval.subscriber_ratio())),
        ("one-way flows", format_percent(interval.one_way_ratio())),
        ("latency p50, p99", format!("{}, {}", format_latency(0.5), format_latency(0.99))),
        ("flows", format!("{} ({} full)", format_quantity(flow_count as f64), format_percent(flow_ratio))),
        ("sessions", format_quantity(interval.end.sessions_open as f64)),
        (
            "spool",
            interval.spool_ratio().map_or("none".into(), |ratio| format!("{} full", format_percent(Some(ratio)))),
        ),
    ];
    lines.into_iter().map(|(name, value)| Line::from(format!("{name:<19}{value}"))).collect()
}

#[cfg(test)]
mod tests {
    use ratatui::buffer::Buffer;
    use ratatui::widgets::Widget;

    use super::*;

    #[test]
    fn lost_packets_are_not_listed_again_as_dropped() {
        let end = Snapshot {
            uptime_seconds: 2.0,
            packets_lost: [("ring_full", 40)].into_iter().collect(),
            packets_dropped: [("not_ip", 6), ("malformed", 0), ("ring_full", 40)].into_iter().collect(),
            ..Snapshot::default()
        };
        let mut buffer = Buffer::empty(Rect::new(0, 0, 40, 10));
        build_outcome_table(&PACKET_PANEL, Interval { start: &Snapshot::default(), end: &end })
            .render(buffer.area, &mut buffer);
        let text: String = buffer.content.iter().map(|cell| cell.symbol()).collect();
        let text = Vec::from_iter(text.replace('│', " ").split_whitespace().map(String::from)).join(" ");
        assert!(text.contains("shunted 0 0 lost: ring_full 20 40 dropped: not_ip 3 6 └"), "{text}");
    }
}
