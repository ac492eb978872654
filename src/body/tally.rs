//! What an LLM's response has said of its cost so far.

use super::dialects::{Count, Report};
use super::json::{Kind, Value};
use super::prompt::{count_in, tokens_in};
use super::usage::{Counts, Usage};
use crate::algorithm::MAX_COUNT;

/// The item of a list that is being read. Its label can come before its counts or after them.
#[derive(Clone, Default)]
struct Item {
    label: Vec<u8>,
    /// Those that wait for their label.
    summands: Vec<(Count, &'static str, u64)>,
}

#[derive(Clone, Default)]
pub struct Tally {
    counts: Counts,
    /// Over the lists of the one report that is being read.
    sums: Counts,
    item: Item,
    /// Text that no count covers yet, and how many pieces it came in. Each is at least a token.
    text_bytes: u64,
    pieces: u64,
    /// Whether the document that is being read counts the output so far, and so its own text too.
    has_fresh_count: bool,
    has_fresh_reasoning: bool,
    /// Whether all of the output has been counted, whatever text there is.
    is_final: bool,
    has_signature: bool,
    has_error: bool,
    is_in_background: bool,
    /// The last that was named, since a server can fall back to another in mid-stream.
    pub model: Vec<u8>,
}

impl Tally {
    pub fn take(&mut self, report: Report, value: Value) {
        match report {
            Report::Place => self.sums = Counts::default(),
            Report::Count(count) => {
                count_in(value).into_iter().for_each(|number| self.count(count, number))
            }
            Report::Item => self.item = Item::default(),
            Report::Label => {
                self.item.label = value.start.to_ascii_lowercase();
                self.add_labelled();
            }
            Report::Summand(count, label) => {
                self.item.summands.retain(|it| (it.0, it.1) != (count, label));
                self.item.summands.extend(count_in(value).map(|number| (count, label, number)));
                self.add_labelled();
            }
            Report::Text | Report::Reasoning if value.kind != Kind::Text || value.length == 0 => {}
            Report::Reasoning if self.has_fresh_reasoning => {}
            Report::Text | Report::Reasoning => {
                self.has_fresh_reasoning |= report == Report::Reasoning;
                self.text_bytes += value.length as u64;
                self.pieces += 1;
            }
            Report::Signature => self.has_signature = true,
            Report::Background => self.is_in_background |= value.start == b"true",
            Report::Error => self.has_error |= value.kind == Kind::Text && value.length > 0,
            Report::EventType => self.has_error |= value.start == b"error",
            Report::Model
                if let (Kind::Text, Some(name @ [_, ..])) = (value.kind, value.text()) =>
            {
                name.clone_into(&mut self.model)
            }
            Report::Encoded | Report::Model => {}
        }
    }

    pub fn take_header(&mut self, count: Count, number: u64) {
        self.counts.raise(count, number);
        self.is_final |= count == Count::Output && number > 0;
    }

    /// The total of an answer that came whole is final. Its text may only echo the prompt.
    pub fn end_whole_answer(&mut self) {
        self.is_final |= self.counts.get(Count::Total) > 0 && self.counts.input() > 0;
    }

    pub fn fail(&mut self) {
        self.has_error = true;
    }

    fn count(&mut self, count: Count, number: u64) {
        let is_of_output = matches!(count, Count::Output | Count::Thoughts | Count::Total);
        self.has_fresh_count |= is_of_output && number >= self.counts.get(count).max(1);
        self.has_signature = true;
        self.counts.raise(count, number);
    }

    fn add_labelled(&mut self) {
        let is_due = |label: &str, item: &Item| label.is_empty() || label.as_bytes() == item.label;
        while let Some(at) = self.item.summands.iter().position(|it| is_due(it.1, &self.item)) {
            let (count, _, number) = self.item.summands.swap_remove(at);
            let sum = MAX_COUNT.min(self.sums.get(count) + number);
            self.sums.raise(count, sum);
            self.count(count, sum);
        }
    }

    /// Until their end, some streams report a total that is only the prompt. That covers no text.
    pub fn end_document(&mut self) {
        self.has_fresh_reasoning = false;
        if std::mem::take(&mut self.has_fresh_count) && self.counts.output() > 0 {
            (self.text_bytes, self.pieces) = (0, 0);
        }
    }

    pub fn has_counts(&self) -> bool {
        !self.counts.is_empty()
    }

    /// Whether the model goes on without the client, who can fetch its answer later.
    pub fn is_deferred(&self) -> bool {
        self.is_in_background
    }

    /// Whether its text can stand in for counts. Any API may have a field such as `content`, so in a
    /// lone document that alone does not show where the answer is.
    pub fn can_estimate(&self, is_stream: bool) -> bool {
        let has_text = self.pieces > 0;
        if is_stream { has_text || self.has_signature } else { has_text && self.has_signature }
    }

    /// Whether the call has failed before the model did any work that shows.
    pub fn is_free(&self, has_failed: bool) -> bool {
        (has_failed || self.has_error) && !self.has_counts() && self.pieces == 0
    }

    /// `prompt` is a guess at the input.
    pub fn usage(&self, prompt: u64) -> Usage {
        let text = if self.is_final { 0 } else { tokens_in(self.text_bytes).max(self.pieces) };
        self.counts.usage(prompt, text)
    }
}
