//! The filter state that the limiters of one filter chain share. A limiter that is alone only finds
//! it missing, once when it has decided and once for the response.

use super::abi;
use crate::config::Config;
use crate::reply::Told;
use crate::telemetry::Annotation;

const TOLD: &str = "slidegate.told";

/// In the context of its request.
pub fn annotate(annotation: Annotation, config: &Config) {
    let is_first = abi::property(Annotation::VERDICT).is_none();
    annotation.write(config, is_first, abi::set_filter_state);
    if !is_first {
        tell(&Told::new(annotation.is_refusal()));
    }
}

/// Nothing unless several limiters have decided the request.
pub fn told() -> Option<Told> {
    str::from_utf8(&abi::property(TOLD)?).ok().map(Told::parse)
}

pub fn tell(told: &Told) {
    abi::set_filter_state(TOLD, &told.to_string());
}
