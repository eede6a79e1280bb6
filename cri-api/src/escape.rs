//! Showing text that a peer or a manifest chose.

use std::borrow::Cow;

/// Writes control characters as Rust escapes, so that `text` stays on one line and cannot steer a
/// terminal. That includes the Unicode marks that reorder text or break a line.
///
/// Backslashes are left as they are, so escaping twice changes nothing more.
///
/// ```
/// assert_eq!(cri_api::escape_controls("café\x1b[2J\n"), r"café\u{1b}[2J\n");
/// ```
pub fn escape_controls(text: &str) -> Cow<'_, str> {
    if !text.contains(is_control) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if is_control(c) { escaped.extend(c.escape_default()) } else { escaped.push(c) }
    }
    escaped.into()
}

fn is_control(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn eight_bit_and_bidirectional_controls_are_escaped_once() {
        let escaped = escape_controls("\u{9b}2J \u{202e}txt \x7f\r");
        assert_eq!(escaped, r"\u{9b}2J \u{202e}txt \u{7f}\r");
        assert_eq!(escape_controls(&escaped), escaped);
    }
}
