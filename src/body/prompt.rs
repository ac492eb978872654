//! A guess at what an LLM request will cost, with no tokenizer.

use super::base64_runs::Base64Runs;
use super::dialects::Hint;
use super::json::{Kind, Value};
use crate::algorithm::MAX_COUNT;
use crate::config::FinalCost;
use crate::money::Measure;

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
    FinalCost::from_upstream(text, Measure::Count)?.0
}

pub fn count_in(value: Value) -> Option<u64> {
    count_of(value.text()?)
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
    base64: Base64Runs<MAX_MEDIA_BYTES>,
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
