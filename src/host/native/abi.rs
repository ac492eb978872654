//! Envoy's ABI for dynamic modules, as of 1.40, behind types that are safe to use.
//!
//! All of the native host's unsafe code is here. No panic gets from here into Envoy.

#![expect(unsafe_code, reason = "these are calls to and from Envoy, an allocator and an ioctl")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::{c_char, c_void};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::{null, null_mut};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use super::heap;
use super::hooks::*;
use super::lock::lock;
use crate::host::metrics::Kind;

type Pointer = *mut c_void;

/// Bytes of either side's. A header is two of these.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Buffer(*const u8, usize);

const NOTHING: Buffer = Buffer(null(), 0);

impl Buffer {
    fn of(bytes: &(impl AsRef<[u8]> + ?Sized)) -> Self {
        Self(bytes.as_ref().as_ptr(), bytes.as_ref().len())
    }

    /// # Safety
    /// Envoy has just given it, and has not been called to change anything since.
    unsafe fn bytes<'a>(self) -> &'a [u8] {
        // SAFETY: the caller's promise. An empty buffer can be null.
        if self.0.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(self.0, self.1) } }
    }
}

macro_rules! import {
    ($(fn $name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        unsafe extern "C" {$(
            #[link_name = concat!("envoy_dynamic_module_callback_", stringify!($name))]
            fn $name($(_: $argument),*) $(-> $result)?;
        )*}
    };
}

import! {
    fn log_v2(u32, Buffer, Buffer, u32);
    fn get_concurrency() -> u32;
    fn http_filter_get_worker_index(Pointer) -> u32;
    fn http_filter_scheduler_new(Pointer) -> Pointer;
    fn http_filter_scheduler_commit(Pointer, u64);
    fn http_filter_scheduler_delete(Pointer);
    fn http_filter_continue_decoding(Pointer);
    fn http_filter_continue_encoding(Pointer);
    fn http_send_response(Pointer, u32, *const [Buffer; 2], usize, Buffer, Buffer);
    fn http_get_header(Pointer, Map, Buffer, *mut Buffer, usize, *mut usize) -> bool;
    fn http_get_headers_size(Pointer, Map) -> usize;
    fn http_get_headers(Pointer, Map, *mut [Buffer; 2]) -> bool;
    fn http_set_header(Pointer, Map, Buffer, Buffer) -> bool;
    fn http_clear_route_cache(Pointer);
    fn http_get_body_chunks_size(Pointer, Body) -> usize;
    fn http_get_body_chunks(Pointer, Body, *mut Buffer) -> bool;
    fn http_received_buffered_request_body(Pointer) -> bool;
    fn http_get_buffer_limit(Pointer) -> u64;
    fn http_set_buffer_limit(Pointer, u64);
    fn http_filter_get_attribute_string(Pointer, u32, *mut Buffer) -> bool;
    fn http_filter_get_attribute_int(Pointer, u32, *mut u64) -> bool;
    fn http_filter_get_attribute_bool(Pointer, u32, *mut bool) -> bool;
    fn http_get_metadata_number(Pointer, u32, Buffer, Buffer, *mut f64) -> bool;
    fn http_get_metadata_string(Pointer, u32, Buffer, Buffer, *mut Buffer) -> bool;
    fn http_get_filter_state_typed(Pointer, Buffer, *mut Buffer) -> bool;
    fn http_set_filter_state_value(Pointer, Buffer, Buffer, LifeSpan, u32) -> bool;
    fn http_filter_config_define_counter(Pointer, Buffer, *const Buffer, usize, *mut usize) -> u32;
    fn http_filter_config_define_gauge(Pointer, Buffer, *const Buffer, usize, *mut usize) -> u32;
    fn http_filter_config_define_histogram(Pointer, Buffer, *const Buffer, usize, *mut usize) -> u32;
    fn http_filter_config_increment_counter(Pointer, usize, *const Buffer, usize, u64) -> u32;
    fn http_filter_config_increment_gauge(Pointer, usize, *const Buffer, usize, u64) -> u32;
    fn http_filter_config_decrement_gauge(Pointer, usize, *const Buffer, usize, u64) -> u32;
    fn http_filter_config_set_gauge(Pointer, usize, *const Buffer, usize, u64) -> u32;
    fn http_filter_config_record_histogram_value(Pointer, usize, *const Buffer, usize, u64) -> u32;
}

/// Envoy's filter on one stream. Any thread may wake it. All else does nothing on another thread than
/// the stream's, or once the stream is complete.
#[derive(Clone)]
pub struct Filter(Arc<FilterPointers>);

struct FilterPointers {
    filter: AtomicPtr<c_void>,
    scheduler: Mutex<AtomicPtr<c_void>>,
    thread: usize,
}

/// Calls Envoy for a filter, if that can be used here and now.
macro_rules! call {
    ($filter:expr, $function:ident($($argument:expr),*)) => {
        // SAFETY: the pointer is valid until the destroy hook, which clears it first, and which Envoy
        // never runs inside another hook. This is its thread, and the arguments outlive the call.
        $filter.pointer().map(|filter| unsafe { $function(filter, $($argument),*) })
    };
}

/// The same for a getter, whose last argument is the place for its result.
macro_rules! get {
    ($filter:expr, $function:ident($($argument:expr),*), $initial:expr) => {{
        let mut result = $initial;
        (call!($filter, $function($($argument,)* &raw mut result)) == Some(true)).then_some(result)
    }};
}

fn copy(given: Buffer) -> Vec<u8> {
    // SAFETY: each caller has just got it from a getter.
    unsafe { given.bytes() }.to_vec()
}

impl Filter {
    fn pointer(&self) -> Option<Pointer> {
        let filter = self.0.filter.load(Relaxed);
        (!filter.is_null() && self.0.thread == this_thread()).then_some(filter)
    }

    fn close(&self) {
        self.0.filter.store(null_mut(), Relaxed);
        let scheduler = lock(&self.0.scheduler).swap(null_mut(), Relaxed);
        if !scheduler.is_null() {
            // SAFETY: it is Envoy's, and no other thread can get it any more.
            unsafe { http_filter_scheduler_delete(scheduler) }
        }
    }

    /// Has the stream's worker call [`Stream::on_wake`], unless the stream is complete by then.
    pub fn wake(&self) {
        let scheduler = lock(&self.0.scheduler);
        if !scheduler.load(Relaxed).is_null() {
            // SAFETY: any thread may commit. The lock keeps the stream from completing meanwhile, so
            // its worker's event loop is still there.
            unsafe { http_filter_scheduler_commit(scheduler.load(Relaxed), 0) }
        }
    }

    pub fn worker_index(&self) -> Option<usize> {
        call!(self, http_filter_get_worker_index()).map(|index| index as usize)
    }

    /// Envoy can run any hook inside this, of this stream or another.
    pub fn resume(&self) {
        call!(self, http_filter_continue_decoding());
    }

    /// The same holds for this.
    pub fn release(&self) {
        call!(self, http_filter_continue_encoding());
    }

    /// And for this.
    pub fn reply(&self, status: u16, headers: &[[&str; 2]], body: &[u8]) {
        let headers = Vec::from_iter(headers.iter().map(|header| header.map(Buffer::of)));
        let (status, body, details) = (status.into(), Buffer::of(body), Buffer::of("slidegate"));
        call!(self, http_send_response(status, headers.as_ptr(), headers.len(), body, details));
    }

    pub fn header(&self, map: Map, name: &str) -> Option<Vec<u8>> {
        let (name, mut value) = (Buffer::of(name), NOTHING);
        let is_found = call!(self, http_get_header(map, name, &raw mut value, 0, null_mut()))?;
        is_found.then(|| copy(value))
    }

    /// The names and values of the request's headers whose names are this long.
    pub fn request_headers(&self, name_length: usize) -> Vec<[Vec<u8>; 2]> {
        let count = call!(self, http_get_headers_size(Map::RequestHeaders)).unwrap_or(0);
        let mut headers = vec![[NOTHING; 2]; count];
        call!(self, http_get_headers(Map::RequestHeaders, headers.as_mut_ptr()));
        headers.retain(|[name, _]| name.1 == name_length);
        headers.into_iter().map(|header| header.map(copy)).collect()
    }

    /// Without a value, the header is removed.
    pub fn set_header(&self, map: Map, name: &str, value: Option<&str>) {
        call!(self, http_set_header(map, Buffer::of(name), value.map_or(NOTHING, Buffer::of)));
    }

    pub fn clear_route(&self) {
        call!(self, http_clear_route_cache());
    }

    /// Shows the piece of a body without copying it. `read` must not resume or answer the stream.
    pub fn read_body(&self, body: Body, mut read: impl FnMut(&[u8])) {
        let mut chunks = vec![NOTHING; call!(self, http_get_body_chunks_size(body)).unwrap_or(0)];
        call!(self, http_get_body_chunks(body, chunks.as_mut_ptr()));
        // SAFETY: only Envoy changes a body, and it does not run until the hook returns or resumes.
        chunks.into_iter().for_each(|chunk| read(unsafe { chunk.bytes() }));
    }

    /// Whether the piece of the request's body is all that Envoy has buffered of it.
    pub fn is_given_buffer(&self) -> bool {
        call!(self, http_received_buffered_request_body()) == Some(true)
    }

    pub fn raise_buffer_limit(&self, bytes: u64) {
        // Zero is no limit.
        if call!(self, http_get_buffer_limit()).is_some_and(|limit| (1..bytes).contains(&limit)) {
            call!(self, http_set_buffer_limit(bytes));
        }
    }

    pub fn text_attribute(&self, id: u32) -> Option<Vec<u8>> {
        get!(self, http_filter_get_attribute_string(id), NOTHING).map(copy)
    }

    pub fn number_attribute(&self, id: u32) -> Option<u64> {
        get!(self, http_filter_get_attribute_int(id), 0)
    }

    pub fn flag_attribute(&self, id: u32) -> Option<bool> {
        get!(self, http_filter_get_attribute_bool(id), false)
    }

    /// From the dynamic metadata, which is source 0.
    pub fn number_in_metadata(&self, filter: &str, key: &str) -> Option<f64> {
        get!(self, http_get_metadata_number(0, Buffer::of(filter), Buffer::of(key)), 0.0)
    }

    pub fn text_in_metadata(&self, filter: &str, key: &str) -> Option<Vec<u8>> {
        get!(self, http_get_metadata_string(0, Buffer::of(filter), Buffer::of(key)), NOTHING)
            .map(copy)
    }

    pub fn state(&self, name: &str) -> Option<Vec<u8>> {
        get!(self, http_get_filter_state_typed(Buffer::of(name)), NOTHING).map(copy)
    }

    /// It is shared with no upstream connection.
    pub fn set_state(&self, name: &str, value: &str, span: LifeSpan) {
        call!(self, http_set_filter_state_value(Buffer::of(name), Buffer::of(value), span, 0));
    }
}

/// Envoy's stats, through one configuration. It does nothing once Envoy has destroyed that.
#[derive(Clone)]
pub struct Scope(Arc<RwLock<AtomicPtr<c_void>>>);

impl Scope {
    fn with<T>(&self, call: impl FnOnce(Pointer) -> T) -> Option<T> {
        let config = self.0.read().unwrap_or_else(PoisonError::into_inner);
        Some(config.load(Relaxed)).filter(|it| !it.is_null()).map(call)
    }

    fn close(&self) {
        self.0.write().unwrap_or_else(PoisonError::into_inner).store(null_mut(), Relaxed);
    }

    /// Envoy allows this only while the configuration is being made.
    pub fn define(&self, kind: Kind, name: &str, labels: &[&str]) -> Option<usize> {
        let define = match kind {
            Kind::Counter => http_filter_config_define_counter,
            Kind::Gauge => http_filter_config_define_gauge,
            Kind::Histogram => http_filter_config_define_histogram,
        };
        let (labels, mut id) = (Vec::from_iter(labels.iter().map(Buffer::of)), 0);
        // SAFETY: the lock keeps the configuration alive, and the arguments outlive the call.
        let status = self.with(|config| unsafe {
            define(config, Buffer::of(name), labels.as_ptr(), labels.len(), &raw mut id)
        });
        (status == Some(0)).then_some(id)
    }

    /// Returns whether it was done. Only a thread of Envoy's can reach a histogram or a stat with labels.
    pub fn update(&self, kind: Kind, id: usize, labels: &[&str], change: &Change) -> bool {
        let is_reachable = is_envoys_thread() || (kind != Kind::Histogram && labels.is_empty());
        let (update, value): (unsafe extern "C" fn(_, _, _, _, _) -> _, _) = match (kind, change) {
            _ if !is_reachable => return false,
            (Kind::Counter, Change::Add(n)) => (http_filter_config_increment_counter, *n as u64),
            (_, Change::Add(n @ 0..)) => (http_filter_config_increment_gauge, *n as u64),
            (_, Change::Add(n)) => (http_filter_config_decrement_gauge, n.unsigned_abs()),
            (Kind::Histogram, Change::Record(n)) => (http_filter_config_record_histogram_value, *n),
            (_, Change::Record(n)) => (http_filter_config_set_gauge, *n),
        };
        let labels = Vec::from_iter(labels.iter().map(Buffer::of));
        // SAFETY: as above. The other stats are atomic numbers, which any thread may change.
        self.with(|config| unsafe { update(config, id, labels.as_ptr(), labels.len(), value) })
            == Some(0)
    }
}

pub fn log(level: u32, line: &str) {
    // SAFETY: any thread may log, and the arguments outlive the call.
    unsafe { log_v2(level, Buffer::of(line), Buffer::of("slidegate"), 0) }
}

/// One configuration of the filter. Envoy drops it on any of its threads, after its last stream.
pub trait Configuration: Send + Sync {
    fn new_stream(&self, filter: Filter) -> Option<Box<dyn Stream>>;
}

/// What Envoy holds for the module, and hands to each hook.
pub struct HeldConfiguration(Box<dyn Configuration>, Scope);
struct HeldStream(Box<dyn Stream>, Filter);

/// What Envoy has for a new configuration.
pub struct Offer<'a> {
    pub filter_name: &'a [u8],
    pub text: &'a [u8],
    pub workers: usize,
    pub scope: Scope,
}

/// # Safety
/// The arguments are those of Envoy's hook, on its main thread.
pub unsafe fn new_configuration<C: Configuration + 'static>(
    (config, name, text): (Pointer, Buffer, Buffer),
    new: fn(Offer) -> Option<C>,
) -> Option<Box<HeldConfiguration>> {
    let scope = Scope(Arc::new(AtomicPtr::new(config).into()));
    // SAFETY: the caller's promise.
    let (filter_name, text, workers) = unsafe { (name.bytes(), text.bytes(), get_concurrency()) };
    let offer = Offer { filter_name, text, workers: workers.max(1) as usize, scope: scope.clone() };
    let made = guarded(|| new(offer)).flatten();
    made.is_none().then(|| scope.close());
    made.map(|made| HeldConfiguration(Box::new(made), scope).into())
}

/// Exports the hook that makes a configuration, which is the one that must name the module's own type.
macro_rules! export_configuration {
    ($new:path) => {
        #[expect(unsafe_code, reason = "Envoy finds the hook by its name")]
        #[unsafe(no_mangle)]
        extern "C" fn envoy_dynamic_module_on_http_filter_config_new(
            config: *mut std::ffi::c_void,
            name: abi::Buffer,
            text: abi::Buffer,
        ) -> Option<Box<abi::HeldConfiguration>> {
            // SAFETY: this is that hook.
            unsafe { abi::new_configuration((config, name, text), $new) }
        }
    };
}
pub(super) use export_configuration;

/// Envoy finds the hooks by their names. It passes back each pointer that a hook has given it: to the
/// destroy hook once and last, and to no other at that time. So they can be typed as boxes and references.
macro_rules! export {
    ($(fn $name:ident($($argument:tt)*) $(-> $result:ty)? $body:block)*) => {$(
        #[unsafe(export_name = concat!("envoy_dynamic_module_on_", stringify!($name)))]
        extern "C" fn $name($($argument)*) $(-> $result)? $body
    )*};
}

// The numbers that are returned are those of Envoy's statuses for each hook, where 0 continues.
export! {
    fn program_init() -> *const c_char {
        c"v0.2.0".as_ptr()
    }

    fn http_filter_config_destroy(held: Option<Box<HeldConfiguration>>) {
        let Some(HeldConfiguration(configuration, scope)) = held.map(|it| *it) else { return };
        guarded(|| drop(configuration));
        scope.close();
    }

    fn http_filter_new(held: &HeldConfiguration, filter: Pointer) -> Option<Box<HeldStream>> {
        // SAFETY: the pointer is that of this hook.
        let scheduler = AtomicPtr::new(unsafe { http_filter_scheduler_new(filter) }).into();
        let pointers = FilterPointers { filter: filter.into(), scheduler, thread: this_thread() };
        let filter = Filter(pointers.into());
        // Without a stream, Envoy answers 500.
        let stream = guarded(|| held.0.new_stream(filter.clone())).flatten();
        stream.is_none().then(|| filter.close());
        stream.map(|stream| HeldStream(stream, filter).into())
    }

    fn http_filter_request_headers(_: Pointer, held: &HeldStream, is_end: bool) -> u32 {
        match held.0.ask(|stream| stream.on_request_headers(is_end)) {
            Status::Continue => 0,
            Status::HoldAndRead => 1,
            Status::Hold => 4,
        }
    }

    fn http_filter_request_body(_: Pointer, held: &HeldStream, is_end: bool) -> u32 {
        if held.0.ask(|stream| stream.on_request_body(is_end)) == Status::Continue { 0 } else { 2 }
    }

    fn http_filter_request_trailers(_: Pointer, held: &HeldStream) -> u32 {
        (held.0.ask(Stream::on_request_trailers) != Status::Continue).into()
    }

    fn http_filter_response_headers(_: Pointer, held: &HeldStream, _: bool) -> u32 {
        let mut status = Status::Continue;
        held.0.tell(|stream| status = stream.on_response_headers());
        if status == Status::Continue { 0 } else { 4 }
    }

    fn http_filter_response_body(_: Pointer, held: &HeldStream, _: bool) -> u32 {
        held.0.tell(Stream::on_response_body)
    }

    fn http_filter_response_trailers(_: Pointer, held: &HeldStream) -> u32 {
        held.0.tell(Stream::on_response_trailers)
    }

    fn http_filter_scheduled(_: Pointer, held: &HeldStream, _: u64) {
        held.0.tell(Stream::on_wake);
    }

    fn http_filter_stream_complete(_: Pointer, held: &HeldStream) {
        held.0.tell(Stream::on_complete);
        held.1.close();
    }

    fn http_filter_destroy(held: Box<HeldStream>) {
        held.1.close();
        guarded(|| drop(held));
    }

    // Envoy demands these too. They read none of their arguments.
    fn http_filter_downstream_above_write_buffer_high_watermark() {}
    fn http_filter_downstream_below_write_buffer_low_watermark() {}
    fn http_filter_http_callout_done() {}
    fn http_filter_http_stream_headers() {}
    fn http_filter_http_stream_data() {}
    fn http_filter_http_stream_trailers() {}
    fn http_filter_http_stream_complete() {}
    fn http_filter_http_stream_reset() {}
}

/// A value that is not `Send`, such as an engine with its `Rc`s, which threads use in turn.
pub struct Confined<T>(Mutex<T>);

// SAFETY: only what is `Send` gets in or out, so nothing outside shares an `Rc` or a cell with the
// value, and the lock orders all uses of it. The crate keeps no such thing in a thread-local either.
unsafe impl<T> Send for Confined<T> {}
unsafe impl<T> Sync for Confined<T> {}

impl<T> Confined<T> {
    pub fn new(make: impl FnOnce() -> T + Send) -> Self {
        Self(make().into())
    }

    /// `act` is also told whether the last one has panicked.
    pub fn with<R: Send>(&self, act: impl FnOnce(&mut T, bool) -> R + Send) -> R {
        let mut value = lock(&self.0);
        let has_panicked = self.0.is_poisoned();
        has_panicked.then(|| self.0.clear_poison());
        act(&mut value, has_panicked)
    }
}

/// Whether the other end of a Unix socket has yet to read some of what was written to it.
pub fn has_unread_output(socket: BorrowedFd) -> bool {
    let mut bytes: libc::c_int = 0;
    // SAFETY: the socket is open, and this request writes one integer.
    unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) == 0 && bytes > 0 }
}

struct Measured;

#[global_allocator]
static ALLOCATOR: Measured = Measured;

// SAFETY: each call is passed on as it is.
unsafe impl GlobalAlloc for Measured {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        heap::count(heap::block(layout.size()));
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        heap::count(-heap::block(layout.size()));
        unsafe { System.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        heap::count(heap::block(size) - heap::block(layout.size()));
        unsafe { System.realloc(block, layout, size) }
    }
}
