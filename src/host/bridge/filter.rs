//! The bridge as a network filter, in front of redis_proxy.
//!
//! It makes its few host calls itself, since the SDK would be most of the bridge's own module.

#![expect(unsafe_code, reason = "these are calls across the wasm boundary")]

use super::{Bridge, BridgeError, MAX_HEAD};

#[link(wasm_import_module = "env")]
unsafe extern "C" {
    fn proxy_get_buffer_bytes(
        buffer: u32,
        start: usize,
        most: usize,
        data: *mut *mut u8,
        size: *mut usize,
    ) -> u32;
    fn proxy_set_buffer_bytes(
        buffer: u32,
        start: usize,
        length: usize,
        data: *const u8,
        size: usize,
    ) -> u32;
    fn proxy_log(level: u32, line: *const u8, size: usize) -> u32;
    safe fn proxy_close_stream(stream: u32) -> u32;
}

const OK: u32 = 0;
const WARN: u32 = 3;

/// The numbers are those of both the buffer and the stream.
#[derive(Clone, Copy)]
enum Side {
    Downstream = 2,
    Upstream = 3,
}

fn read(side: Side, length: usize) -> Result<Vec<u8>, BridgeError> {
    let (mut data, mut size) = (std::ptr::null_mut(), 0);
    // SAFETY: both pointers are valid for the call.
    let status =
        unsafe { proxy_get_buffer_bytes(side as u32, 0, length, &raw mut data, &raw mut size) };
    // SAFETY: the host got exactly `size` bytes from the module's allocator, and gives them up.
    let bytes =
        (status == OK && !data.is_null()).then(|| unsafe { Vec::from_raw_parts(data, size, size) });
    bytes.ok_or(BridgeError::Internal)
}

fn replace_front(side: Side, length: usize, with: &[u8]) {
    // SAFETY: the slice is valid for the call.
    unsafe { proxy_set_buffer_bytes(side as u32, 0, length, with.as_ptr(), with.len()) };
}

fn abort(side: Side, length: usize, error: &BridgeError) {
    let line = format!("slidegate: the bridge closes a connection: {error}");
    // SAFETY: the slice is valid for the call.
    unsafe { proxy_log(WARN, line.as_ptr(), line.len()) };
    replace_front(side, length, &[]);
    proxy_close_stream(Side::Downstream as u32);
}

/// One connection. Whatever it leaves in Envoy's buffer goes on.
#[derive(Default)]
pub struct BridgeFilter(Bridge);

impl BridgeFilter {
    pub fn on_request(&mut self, length: usize) {
        let side = Side::Downstream;
        if length > 0 {
            match self.0.on_request(length, || read(side, length.min(MAX_HEAD))) {
                Ok(0) => {}
                Ok(cut) => replace_front(side, cut, &[]),
                Err(error) => abort(side, length, &error),
            }
        }
    }

    /// This direction cannot pause, so an early piece is taken out of Envoy's buffer.
    pub fn on_replies(&mut self, length: usize) {
        let side = Side::Upstream;
        if length > 0 {
            match read(side, length).and_then(|piece| self.0.on_replies(piece)) {
                Ok(Some(front)) => replace_front(side, 0, &front),
                Ok(None) => replace_front(side, length, &[]),
                Err(error) => abort(side, length, &error),
            }
        }
    }
}
