//! The host for Envoy's dynamic modules. Like the other, it decides nothing.
//!
//! Envoy gives such a filter no timer and no socket, and a way onto a worker only through a stream that
//! is open there. So each worker gets a thread of the module's, which waits for Redis's replies and for
//! timers. That thread has the worker run the engines, and runs them itself only while the worker has
//! no stream: to send refunds, for example.

mod abi;
mod buckets;
mod clock;
mod configuration;
mod connection;
mod envoy_request;
mod heap;
mod hooks;
mod http_filter;
mod limiter;
mod lock;
mod logger;
mod pool;
mod process;
mod stats;
mod streams;
mod worker;
mod worker_state;

abi::export_configuration!(configuration::Configuration::new);
