//! What Envoy's hooks and calls speak of, and the guard that every hook runs in.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::from_ref;

#[repr(u32)]
#[derive(Clone, Copy)]
pub enum Map {
    RequestHeaders = 0,
    ResponseHeaders = 2,
    ResponseTrailers = 3,
}

/// The piece that the current hook was given.
#[repr(u32)]
#[derive(Clone, Copy)]
pub enum Body {
    Request = 0,
    Response = 2,
}

#[repr(u32)]
#[derive(Clone, Copy)]
pub enum LifeSpan {
    Stream = 0,
    /// It outlasts an internal redirect.
    Request = 1,
}

/// What a hook has Envoy do with what it was given.
#[derive(Clone, Copy, PartialEq)]
pub enum Status {
    Continue,
    /// Envoy buffers what follows, and stops reading at the stream's limit.
    Hold,
    /// The same, but the module is shown the body as it comes. Only for headers.
    HoldAndRead,
}

pub enum Change {
    Add(i64),
    Record(u64),
}

/// The hooks of one stream. It is dropped after the turn of the event loop in which it completed.
pub trait Stream {
    fn on_request_headers(&self, is_end: bool) -> Status;
    fn on_request_body(&self, is_end: bool) -> Status;
    fn on_request_trailers(&self) -> Status;
    fn on_response_headers(&self) -> Status;
    fn on_response_body(&self);
    fn on_response_trailers(&self);
    fn on_complete(&self);
    fn on_wake(&self);
    /// After any of the others has panicked. If that was for the request, Envoy now holds it.
    fn on_panic(&self, is_held: bool);
}

impl dyn Stream {
    pub fn ask(&self, hook: impl FnOnce(&Self) -> Status) -> Status {
        let status = guarded(|| hook(self));
        status.is_none().then(|| guarded(|| self.on_panic(true)));
        status.unwrap_or(Status::Hold)
    }

    /// Returns the number of the status that continues.
    pub fn tell(&self, hook: impl FnOnce(&Self)) -> u32 {
        guarded(|| hook(self)).or_else(|| guarded(|| self.on_panic(false)));
        0
    }
}

thread_local! {
    /// Set once a hook has run on this thread. Its address tells the threads apart.
    static IS_ENVOYS: Cell<bool> = const { Cell::new(false) };
}

pub fn this_thread() -> usize {
    IS_ENVOYS.with(|flag| from_ref(flag).addr())
}

pub fn is_envoys_thread() -> bool {
    IS_ENVOYS.get()
}

/// Nothing if it has panicked.
pub fn guarded<T>(hook: impl FnOnce() -> T) -> Option<T> {
    IS_ENVOYS.set(true);
    catch_unwind(AssertUnwindSafe(hook)).ok()
}
