//! The module's heap, measured for the workers' budgets.
//!
//! A block can be freed on another thread than its own, so only the sum is known. Each worker is taken to
//! hold an equal part of it, which lets a busy one use what the others do not.

use std::cell::Cell;
use std::sync::atomic::AtomicIsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::budget::{Budget, WORKER_BYTES};

/// A thread adds to the sum in steps of this size, so that workers seldom contend for it.
const STEP: isize = 64 << 10;

static BYTES: AtomicIsize = AtomicIsize::new(0);

thread_local! {
    static UNREPORTED: Cell<isize> = const { Cell::new(0) };
}

/// What a block of this size takes, with about what the allocator adds.
pub fn block(size: usize) -> isize {
    size as isize + 8
}

pub fn count(change: isize) {
    let unreported = UNREPORTED.get() + change;
    if unreported.abs() < STEP {
        return UNREPORTED.set(unreported);
    }
    UNREPORTED.set(0);
    BYTES.fetch_add(unreported, Relaxed);
}

pub fn budget(workers: usize) -> Budget {
    Budget::new(WORKER_BYTES, move || (BYTES.load(Relaxed).max(0) as usize / workers) as u64)
}

/// Bytes that all workers share, and that count in no budget, since no worker could free them.
#[derive(Default)]
pub struct Unbudgeted(Box<[u8]>);

impl Unbudgeted {
    pub fn new(bytes: &[u8]) -> Self {
        count(-(bytes.len() as isize));
        Self(bytes.into())
    }

    pub fn to_vec(&self) -> Vec<u8> {
        self.0.to_vec()
    }
}

impl Drop for Unbudgeted {
    fn drop(&mut self) {
        count(self.0.len() as isize);
    }
}
