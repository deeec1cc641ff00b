//! From several rounds to the figure that is printed.

pub fn median(mut series: Vec<f64>) -> Option<f64> {
    series.sort_by(f64::total_cmp);
    series.get(series.len() / 2).copied()
}

/// The median of each figure that the rounds have found.
pub fn medians<const N: usize>(rounds: &[[f64; N]]) -> [f64; N] {
    std::array::from_fn(|place| {
        median(rounds.iter().map(|round| round[place]).collect()).unwrap_or_default()
    })
}

/// No more digits than the noise allows, and none for what was not measured.
pub fn figure(value: f64) -> String {
    match value {
        0.0 => String::new(),
        ..1.0 => format!("{value:.2}"),
        ..20.0 => format!("{value:.1}"),
        _ => format!("{value:.0}"),
    }
}
