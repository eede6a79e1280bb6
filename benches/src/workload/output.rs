//! What a talkative container prints.

/// In bytes, with the newline.
pub const LINE_SIZE: usize = 100;

/// Lines that each hold their index, padded with `x`.
pub fn text(lines: usize) -> String {
    (0..lines).map(|index| format!("{index:x<width$}\n", width = LINE_SIZE - 1)).collect()
}
