//! Finds values in bodies as their chunks pass. Memory does not grow with a body, and no result
//! depends on where the chunks are cut.

mod base64_runs;
mod dialects;
mod events;
mod fields;
mod form;
mod frames;
mod json;
mod lexemes;
mod opening;
mod prompt;
mod request;
mod response;
mod tally;
#[cfg(test)]
mod tests;
mod token;
mod usage;
mod values;

pub use fields::Fields;
pub use prompt::tokens_in;
pub use request::RequestScan;
pub use response::{ResponseScan, UnknownUsage};
pub use usage::{Media, Usage};
pub use values::{BodyProblem, BodyValues};
