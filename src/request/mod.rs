//! The attributes of a request, and the status of its response.

mod attributes;
mod basic_auth;
mod client_ip;
mod copy;
mod forwarding;
mod given;
mod pairs;
mod property;
mod response;
#[cfg(test)]
mod tests;
mod value;
mod view;

pub use attributes::Attributes;
pub use copy::RequestCopy;
pub use given::GivenRequest;
#[cfg(any(target_arch = "wasm32", test, feature = "fuzzing"))]
pub use property::map_fields;
pub use response::grpc_status;
#[cfg(target_arch = "wasm32")]
pub use response::response_status;
pub use view::Request;
