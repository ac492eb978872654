//! Host calls that the SDK lacks, or wraps in a way that can panic.

#![expect(unsafe_code, reason = "these are calls across the wasm boundary")]

use std::time::Duration;

use crate::reply::LocalReply;

#[link(wasm_import_module = "env")]
unsafe extern "C" {
    fn proxy_get_header_map_pairs(map: u32, data: *mut *mut u8, size: *mut usize) -> u32;
    fn proxy_get_property(
        path: *const u8,
        path_size: usize,
        data: *mut *mut u8,
        size: *mut usize,
    ) -> u32;
    fn proxy_set_property(path: *const u8, path_size: usize, data: *const u8, size: usize) -> u32;
    fn proxy_send_local_response(
        status: u32,
        details: *const u8,
        details_size: usize,
        body: *const u8,
        body_size: usize,
        headers: *const u8,
        headers_size: usize,
        grpc_status: i32,
    ) -> u32;
    fn proxy_call_foreign_function(
        name: *const u8,
        name_size: usize,
        arguments: *const u8,
        arguments_size: usize,
        data: *mut *mut u8,
        size: *mut usize,
    ) -> u32;
    safe fn proxy_done() -> u32;
}

#[link(wasm_import_module = "wasi_snapshot_preview1")]
unsafe extern "C" {
    fn random_get(buffer: *mut u8, size: usize) -> u32;
    fn clock_time_get(clock: u32, precision: u64, nanoseconds: *mut u64) -> u32;
}

const OK: u32 = 0;
const REQUEST_HEADERS: u32 = 0;

fn returned_bytes(call: impl FnOnce(*mut *mut u8, *mut usize) -> u32) -> Option<Vec<u8>> {
    let (mut data, mut size) = (std::ptr::null_mut(), 0);
    let is_returned = call(&raw mut data, &raw mut size) == OK && !data.is_null();
    // SAFETY: the host got exactly `size` bytes from the module's allocator, and gives them up.
    is_returned.then(|| unsafe { Vec::from_raw_parts(data, size, size) })
}

/// As a framed map. The SDK's own version unwraps each name as UTF-8.
pub fn request_headers() -> Option<Vec<u8>> {
    // SAFETY: both pointers are valid for the call.
    returned_bytes(|data, size| unsafe { proxy_get_header_map_pairs(REQUEST_HEADERS, data, size) })
}

/// The parts of `path` are separated by NUL.
pub fn property(path: &str) -> Option<Vec<u8>> {
    // SAFETY: all pointers are valid for the call.
    returned_bytes(|data, size| unsafe {
        proxy_get_property(path.as_ptr(), path.len(), data, size)
    })
}

/// From filter state that the module has set.
pub fn context_id_in(name: &str) -> Option<u32> {
    str::from_utf8(&property(name)?).ok()?.parse().ok()
}

pub fn set_filter_state(name: &str, value: &str) {
    // SAFETY: both slices are valid for the call.
    unsafe { proxy_set_property(name.as_ptr(), name.len(), value.as_ptr(), value.len()) };
}

/// Makes this root's filter state of that name outlast an internal redirect. The name must be
/// shorter than 128 bytes.
pub fn declare_for_whole_request(name: &str) -> Option<()> {
    const FUNCTION: &str = "declare_property";
    // Envoy's DeclarePropertyArguments, in protobuf: field 1 is the name, and field 5 the life span.
    let arguments = [&[1 << 3 | 2, name.len() as u8], name.as_bytes(), &[5 << 3, 1]].concat();
    let (mut data, mut size) = (std::ptr::null_mut(), 0);
    // SAFETY: all pointers are valid for the call, and this function returns no data.
    let status = unsafe {
        proxy_call_foreign_function(
            FUNCTION.as_ptr(),
            FUNCTION.len(),
            arguments.as_ptr(),
            arguments.len(),
            &raw mut data,
            &raw mut size,
        )
    };
    (status == OK).then_some(())
}

/// The SDK's own version takes either an HTTP or a gRPC status. With both, Envoy picks.
pub fn send_local_reply(reply: &LocalReply) {
    const DETAILS: &str = "slidegate";
    let fields = || reply.headers.iter().flat_map(|(name, value)| [&**name, value]);
    let mut map = Vec::with_capacity(256);
    map.extend(reply.headers.len().to_le_bytes());
    fields().for_each(|field| map.extend(field.len().to_le_bytes()));
    for field in fields() {
        map.extend_from_slice(field.as_bytes());
        map.push(0);
    }
    // SAFETY: all slices are valid for the call.
    unsafe {
        proxy_send_local_response(
            reply.status.into(),
            DETAILS.as_ptr(),
            DETAILS.len(),
            reply.body.as_ptr(),
            reply.body.len(),
            map.as_ptr(),
            map.len(),
            reply.grpc_status as i32,
        );
    }
}

/// Lets Envoy delete a root that had asked it to wait.
pub fn done() {
    proxy_done();
}

/// The SDK has only the wall clock.
pub fn steady_time() -> Option<Duration> {
    const MONOTONIC: u32 = 1;
    let mut nanoseconds = 0;
    // SAFETY: the pointer is valid for the call.
    let status = unsafe { clock_time_get(MONOTONIC, 0, &raw mut nanoseconds) };
    (status == OK).then(|| Duration::from_nanos(nanoseconds))
}

pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    // SAFETY: the buffer is valid for N bytes.
    unsafe { random_get(bytes.as_mut_ptr(), N) };
    bytes
}
