//! A guess at what an LLM request will cost, with no tokenizer.

use super::dialects::Hint;
use super::json::Value;
use crate::algorithm::MAX_COUNT;
use crate::config::FinalCost;

/// The usual rule of thumb for English.
const BYTES_PER_TOKEN: u64 = 4;
/// About what the large providers charge for a large image.
const MAX_MEDIA_TOKENS: u64 = 1600;

pub fn tokens_in(bytes: u64) -> u64 {
    bytes.div_ceil(BYTES_PER_TOKEN)
}

/// A count of tokens, which some clients and servers write as text or with a fraction.
pub fn count_in(value: Value) -> Option<u64> {
    FinalCost::from_upstream(value.text()?)?.0
}

#[derive(Default)]
pub struct Prompt {
    /// Of several, the largest, since only the upstream knows which it obeys.
    output_cap: u64,
    choices: u64,
    /// The bytes of media that stand for no tokens.
    uncounted_bytes: u64,
}

impl Prompt {
    pub fn take(&mut self, hint: Hint, value: Value) {
        let count = || count_in(value).unwrap_or(0);
        match hint {
            Hint::OutputCap => self.output_cap = self.output_cap.max(count()),
            Hint::Choices => self.choices = self.choices.max(count()),
            // The same fields can hold a document in plain text, and base64 has no spaces.
            Hint::Media if value.start.contains(&b' ') => {}
            Hint::Media => {
                let counted = MAX_MEDIA_TOKENS * BYTES_PER_TOKEN;
                self.uncounted_bytes += (value.length as u64).saturating_sub(counted);
            }
        }
    }

    pub fn input(&self, body_size: u64) -> u64 {
        tokens_in(body_size.saturating_sub(self.uncounted_bytes))
    }

    pub fn output(&self) -> u64 {
        self.output_cap.saturating_mul(self.choices.max(1)).min(MAX_COUNT)
    }
}
