//! The attributes of a request.

mod attributes;
mod client_ip;
mod forwarding;
mod given;
mod pairs;
mod property;
mod view;

pub use attributes::Attributes;
pub use given::GivenRequest;
pub use view::Request;
