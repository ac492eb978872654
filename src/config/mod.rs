//! The policy document as written, turned into validated policies or an error with its path.
//!
//! Each part of the document has a `…Section` as serde reads it, and the type that this
//! becomes. The doc comments on the sections are the descriptions in the JSON Schema.

mod amounts;
mod attribute;
mod attribute_section;
mod body;
mod cases;
mod client_ip;
mod connection;
mod document;
mod dynamic;
mod endpoint;
mod error;
mod ids;
mod lookup;
mod matcher;
mod paths;
mod patterns;
mod placeholders;
mod policy;
mod redis;
#[cfg(any(test, target_arch = "wasm32"))]
mod remnant;
mod response;
mod rule;
mod rule_section;
mod secrets;
mod server;
mod shapes;
mod statuses;
mod subject;
mod template;
#[cfg(test)]
mod tests;
mod tree;
mod validated;
mod warnings;

pub use amounts::{Amount, Cost, Count, FinalCost, Limit, Period, digits, duration, whole_number};
pub use attribute::{Attribute, AttributeId, Credential, LlmValue, Origin, Secrecy, Source};
pub use attribute_section::names_credential;
pub use cases::Cases;
pub use client_ip::{AddressSyntax, ClientIp, FORWARDED_FOR, Trust};
pub use connection::{Connection, Password, Tls};
pub use document::schema;
pub use dynamic::Dynamic;
pub use endpoint::Endpoint;
pub use error::{ConfigError, printable};
pub use ids::{EntryId, PolicyId, RuleId, earliest};
#[cfg(test)]
pub use lookup::READS;
pub use matcher::{Alternative, Matcher, Seek};
pub use paths::{PathTemplates, PathValue};
pub use placeholders::Placeholder;
pub use policy::{Enforcement, Policy};
pub use redis::{Mode, OnError, Redis};
pub use response::{Format, HeaderSet, Reset};
pub use rule::{OnMissing, Rule, Shape};
pub use secrets::{check_secret_patterns, without_secrets};
pub use shapes::{Named, OneOrMany, PlainOr, Text};
pub use subject::{DIGEST_MARK, Subject};
pub use tree::{MAX_DOCUMENT_BYTES, check_nodes, check_size, parse_json, read_section};
pub use validated::Config;
pub use warnings::warnings;
