//! Traces as an SVG chart, in which each step's bar begins where the one above ends.

use super::Trace;
use crate::chart::{document, text};
use crate::report::rounded;

const ROW_HEIGHT: f64 = 20.0;
const LEFT: f64 = 340.0;
const PLOT_WIDTH: f64 = 560.0;

pub fn svg(traces: &[Trace]) -> String {
    let scale = PLOT_WIDTH / traces.iter().map(Trace::millis).fold(0.0, f64::max);
    let key = "Blue is our own code. Grey is a program that we call.";
    let mut body = text(LEFT, 18.0, "start", key);
    let mut y = 8.0;
    for trace in traces {
        y += 2.0 * ROW_HEIGHT;
        let title = format!("{}: {} ms", trace.title, rounded(trace.millis()));
        body += &format!("<g font-size='15'>{}</g>", text(LEFT, y, "start", &title));
        let mut x = LEFT;
        for step in &trace.steps {
            y += ROW_HEIGHT;
            let width = step.millis * scale;
            let is_ours = !step.name.starts_with("CNI") && !step.name.starts_with("OCI");
            let colour = if is_ours { "#3b78b5" } else { "#999" };
            body += &text(LEFT - 8.0, y, "end", &step.name);
            body += &format!(
                "<rect x='{x:.1}' y='{}' width='{width:.1}' height='14' fill='{colour}'/>\n",
                y - 11.0
            );
            x += width;
            body += &text(x + 4.0, y, "start", &format!("{:.1}", step.millis));
        }
    }
    document(y + ROW_HEIGHT, &body)
}
