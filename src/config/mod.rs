//! The policy document as written, turned into validated policies or an error with its path.
//!
//! `document/` reads and checks it. `validated/` is what it becomes, and all that the filter uses.
//! `patterns/` finds a request's value among those that it lists.

mod document;
mod error;
mod ids;
mod patterns;
mod validated;
mod warnings;

pub use document::attributes::names_credential;
pub use document::node::read_section;
pub use document::prices::KINDS;
pub use document::schema;
pub use document::secrets::{check_secret_patterns, without_secrets};
pub use document::shapes::{Named, OneOrMany, PlainOr, Text};
pub use document::tree::{MAX_DOCUMENT_BYTES, check_nodes, check_size, parse_json};
pub use error::{ConfigError, printable};
pub use ids::{EntryId, PolicyId, RuleId, earliest};
#[cfg(test)]
pub use patterns::READS;
pub use patterns::paths::{PathTemplates, PathValue};
pub use patterns::subject::{DIGEST_MARK, Subject};
pub use validated::amounts::{
    Amount, Cost, Count, FinalCost, Limit, Period, digits, duration, quantity, whole_number,
};
pub use validated::attribute::{
    Attribute, AttributeId, Credential, LlmValue, Origin, Secrecy, Source,
};
pub use validated::cases::Cases;
pub use validated::client_ip::{AddressSyntax, ClientIp, FORWARDED_FOR, Trust};
pub use validated::connection::{Connection, Password, Tls};
pub use validated::dynamic::{AmountType, Dynamic, Formula};
pub use validated::endpoint::Endpoint;
pub use validated::matcher::{Alternative, Matcher};
pub use validated::placeholders::Placeholder;
pub use validated::plan::{Day, Schedule, share};
pub use validated::policy::{Enforcement, Policy};
pub use validated::prices::{Kind, Prices, Tariff};
pub use validated::redis::{Mode, OnError, Redis};
pub use validated::response::{Format, HeaderSet, Reset};
pub use validated::rule::{OnMissing, Rule, Shape};
pub use validated::sharing::{Wait, Weight};
pub use validated::{BodyLimits, Config};
pub use warnings::warnings;
