//! What operators are told: the outcomes that metrics count, and the log lines.

mod annotation;
mod causes;
mod log_lines;
mod metric;
mod outcome;
mod throttle;

pub use annotation::Annotation;
pub use log_lines::{describe_client, describe_lookup};
pub use metric::{Incident, Metric};
pub use outcome::{Outcome, rule_outcomes, summary};
pub use throttle::Throttle;
