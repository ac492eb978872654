//! The numbers that a response has reported, and the usage that they come to.

use super::dialects::Count::{self, *};

/// What an LLM call has used, by the kinds that have prices of their own.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    /// The input that was neither read from the cache nor written to it.
    pub fresh_input: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    /// With the reasoning.
    pub output: u64,
    /// Of `cache_write`, what is kept for an hour.
    pub long_cache_write: u64,
    /// Of all the input, cached or not.
    pub input_media: Media,
    /// Of `cache_read`.
    pub cached_media: Media,
    pub output_media: Media,
    pub searches: u64,
    /// Whether the response left out a part of it, which is then guessed.
    pub is_estimated: bool,
}

/// The tokens that are not text.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Media {
    pub audio: u64,
    pub images: u64,
    pub video: u64,
}

impl Usage {
    pub fn uncached_input(&self) -> u64 {
        self.fresh_input + self.cache_write
    }

    pub fn input(&self) -> u64 {
        self.uncached_input() + self.cache_read
    }

    pub fn total(&self) -> u64 {
        self.input() + self.output
    }
}

/// The largest of each [`Count`] so far. Streams repeat running totals, and some servers pad them
/// with zeros, so values are never added up, none is lowered, and a zero is as good as none.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Counts([u64; Count::KINDS]);

impl Counts {
    pub fn get(&self, count: Count) -> u64 {
        self.0.get(count as usize).copied().unwrap_or(0)
    }

    pub fn raise(&mut self, count: Count, number: u64) {
        if let Some(largest) = self.0.get_mut(count as usize) {
            *largest = number.max(*largest);
        }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Proxies report the same input in several dialects at once.
    fn input_with_cache(&self) -> u64 {
        let of = |count| self.get(count);
        let in_parts = of(Input) + of(ExtraCacheRead) + of(ExtraCacheWrite);
        in_parts.max(of(Prompt) + of(ToolPrompt))
    }

    pub fn input(&self) -> u64 {
        self.input_with_cache().max(self.get(BilledText) + self.get(BilledImages))
    }

    /// What a total has beyond its parts is reasoning, which some servers report nowhere else.
    pub fn output(&self) -> u64 {
        let rest = match self.input() {
            0 => 0,
            input => self.get(Total).saturating_sub(input),
        };
        rest.max(self.get(Output) + self.get(Thoughts))
    }

    /// `prompt` is a guess at the input, and `text` at the output that no count covers.
    pub fn usage(&self, prompt: u64, text: u64) -> Usage {
        let (of, output) = (|count| self.get(count), self.output());
        let (input, text, is_estimated) = match (self.input(), of(Total).saturating_sub(output)) {
            (0, 0) => (prompt, text, prompt + text > 0),
            // The total is exact, and only its split is guessed.
            (0, rest) => (rest.saturating_sub(text), text.min(rest), false),
            (input, _) => (input, text, text > 0),
        };
        let cacheable = self.input_with_cache();
        let cache_read = of(CacheRead).max(of(ExtraCacheRead)).min(cacheable);
        let cache_write = of(CacheWrite).max(of(ExtraCacheWrite)).min(cacheable - cache_read);
        let media =
            |audio, images, video| Media { audio: of(audio), images: of(images), video: of(video) };
        Usage {
            fresh_input: input - cache_read - cache_write,
            cache_read,
            cache_write,
            output: output + text,
            long_cache_write: of(LongCacheWrite),
            input_media: media(InputAudio, InputImage, InputVideo),
            cached_media: media(CachedAudio, CachedImage, CachedVideo),
            output_media: media(OutputAudio, OutputImage, OutputVideo),
            searches: of(Searches),
            is_estimated,
        }
    }
}
