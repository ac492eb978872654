//! The limit, period, burst or cost for one request.

use crate::config::{Amount, AttributeId, Cost, Dynamic};
use crate::request::Attributes;

/// A value in Redis that is not what a rule needs. The default was used instead.
#[derive(Debug, PartialEq)]
pub struct BadValue {
    pub attribute: AttributeId,
    pub problem: String,
}

/// Follows `by` and `from`. `read` gives an attribute's amount, or nothing for the default.
fn follow<T: Amount, E>(
    mut amount: &Dynamic<T>,
    attributes: &Attributes,
    mut read: impl FnMut(AttributeId) -> Result<Option<T>, E>,
) -> Result<T, E> {
    loop {
        amount = match amount {
            Dynamic::Constant(constant) => return Ok(*constant),
            Dynamic::From { attribute, default } => match read(*attribute)? {
                Some(found) => return Ok(found),
                None => default,
            },
            Dynamic::By { attribute, cases, default } => {
                let value = attributes.public_value(*attribute);
                value.and_then(|value| cases.get(&*value)).unwrap_or(default)
            }
        };
    }
}

fn parse<T: Amount>(
    id: AttributeId,
    attributes: &Attributes,
    bad: &mut Vec<BadValue>,
) -> Option<T> {
    let parsed = T::parse(String::from_utf8_lossy(attributes.value(id)?).trim());
    // Clients may send nonsense all day; only an operator's mistake deserves a warning.
    let is_from_redis = attributes.config.attributes.redis_value(id).is_some();
    parsed
        .map_err(|problem| bad.extend(is_from_redis.then_some(BadValue { attribute: id, problem })))
        .ok()
}

pub fn resolve<T: Amount>(
    amount: &Dynamic<T>,
    attributes: &Attributes,
    bad: &mut Vec<BadValue>,
) -> T {
    let read = |id| Ok::<_, std::convert::Infallible>(parse(id, attributes, bad));
    let Ok(found) = follow(amount, attributes, read);
    found
}

/// Fails with the request attribute that is not a number.
pub fn resolve_cost(
    cost: &Dynamic<Cost>,
    attributes: &Attributes,
    bad: &mut Vec<BadValue>,
) -> Result<Cost, AttributeId> {
    follow(cost, attributes, |id| {
        if attributes.config.attributes.redis_value(id).is_some() {
            return Ok(parse(id, attributes, bad));
        }
        // Proxies join repeated header lines with commas.
        let values = attributes.repeated_values(id);
        let mut costs = values.iter().flat_map(|value| value.split(|byte| *byte == b','));
        costs.try_fold(None, |largest: Option<Cost>, text| {
            Ok(largest.max(Some(Cost::from_client(text.trim_ascii()).ok_or(id)?)))
        })
    })
}
