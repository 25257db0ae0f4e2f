//! Numbers for the status line and `top`.

/// Returns three significant digits and an SI prefix, as in `1.25M`.
pub fn format_quantity(mut value: f64) -> String {
    let mut prefixes = ["", "k", "M", "G", "T", "P"].as_slice();
    while value >= 999.5 && prefixes.len() > 1 {
        (value, prefixes) = (value / 1000.0, &prefixes[1..]);
    }
    let decimals = match prefixes[0] {
        "" => usize::from(value < 9.95 && (value - value.round()).abs() >= 0.05),
        _ => usize::from(value < 99.95) + usize::from(value < 9.995),
    };
    format!("{value:.decimals$}{}", prefixes[0])
}

pub fn format_percent(ratio: Option<f64>) -> String {
    match ratio.map(|ratio| ratio * 100.0) {
        None => "-".into(),
        Some(percent) if percent > 0.0 && percent < 0.01 => "<0.01%".into(),
        Some(percent) if percent > 0.0 && percent < 1.0 => format!("{percent:.2}%"),
        Some(percent) => format!("{percent:.0}%"),
    }
}
