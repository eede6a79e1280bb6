//! Results as an SVG bar chart: how many times better than the peer, on a log scale.

use crate::benchmark::Target;
use crate::report::{Row, rounded};

const WIDTH: f64 = 960.0;
const TOP: f64 = 76.0;
const ROW_HEIGHT: f64 = 22.0;
/// Where the scale has 1, and how wide a doubling is.
const PARITY: f64 = 610.0;
const DOUBLING: f64 = 40.0;
const TICKS: [f64; 10] = [0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0];

fn x(gain: f64) -> f64 {
    PARITY + DOUBLING * gain.clamp(TICKS[0], TICKS[TICKS.len() - 1]).log2()
}

/// The measured and the wanted gain, for a row whose target is a ratio.
fn gains(row: &Row) -> Option<(f64, f64)> {
    match row.target {
        Target::AtMost(limit) => Some((1.0 / row.ratio(), 1.0 / limit)),
        Target::AtLeast(limit) => Some((row.ratio(), limit)),
        Target::Under(_) | Target::None => None,
    }
}

pub fn text(x: f64, y: f64, anchor: &str, content: &str) -> String {
    let content = content.replace('&', "&amp;").replace('<', "&lt;");
    format!("<text x='{x:.0}' y='{y}' text-anchor='{anchor}'>{content}</text>\n")
}

fn vertical_line(x: f64, top: f64, height: f64, colour: &str) -> String {
    format!("<path d='M{x:.0} {top}v{height}' stroke='{colour}' stroke-width='2'/>\n")
}

pub fn svg(rows: &[Row]) -> String {
    let bars: Vec<_> = rows.iter().filter_map(|row| Some((row, gains(row)?))).collect();
    let plot_height = bars.len() as f64 * ROW_HEIGHT;
    let mut svg = String::from("<g font-size='16'>");
    svg += &text(WIDTH / 2.0, 22.0, "middle", "Times faster or smaller than the peer");
    svg += "</g>";
    let key = "Medians, log scale. The black mark is the target; orange misses it.";
    svg += &text(WIDTH / 2.0, 42.0, "middle", key);
    for tick in TICKS {
        svg += &vertical_line(x(tick), TOP, plot_height, if tick == 1.0 { "#888" } else { "#eee" });
        svg += &text(x(tick), TOP - 8.0, "middle", &format!("{tick}×"));
    }
    for (index, (row, (gain, wanted))) in bars.into_iter().enumerate() {
        let y = TOP + index as f64 * ROW_HEIGHT;
        let left = x(gain).min(PARITY);
        let width = (x(gain) - PARITY).abs();
        let colour = if row.is_met_by(&row.ours) == Some(true) { "#3b78b5" } else { "#e08a2e" };
        svg +=
            &text(x(TICKS[0]) - 8.0, y + 15.0, "end", &format!("{} ({})", row.work, row.peer_name));
        svg += &format!(
            "<rect x='{left:.0}' y='{}' width='{width:.0}' height='14' fill='{colour}'/>\n",
            y + 4.0
        );
        svg += &vertical_line(x(wanted), y + 2.0, 18.0, "black");
        svg += &text(WIDTH - 8.0, y + 15.0, "end", &format!("{}×", rounded(gain)));
    }
    document(TOP + plot_height + 12.0, &svg)
}

pub fn document(height: f64, body: &str) -> String {
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {WIDTH} {height}' \
         font-family='sans-serif' font-size='12'>\n\
         <rect width='100%' height='100%' fill='white'/>\n{body}</svg>\n"
    )
}
