//! The `body` section.

use bytesize::{GIB, MIB};
use schemars::JsonSchema;
use serde::Deserialize;

use super::shapes::{Text, parse_or};
use super::values::size;
use crate::config::error::{Result, Within};
use crate::config::validated::BodyLimits;
use crate::config::validated::amounts::duration;
use crate::time::Millis;

/// Limits on the request bodies that a policy reads. Other bodies have none.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map such as { max_size: 8MiB }")]
#[schemars(rename = "Body")]
pub struct BodySection {
    /// A larger body gets 413; up to 1GiB. Default: 8MiB.
    max_size: Option<Text>,
    /// A body that takes longer to arrive gets 408; 100ms to 1h. Default: 30s.
    timeout: Option<Text>,
}

impl BodySection {
    pub fn validate(self) -> Result<BodyLimits> {
        let max_size = parse_or(self.max_size, 8 * MIB, |text| size(text, 1..=GIB, "1B to 1GiB"));
        let timeout = parse_or(self.timeout, Millis::seconds(30), |text| {
            duration(text, Millis(100), Millis::seconds(3600))
        });
        Ok(BodyLimits {
            max_size: max_size.within("max_size")?,
            timeout: timeout.within("timeout")?,
        })
    }
}
