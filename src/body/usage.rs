//! The tokens of an LLM call: what its response reports, and a guess at what that leaves out.

use super::dialects::{Count, Report};
use super::json::{Kind, Value};
use super::prompt::{count_in, tokens_in};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub input: u64,
    pub output: u64,
    pub total: u64,
    pub is_estimated: bool,
}

#[derive(Clone, Default)]
pub struct Tally {
    /// The last of each [`Count`]. Streams repeat them as running totals.
    counts: [Option<u64>; Count::Total as usize + 1],
    /// Text that no count covers yet, and how many pieces it came in. Each is at least a token.
    text_bytes: u64,
    pieces: u64,
    /// Whether the document that is being read has a count, which covers its own text too.
    has_fresh_count: bool,
    has_fresh_reasoning: bool,
    has_error: bool,
    is_in_background: bool,
}

impl Tally {
    pub fn take(&mut self, report: Report, value: Value) {
        match report {
            Report::Count(count) => {
                if let Some(number) = count_in(value)
                    && let Some(last) = self.counts.get_mut(count as usize)
                {
                    *last = Some(number);
                    self.has_fresh_count |=
                        matches!(count, Count::Output | Count::Thoughts | Count::Total);
                }
            }
            Report::Text | Report::Reasoning if value.kind != Kind::Text || value.length == 0 => {}
            Report::Reasoning if self.has_fresh_reasoning => {}
            Report::Text | Report::Reasoning => {
                self.has_fresh_reasoning |= report == Report::Reasoning;
                self.text_bytes += value.length as u64;
                self.pieces += 1;
            }
            Report::Background => self.is_in_background = value.start == b"true",
            Report::Error => self.has_error |= value.kind != Kind::Null,
        }
    }

    /// Some streams report an output of 0 until their end, and that covers no text.
    pub fn end_document(&mut self) {
        self.has_fresh_reasoning = false;
        if std::mem::take(&mut self.has_fresh_count) && self.output() > 0 {
            (self.text_bytes, self.pieces) = (0, 0);
        }
    }

    fn get(&self, count: Count) -> Option<u64> {
        *self.counts.get(count as usize)?
    }

    fn sum(&self, counts: &[Count]) -> Option<u64> {
        counts.iter().filter_map(|count| self.get(*count)).reduce(|sum, more| sum + more)
    }

    fn input(&self) -> Option<u64> {
        self.get(Count::Prompt).or(self.sum(&[Count::Input, Count::CacheWrite, Count::CacheRead]))
    }

    fn output(&self) -> u64 {
        let rest = || self.get(Count::Total).unwrap_or(0).saturating_sub(self.input().unwrap_or(0));
        self.sum(&[Count::Output, Count::Thoughts]).unwrap_or_else(rest)
    }

    pub fn has_counts(&self) -> bool {
        self.counts.iter().any(Option::is_some)
    }

    /// Whether the answer is left for another request to fetch.
    pub fn is_deferred(&self) -> bool {
        self.is_in_background && self.pieces == 0
    }

    /// Whether the call has failed before the model did any work that shows.
    pub fn is_free(&self, has_failed: bool) -> bool {
        (has_failed || self.has_error) && !self.has_counts() && self.pieces == 0
    }

    /// `prompt` is a guess at the input.
    pub fn usage(&self, prompt: u64) -> Usage {
        let (output, total) = (self.output(), self.get(Count::Total));
        let input = self.input().or(total.map(|total| total.saturating_sub(output)));
        let guessed_input = if input.is_none() { prompt } else { 0 };
        let guessed_output = tokens_in(self.text_bytes).max(self.pieces);
        let input = input.unwrap_or(guessed_input);
        Usage {
            input,
            output: output + guessed_output,
            total: total.unwrap_or(input + output) + guessed_output,
            is_estimated: guessed_input + guessed_output > 0,
        }
    }
}
