//! Finds a value among those that a policy lists, without trying each.
//!
//! Every alternative of a `match` or an `except`, every case and every path template has an
//! [`EntryId`]. Each attribute has one [`Listed`] for the whole document, which maps the values and
//! patterns that are listed for it to those ids. So a request's value is looked up once, however many
//! policies and rules compare it.

mod listed;
mod nested;
mod networks;
pub mod paths;
mod scanner;
pub mod subject;
mod table;
pub mod template;
#[cfg(test)]
mod tests;
mod texts;
mod wildcards;

pub use listed::Listed;
pub use networks::{Networks, NetworksBuilder};
#[cfg(test)]
pub use texts::READS;
pub use texts::Texts;
