//! Finds the inner pieces of all patterns, the texts between two `*`s, in one pass over a value.
//!
//! Taking the first place of each piece in turn is always right. So the pass looks up the pieces that
//! start at each place, and each pattern waits for its next one. An Aho-Corasick automaton could do the
//! looking up, but takes some thirty bytes for each byte of a piece.

use rustc_hash::FxHashMap;

use super::nested::Nested;
use super::table::TableBuilder;
use super::texts::Texts;
use crate::config::ids::EntryId;
use crate::order::sort;

/// One inner piece of one pattern. A pattern's steps follow each other.
#[derive(Debug)]
struct Step {
    /// Its row among the pieces.
    piece: u32,
    /// The pattern's row.
    row: u32,
    /// How many bytes of a value come before the pattern's first inner piece, at least.
    head_length: u32,
}

/// A pattern on its way through a value.
struct Seeker {
    step: usize,
    /// Its piece may not start before this.
    from: usize,
}

/// By the piece that they wait for.
type Waiting = FxHashMap<usize, Vec<Seeker>>;

/// A Bloom filter of the pieces' first four bytes. It spares most places of a value the lookup.
#[derive(Debug)]
struct Starts {
    /// Whether a piece starts with each byte, which is quicker to ask first.
    first_bytes: [bool; 256],
    bits: Vec<u8>,
    /// One for each length up to four that a piece has.
    masks: Vec<u32>,
}

impl Starts {
    fn new(pieces: &Texts) -> Self {
        let bits = vec![0; 4 * pieces.len() + 64];
        let mut starts = Self { first_bytes: [false; 256], bits, masks: Vec::new() };
        for row in 0..pieces.len() {
            let piece = pieces.get(row);
            if let Some(first) =
                piece.first().and_then(|it| starts.first_bytes.get_mut(usize::from(*it)))
            {
                *first = true;
            }
            let mask = u32::MAX >> (8 * (4 - piece.len().clamp(1, 4)));
            if !starts.masks.contains(&mask) {
                starts.masks.push(mask);
            }
            let (place, bit) = starts.bit_of(first_four(piece));
            if let Some(byte) = starts.bits.get_mut(place) {
                *byte |= bit;
            }
        }
        starts
    }

    #[inline(always)]
    fn bit_of(&self, start: u32) -> (usize, u8) {
        // Fibonacci hashing, scaled to the number of bits.
        let bit = (u64::from(start.wrapping_mul(0x9e37_79b9)) * self.bits.len() as u64) >> 29;
        ((bit / 8) as usize, 1 << (bit % 8))
    }

    fn may_start(&self, text: &[u8]) -> bool {
        let start = first_four(text);
        self.masks.iter().any(|mask| {
            let (place, bit) = self.bit_of(start & mask);
            self.bits.get(place).is_some_and(|byte| byte & bit != 0)
        })
    }
}

/// With the first in the lowest byte, and zeros for any that are missing.
#[inline(always)]
fn first_four(text: &[u8]) -> u32 {
    match text {
        [a, b, c, d, ..] => u32::from_le_bytes([*a, *b, *c, *d]),
        _ => text.iter().rfold(0, |start, byte| start << 8 | u32::from(*byte)),
    }
}

fn is_prefix(piece: &[u8], text: &[u8]) -> bool {
    text.starts_with(piece)
}

#[derive(Default)]
pub struct ScannerBuilder {
    steps: Vec<Step>,
    pieces: TableBuilder,
}

impl ScannerBuilder {
    /// Each of the `pieces` has a `*` after it.
    pub fn add(&mut self, row: usize, head_length: usize, pieces: &[u8]) {
        for piece in pieces.split(|byte| *byte == b'*').filter(|piece| !piece.is_empty()) {
            self.pieces.add(piece, EntryId::FIRST.plus(self.steps.len()));
            self.steps.push(Step { piece: 0, row: row as u32, head_length: head_length as u32 });
        }
    }

    pub fn build(self) -> Scanner {
        let (mut steps, pieces) = (self.steps, self.pieces.build());
        for piece in 0..pieces.keys.len() {
            for entry in pieces.entries(piece) {
                if let Some(step) = steps.get_mut(entry.offset_from(EntryId::FIRST)) {
                    step.piece = piece as u32;
                }
            }
        }
        steps.shrink_to_fit();
        Scanner { starts: Starts::new(&pieces.keys), pieces: Nested::new(pieces, is_prefix), steps }
    }
}

#[derive(Debug)]
pub struct Scanner {
    starts: Starts,
    /// A piece's entries number the steps that have it.
    pieces: Nested,
    steps: Vec<Step>,
}

impl Scanner {
    /// The rows of the patterns whose pieces are all there, in order, each with where its last one ends.
    pub fn scan(&self, value: &[u8]) -> Vec<(usize, usize)> {
        let (mut ends, mut waiting, mut rest) = (Vec::new(), Waiting::default(), value);
        while let [first, after @ ..] = rest {
            if let Some(true) = self.starts.first_bytes.get(usize::from(*first))
                && self.starts.may_start(rest)
            {
                for piece in self.pieces.around(rest, is_prefix) {
                    self.serve(piece, value.len() - rest.len(), &mut waiting, &mut ends);
                }
            }
            rest = after;
        }
        sort(&mut ends);
        ends
    }

    /// Moves on the patterns that wait for a piece, which has been found at `start`.
    fn serve(
        &self,
        piece: usize,
        start: usize,
        waiting: &mut Waiting,
        ends: &mut Vec<(usize, usize)>,
    ) {
        let seekers = self.seekers(piece, waiting);
        if seekers.is_empty() {
            return;
        }
        let served: Vec<Seeker> = seekers.extract_if(.., |it| it.from <= start).collect();
        let end = start + self.pieces.table.keys.get(piece).len();
        for Seeker { step, .. } in served {
            match self.steps.get(step..).unwrap_or_default() {
                [this, next, ..] if this.row == next.row => {
                    let seeker = Seeker { step: step + 1, from: end };
                    self.seekers(next.piece as usize, waiting).push(seeker);
                }
                [last, ..] => ends.push((last.row as usize, end)),
                [] => {}
            }
        }
    }

    /// The patterns that start with a piece join when it is first met, so the others cost nothing.
    fn seekers<'a>(&self, piece: usize, waiting: &'a mut Waiting) -> &'a mut Vec<Seeker> {
        waiting.entry(piece).or_insert_with(|| {
            let mut seekers = Vec::new();
            for entry in self.pieces.table.entries(piece) {
                let step = entry.offset_from(EntryId::FIRST);
                if let Some(Step { row, head_length, .. }) = self.steps.get(step)
                    && self.steps.get(step.wrapping_sub(1)).is_none_or(|before| before.row != *row)
                {
                    seekers.push(Seeker { step, from: *head_length as usize });
                }
            }
            seekers
        })
    }
}
