//! Many short texts in one allocation.
//!
//! The module is optimised for size, so the steps of a lookup are inlined only where they say so.

use std::ops::Range;

#[cfg(test)]
thread_local! {
    /// How many texts this thread has read, so that tests can count a lookup's steps.
    pub static READS: std::cell::Cell<u64> = const { std::cell::Cell::new(0) };
}

/// Each text costs its bytes and four more.
#[derive(Debug, Default, PartialEq)]
pub struct Texts {
    bytes: Vec<u8>,
    ends: Vec<u32>,
}

impl Texts {
    pub fn push(&mut self, text: &[u8]) {
        self.bytes.extend_from_slice(text);
        self.ends.push(self.bytes.len() as u32);
    }

    pub fn shrink_to_fit(&mut self) {
        self.bytes.shrink_to_fit();
        self.ends.shrink_to_fit();
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Empty past the last.
    #[inline(always)]
    pub fn get(&self, index: usize) -> &[u8] {
        #[cfg(test)]
        READS.set(READS.get() + 1);
        self.bytes.get(span(&self.ends, index)).unwrap_or_default()
    }

    /// The first index in `within` whose text is not `before`, which must hold for those that come first.
    #[inline(always)]
    pub fn partition_point(&self, within: Range<usize>, before: impl Fn(&[u8]) -> bool) -> usize {
        let Range { mut start, mut end } = within;
        while start < end {
            let middle = start.midpoint(end);
            if before(self.get(middle)) { start = middle + 1 } else { end = middle }
        }
        start
    }
}

/// Where one of several slices lies, if they follow each other and have these `ends`.
#[inline(always)]
pub fn span(ends: &[u32], index: usize) -> Range<usize> {
    let start = ends.get(index.wrapping_sub(1)).map_or(0, |end| *end as usize);
    start..ends.get(index).map_or(start, |end| *end as usize)
}
