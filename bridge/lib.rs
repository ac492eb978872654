//! The bridge's own module, which `render` writes inline.
//!
//! Envoy compiles a module once for each `vm_id`, and the bridge needs its own. These are all the
//! callbacks that it has a use for; Envoy skips the others.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]
#![expect(unsafe_code, reason = "Envoy finds the callbacks by their names")]

#[path = "../src/host/bridge/mod.rs"]
mod bridge;
#[allow(dead_code, reason = "the bridge only counts replies")]
#[path = "../src/store/redis/resp.rs"]
mod resp;

use std::cell::RefCell;
use std::mem::MaybeUninit;

use bridge::filter::BridgeFilter;

const CONTINUE: u32 = 0;

thread_local! {
    /// By context id. The limiter caps its calls, and so these.
    static CONNECTIONS: RefCell<Vec<(u32, BridgeFilter)>> = const { RefCell::new(Vec::new()) };
}

fn with_connection(id: u32, act: impl FnOnce(&mut BridgeFilter)) -> u32 {
    let mut filter = take_connection(id).unwrap_or_default();
    act(&mut filter);
    CONNECTIONS.with_borrow_mut(|connections| connections.push((id, filter)));
    CONTINUE
}

/// Those in use are at the end.
fn take_connection(id: u32) -> Option<BridgeFilter> {
    CONNECTIONS.with_borrow_mut(|connections| {
        let place = connections.iter().rposition(|(known, _)| *known == id)?;
        Some(connections.remove(place).1)
    })
}

#[unsafe(no_mangle)]
extern "C" fn proxy_abi_version_0_2_1() {}

/// The host fills the bytes, and hands them to whoever made the host call.
#[unsafe(no_mangle)]
extern "C" fn proxy_on_memory_allocate(size: usize) -> *mut MaybeUninit<u8> {
    Box::into_raw(Box::<[u8]>::new_uninit_slice(size)).cast()
}

#[unsafe(no_mangle)]
extern "C" fn proxy_on_downstream_data(id: u32, length: usize, _is_end: u32) -> u32 {
    with_connection(id, |filter| filter.on_request(length))
}

#[unsafe(no_mangle)]
extern "C" fn proxy_on_upstream_data(id: u32, length: usize, _is_end: u32) -> u32 {
    with_connection(id, |filter| filter.on_replies(length))
}

#[unsafe(no_mangle)]
extern "C" fn proxy_on_delete(id: u32) {
    take_connection(id);
}
