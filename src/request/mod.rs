//! The attributes of a request, and the status of its response.

mod attributes;
mod authorization;
mod basic_auth;
mod candidates;
mod claims;
mod client_ip;
mod copy;
mod forwarding;
mod given;
mod model;
mod pairs;
mod readings;
mod response;
#[cfg(any(in_envoy, test))]
mod signature;
mod sources;
#[cfg(test)]
mod tests;
mod tunnel;
mod value;
mod view;

pub use attributes::Attributes;
#[cfg(not(target_arch = "wasm32"))]
pub use claims::JWT_FILTER;
pub use client_ip::PEER_STATE;
pub use copy::RequestCopy;
pub use given::GivenRequest;
pub use response::{Response, grpc_status};
#[cfg(in_envoy)]
pub use signature::is_signed;
#[cfg(in_envoy)]
pub use view::HeaderLines;
pub use view::{Known, Request, property_item};
