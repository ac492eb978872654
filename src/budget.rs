//! One budget of bytes for all that clients and saved policies can make a worker hold.
//!
//! Nothing estimates its own size. The host says how large the heap really is, and each use of memory
//! stops at a share of the budget, the least important first.

use std::cell::Cell;
use std::rc::Rc;

/// Half of what Envoy lets a module have, since a heap has holes.
pub const WORKER_BYTES: u64 = 512 << 20;

/// A body of up to this size is refused last, so that large ones cannot keep a login out.
const SMALL_BODY: u64 = 32 << 10;

/// What memory is wanted for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Claim {
    /// A policy that has had no request lately, and may have been replaced.
    IdlePolicy,
    Shadow,
    /// A counter that has amendments waiting.
    Backlog,
    LargeBody,
    SmallBody,
    Request,
}

/// How much of the budget may be in use, in sixteenths.
struct Shares {
    in_heap: u64,
    in_all: u64,
}

impl Claim {
    fn shares(self) -> Shares {
        let (in_heap, in_all) = match self {
            Self::IdlePolicy => (2, 16),
            Self::Shadow => (4, 12),
            Self::Backlog => (8, 16),
            // Envoy's buffers take about a fifth more than the bodies in them.
            Self::LargeBody => (12, 12),
            Self::SmallBody => (15, 15),
            Self::Request => (16, 16),
        };
        Shares { in_heap, in_all }
    }
}

/// All engines of one worker share it.
#[derive(Clone)]
pub struct Budget(Rc<Inner>);

struct Inner {
    bytes: u64,
    heap: Box<dyn Fn() -> u64>,
    /// What the host holds outside the heap, for requests that are paused.
    buffered: Cell<u64>,
    /// What is allowed on top of `bytes` for that.
    allowance: Cell<u64>,
}

/// For a host that does not measure its heap.
impl Default for Budget {
    fn default() -> Self {
        Self::new(WORKER_BYTES, || 0)
    }
}

impl Budget {
    pub fn new(bytes: u64, heap: impl Fn() -> u64 + 'static) -> Self {
        let (buffered, allowance) = Default::default();
        Self(Rc::new(Inner { bytes, heap: Box::new(heap), buffered, allowance }))
    }

    /// Raises the budget if a body of this size would take more than half of it.
    pub fn allow_body(&self, bytes: u64) {
        self.0.allowance.update(|earlier| earlier.max(bytes.saturating_sub(self.0.bytes / 2)));
    }

    pub fn allows(&self, claim: Claim) -> bool {
        let (heap, Shares { in_heap, in_all }) = ((self.0.heap)(), claim.shares());
        let sixteenth = self.0.bytes / 16;
        let total = (heap + self.0.buffered.get()).saturating_sub(self.0.allowance.get());
        heap <= in_heap * sixteenth && total <= in_all * sixteenth
    }

    pub fn buffer(&self, bytes: u64) -> Buffer {
        self.0.buffered.update(|total| total + bytes);
        Buffer { budget: self.clone(), bytes }
    }
}

/// The body of a paused request, which the host holds. It counts until this is dropped.
pub struct Buffer {
    budget: Budget,
    bytes: u64,
}

impl Buffer {
    pub fn resize(&mut self, bytes: u64) {
        self.budget.0.buffered.update(|total| total - self.bytes + bytes);
        self.bytes = bytes;
    }

    pub fn is_large(&self) -> bool {
        self.bytes > SMALL_BODY
    }

    pub fn fits(&self) -> bool {
        self.budget.allows(if self.is_large() { Claim::LargeBody } else { Claim::SmallBody })
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.resize(0);
    }
}
