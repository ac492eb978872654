//! Finds base64 anywhere in a body, as long runs of its alphabet, whatever field or quoting holds it.

/// What a byte adds to its run's score, or nothing if it ends the run. Base64 has far more capitals
/// than escapes, unlike hex, or a script without spaces that is written as `\uXXXX`.
const fn score(byte: u8) -> Option<i8> {
    match byte {
        b'A'..=b'Z' => Some(1),
        b'a'..=b'z' | b'0'..=b'9' | b'+' | b'/' | b'-' | b'_' => Some(0),
        b'\\' => Some(-4),
        _ => None,
    }
}

/// An image's bytes are random, so a branch on each would be mispredicted half of the time.
static SCORES: [Option<i8>; 256] = {
    let mut scores = [None; 256];
    let (mut rest, mut byte) = (scores.as_mut_slice(), 0u8);
    while let [first, others @ ..] = rest {
        (*first, rest, byte) = (score(byte), others, byte.wrapping_add(1));
    }
    scores
};

/// Adds up what the runs have beyond their first `COUNTED` bytes.
#[derive(Default)]
pub struct Base64Runs<const COUNTED: u64> {
    /// Of the run that is open.
    length: u64,
    score: i64,
    /// Of those before it.
    excess: u64,
}

impl<const COUNTED: u64> Base64Runs<COUNTED> {
    /// A run inside one piece is too short to matter, so of prose only a few bytes are looked at.
    pub fn feed(&mut self, chunk: &[u8]) {
        for piece in chunk.chunks(COUNTED as usize) {
            if self.extend(piece).is_empty() {
                continue;
            }
            *self = Self { excess: self.excess(), ..Self::default() };
            self.extend(piece.rsplit(|byte| score(*byte).is_none()).next().unwrap_or_default());
        }
    }

    /// Returns what follows the run's end.
    fn extend<'a>(&mut self, input: &'a [u8]) -> &'a [u8] {
        let (mut rest, mut sum) = (input, 0);
        while let [byte, others @ ..] = rest
            && let Some(&Some(score)) = SCORES.get(usize::from(*byte))
        {
            (rest, sum) = (others, sum + i32::from(score));
        }
        self.length += (input.len() - rest.len()) as u64;
        self.score += i64::from(sum);
        rest
    }

    pub fn excess(&self) -> u64 {
        self.excess + if self.score > 0 { self.length.saturating_sub(COUNTED) } else { 0 }
    }
}
