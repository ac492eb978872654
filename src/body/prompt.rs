//! A guess at what an LLM request will cost, with no tokenizer.

use super::dialects::Hint;
use super::json::{Kind, Value};
use crate::algorithm::MAX_COUNT;
use crate::config::FinalCost;

/// The usual rule of thumb for English.
const BYTES_PER_TOKEN: u64 = 4;
/// About what the large providers charge for a large image.
const MAX_MEDIA_TOKENS: u64 = 1600;
const MAX_MEDIA_BYTES: u64 = MAX_MEDIA_TOKENS * BYTES_PER_TOKEN;

pub fn tokens_in(bytes: u64) -> u64 {
    bytes.div_ceil(BYTES_PER_TOKEN)
}

/// A count of tokens, which some clients and servers write as text or with a fraction.
pub fn count_of(text: &[u8]) -> Option<u64> {
    FinalCost::from_upstream(text)?.0
}

pub fn count_in(value: Value) -> Option<u64> {
    count_of(value.text()?)
}

/// Finds base64 anywhere in a body, as long runs of its alphabet, whatever field or quoting holds it.
#[derive(Default)]
struct Base64Runs {
    length: u64,
    /// The run's capitals, less four for each escape. Base64 has far more capitals than escapes,
    /// unlike hex, or a script without spaces that is written as `\uXXXX`.
    score: i64,
    /// What earlier runs had beyond the size that media count for.
    excess: u64,
}

impl Base64Runs {
    /// A run inside one piece is too short to matter, so of prose only a few bytes are looked at.
    fn feed(&mut self, chunk: &[u8]) {
        let is_break = |byte: &u8| {
            !byte.is_ascii_alphanumeric() && !matches!(byte, b'+' | b'/' | b'-' | b'_' | b'\\')
        };
        for piece in chunk.chunks(MAX_MEDIA_BYTES as usize) {
            let first = piece.split(is_break).next().unwrap_or_default();
            self.extend(first);
            if first.len() < piece.len() {
                *self = Self { excess: self.excess(), ..Self::default() };
                self.extend(piece.rsplit(is_break).next().unwrap_or_default());
            }
        }
    }

    fn extend(&mut self, run: &[u8]) {
        let score =
            |byte: &u8| i64::from(byte.is_ascii_uppercase()) - 4 * i64::from(*byte == b'\\');
        self.length += run.len() as u64;
        self.score += run.iter().map(score).sum::<i64>();
    }

    fn excess(&self) -> u64 {
        self.excess + if self.score > 0 { self.length.saturating_sub(MAX_MEDIA_BYTES) } else { 0 }
    }
}

#[derive(Default)]
pub struct Prompt {
    /// Of several, the largest, since only the upstream knows which it obeys.
    output_cap: u64,
    choices: u64,
    /// The texts and lists in [`Hint::Prompts`].
    prompt_texts: u64,
    prompt_lists: u64,
    /// The bytes in the fields for media that stand for no tokens.
    media_excess: u64,
    base64: Base64Runs,
}

impl Prompt {
    pub fn feed(&mut self, chunk: &[u8]) {
        self.base64.feed(chunk);
    }

    pub fn take(&mut self, hint: Hint, value: Value) {
        let count = || count_in(value).unwrap_or(0);
        match hint {
            Hint::OutputCap => self.output_cap = self.output_cap.max(count()),
            Hint::Choices => self.choices = self.choices.max(count()),
            Hint::Prompts => self.prompt_texts += u64::from(value.kind == Kind::Text),
            // The same fields can hold a document in plain text, and base64 has no spaces.
            Hint::Media if value.start.contains(&b' ') => {}
            Hint::Media => {
                self.media_excess += (value.length as u64).saturating_sub(MAX_MEDIA_BYTES)
            }
        }
    }

    pub fn take_list_of_prompts(&mut self) {
        self.prompt_lists += 1;
    }

    /// What to reserve for the input.
    pub fn input(&self, body_size: u64) -> u64 {
        tokens_in(body_size.saturating_sub(self.media_excess.max(self.base64.excess())))
    }

    /// What to charge for it if the response does not say. Outside the fields for media, a model
    /// reads base64 as text, and a client could disguise its whole prompt so.
    pub fn unreported_input(&self, body_size: u64) -> u64 {
        tokens_in(body_size.saturating_sub(self.media_excess))
    }

    pub fn output(&self) -> u64 {
        let prompts = self.prompt_texts + self.prompt_lists.saturating_sub(1);
        let answers = self.choices.max(1).saturating_mul(prompts.max(1));
        self.output_cap.saturating_mul(answers).min(MAX_COUNT)
    }
}
