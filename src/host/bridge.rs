//! The bridge as a network filter, in front of redis_proxy.

use proxy_wasm::hostcalls;
use proxy_wasm::traits::{Context, StreamContext};
use proxy_wasm::types::{Action, BufferType};

use crate::bridge::{Bridge, BridgeError, MAX_HEAD};

#[derive(Default)]
pub struct BridgeFilter(Bridge);

fn read(buffer: BufferType, length: usize) -> Result<Vec<u8>, BridgeError> {
    hostcalls::get_buffer(buffer, 0, length).ok().flatten().ok_or(BridgeError::Internal)
}

fn replace_front(buffer: BufferType, length: usize, with: &[u8]) {
    let _ = hostcalls::set_buffer(buffer, 0, length, with);
}

impl BridgeFilter {
    fn abort(&self, buffer: BufferType, length: usize, error: &BridgeError) {
        log::warn!("slidegate: the bridge closes a connection: {error}");
        replace_front(buffer, length, &[]);
        self.close_downstream();
    }
}

impl Context for BridgeFilter {}

impl StreamContext for BridgeFilter {
    fn on_downstream_data(&mut self, length: usize, _: bool) -> Action {
        let buffer = BufferType::DownstreamData;
        if length > 0 {
            match self.0.on_request(length, || read(buffer, length.min(MAX_HEAD))) {
                Ok(0) => {}
                Ok(cut) => replace_front(buffer, cut, &[]),
                Err(error) => self.abort(buffer, length, &error),
            }
        }
        Action::Continue
    }

    // This direction cannot pause, so an early piece is taken out of Envoy's buffer.
    fn on_upstream_data(&mut self, length: usize, _: bool) -> Action {
        let buffer = BufferType::UpstreamData;
        if length > 0 {
            match read(buffer, length).and_then(|piece| self.0.on_replies(piece)) {
                Ok(Some(front)) => replace_front(buffer, 0, &front),
                Ok(None) => replace_front(buffer, length, &[]),
                Err(error) => self.abort(buffer, length, &error),
            }
        }
        Action::Continue
    }
}
