//! The only code that knows proxy-wasm.

mod abi;
mod bridge;
mod clock;
mod envoy_request;
mod exchange;
mod gate;
mod metrics;
mod reporter;
mod root;
mod shared_data;
mod worker;

use proxy_wasm::traits::RootContext;
use proxy_wasm::types::LogLevel;

proxy_wasm::main! {{
    proxy_wasm::set_log_level(LogLevel::Info);
    proxy_wasm::set_root_context(|id| -> Box<dyn RootContext> { Box::new(root::Root::new(id)) });
}}
