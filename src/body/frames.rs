//! AWS's binary event stream, a chunk at a time. Each frame's payload is one document.
//!
//! A frame has its own length and that of its headers in four bytes each, a checksum, the headers,
//! the payload, and another checksum. The crates for it keep a whole frame, which can have 16 MiB.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT as BASE64;
use memchr::memmem;

use super::dialects::Report;
use super::fields::{Fields, Node, Role};
use super::json::{Json, Listener, Value};
use super::token;

const PRELUDE: usize = 12;
const CHECKSUM: usize = 4;
/// Of a frame's start, this much is kept. Bedrock's headers have about 100 bytes.
const MAX_HEAD: usize = 512;
/// A frame with one of these headers ends a call that has failed.
const FAILURES: [&[u8]; 2] = [b":exception-type", b":error-code"];

pub struct Frames {
    head: Vec<u8>,
    /// How much of the frame has passed.
    at: usize,
    /// Reads what InvokeModel's payloads hold in base64.
    inner: Json,
    pub has_failure: bool,
}

impl Frames {
    pub fn new() -> Self {
        Self { head: Vec::new(), at: 0, inner: Json::new(true), has_failure: false }
    }

    /// Whether a frame is too short for its own headers. No later one can be found then.
    pub fn is_broken(&self) -> bool {
        self.payload().is_some_and(|(start, end)| start > end)
    }

    /// Where the payload starts and where it ends, once the prelude has passed.
    fn payload(&self) -> Option<(usize, usize)> {
        let &[length, headers, _, ..] = self.head.as_chunks::<4>().0 else { return None };
        let [length, headers] = [length, headers].map(|it| u32::from_be_bytes(it) as usize);
        Some((headers.saturating_add(PRELUDE), length.saturating_sub(CHECKSUM)))
    }

    pub fn feed(
        &mut self,
        mut input: &[u8],
        json: &mut Json,
        fields: &Fields,
        listener: &mut dyn Listener,
    ) {
        while !input.is_empty() && !self.is_broken() {
            let (start, end) = self.payload().unwrap_or((PRELUDE, PRELUDE));
            let part_end = [start, end].into_iter().find(|it| *it > self.at);
            // Little enough that `json` keeps all of the base64 in it.
            let most = (part_end.unwrap_or(end + CHECKSUM) - self.at).min(token::MAX_BYTES / 2);
            let run = input.split_off(..most.min(input.len())).unwrap_or_default();
            if self.at < start {
                self.head.extend(run.iter().take(MAX_HEAD - self.head.len()));
            } else if self.at < end {
                let mut decoder = Decoder { json: &mut self.inner, fields, listener };
                json.feed(run, fields, &mut decoder);
                if json.open_text().and_then(|(id, _)| fields.node(id)).is_some_and(is_encoded) {
                    decoder.feed(&json.take_open_text(4));
                }
            }
            self.at += run.len();
            if self.at == end + CHECKSUM {
                self.has_failure |=
                    FAILURES.iter().any(|it| memmem::find(&self.head, it).is_some());
                self.head.clear();
                self.at = 0;
                self.inner.restart();
                json.restart();
            }
        }
    }
}

fn is_encoded(node: &Node) -> bool {
    node.roles.contains(&Role::Report(Report::Encoded))
}

/// Passes on a payload's values, and those of the document that it holds in base64.
struct Decoder<'a> {
    json: &'a mut Json,
    fields: &'a Fields,
    listener: &'a mut dyn Listener,
}

impl Decoder<'_> {
    fn feed(&mut self, text: &[u8]) {
        self.json.feed(&BASE64.decode(text).unwrap_or_default(), self.fields, self.listener);
    }
}

impl Listener for Decoder<'_> {
    fn on_value(&mut self, node: &Node, value: Value) {
        match is_encoded(node) {
            true => self.feed(value.start),
            false => self.listener.on_value(node, value),
        }
    }

    fn on_document_end(&mut self) {
        self.listener.on_document_end();
    }
}
