//! Text for people: aligned columns, ages and sizes.

use std::time::SystemTime;

use cri_client::cri_api::escape_controls;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

#[derive(Clone, Copy, PartialEq)]
pub enum Align {
    Left,
    Right,
}

/// Lays out a heading and rows, one string for each. Cells come from whoever made the pod, so their
/// control characters are shown as text.
pub fn lines<const N: usize>(
    columns: [(&str, Align); N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Vec<String> {
    let heading = columns.map(|(title, _)| title.to_owned());
    let escaped = rows.into_iter().map(|row| row.map(|cell| escape_controls(&cell).into_owned()));
    let rows: Vec<_> = std::iter::once(heading).chain(escaped).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].width()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).zip(columns).map(|((cell, width), (_, align))| {
            let padding = " ".repeat(width - cell.width());
            if align == Align::Left {
                format!("{cell}{padding}")
            } else {
                format!("{padding}{cell}")
            }
        });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

/// The start of `text` that fits so many columns of a terminal.
pub fn fit(text: &str, columns: usize) -> &str {
    let mut used = 0;
    let overflow = text.char_indices().find(|(_, c)| {
        used += c.width().unwrap_or(0);
        used > columns
    });
    overflow.map_or(text, |(end, _)| &text[..end])
}

pub fn age(since: SystemTime) -> String {
    match since.elapsed().unwrap_or_default().as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7_200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3_600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

pub fn size(bytes: u64) -> String {
    match bytes {
        ..0x10_0000 => format!("{} KiB", bytes.div_ceil(1 << 10)),
        0x10_0000..0x4000_0000 => format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20)),
        _ => format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_round_wide_and_control_characters() {
        let rows = [["日本", "1"], ["a\x1b", "22"]].map(|row| row.map(String::from));
        let lines = lines([("NAME", Align::Left), ("N", Align::Right)], rows);
        assert_eq!(lines, ["NAME      N", "日本      1", r"a\u{1b}  22"]);
        assert_eq!(fit(&lines[1], 3), "日");
    }
}
