//! The module's heap, measured for the worker's budget.

#![expect(unsafe_code, reason = "an allocator's interface is unsafe")]

use std::alloc::{GlobalAlloc, Layout};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use talc::wasm::{WasmDynamicTalc, new_wasm_dynamic_allocator};

use crate::budget::{Budget, WORKER_BYTES};

/// About what the allocator adds to each block.
const OVERHEAD: usize = 8;

struct Measured {
    /// Smaller and faster than the standard one.
    allocator: WasmDynamicTalc,
    bytes: AtomicUsize,
}

#[global_allocator]
static HEAP: Measured =
    Measured { allocator: new_wasm_dynamic_allocator(), bytes: AtomicUsize::new(0) };

// SAFETY: each call is passed on as it is.
unsafe impl GlobalAlloc for Measured {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.bytes.fetch_add(layout.size() + OVERHEAD, Relaxed);
        unsafe { self.allocator.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        self.bytes.fetch_sub(layout.size() + OVERHEAD, Relaxed);
        unsafe { self.allocator.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        self.bytes.fetch_add(size.wrapping_sub(layout.size()), Relaxed);
        unsafe { self.allocator.realloc(block, layout, size) }
    }
}

/// That of all limiters in this VM.
pub fn budget() -> Budget {
    thread_local! {
        static BUDGET: Budget = Budget::new(WORKER_BYTES, || HEAP.bytes.load(Relaxed) as u64);
    }
    BUDGET.with(Budget::clone)
}
