//! Server-sent events, a chunk at a time. Only their data matters, and each event's is one document.

use memchr::memchr2;

use super::fields::Fields;
use super::json::{Json, Listener};

const DATA: &[u8] = b"data:";
/// A stream's first line starts with one of these.
pub const LINE_STARTS: [&[u8]; 5] = [DATA, b"event:", b"id:", b"retry:", b":"];

#[derive(Clone, Copy, PartialEq)]
enum Line {
    /// It has this much of [`DATA`] so far.
    Starting(usize),
    Data,
    Other,
}

pub struct Events {
    line: Line,
    /// A line can end in CR, LF or both.
    is_after_return: bool,
}

impl Events {
    pub fn new() -> Self {
        Self { line: Line::Starting(0), is_after_return: false }
    }

    pub fn feed(
        &mut self,
        mut input: &[u8],
        json: &mut Json,
        fields: &Fields,
        listener: &mut dyn Listener,
    ) {
        while let Some((&byte, rest)) = input.split_first() {
            let was_return = std::mem::replace(&mut self.is_after_return, byte == b'\r');
            (self.line, input) = match (self.line, byte) {
                (line, b'\n') if was_return => (line, rest),
                (line, b'\n' | b'\r') => {
                    match line {
                        Line::Starting(0) => json.restart(),
                        Line::Data => json.feed(b"\n", fields, listener),
                        _ => {}
                    }
                    (Line::Starting(0), rest)
                }
                (Line::Starting(matched), _) if DATA.get(matched) != Some(&byte) => {
                    (Line::Other, rest)
                }
                (Line::Starting(_), b':') => (Line::Data, rest),
                (Line::Starting(matched), _) => (Line::Starting(matched + 1), rest),
                (line, _) => {
                    let end = memchr2(b'\n', b'\r', input).unwrap_or(input.len());
                    let (run, rest) = input.split_at_checked(end).unwrap_or_default();
                    if line == Line::Data {
                        json.feed(run, fields, listener);
                    }
                    (line, rest)
                }
            };
        }
    }
}
