//! The limit, period, burst or cost for one request.

use super::lookup::Lookup;
use super::trace::{BadValue, Choice, Step, Trace};
use crate::config::{Amount, AttributeId, Cost, Dynamic};
use crate::request::Attributes;

/// Follows `by` and `from`. `read` gives an attribute's amount, or nothing for the default.
fn follow<T: Amount, E>(
    field: &'static str,
    mut amount: &Dynamic<T>,
    attributes: &Attributes,
    trace: &mut Trace,
    read: impl Fn(AttributeId, &mut Vec<BadValue>) -> Result<Option<T>, E>,
) -> Result<T, E> {
    loop {
        amount = match amount {
            Dynamic::Constant(constant) => return Ok(*constant),
            Dynamic::From { attribute, default } => {
                match read(*attribute, &mut trace.bad_values)? {
                    Some(found) => return Ok(found),
                    None => default,
                }
            }
            Dynamic::By { attribute, cases, default } => {
                let value = attributes.public_value(*attribute);
                let taken = value.and_then(|value| cases.get_key_value(value));
                trace.add(|| {
                    let case = taken.map(|(key, _)| key.clone());
                    Step::Chose(Choice { field, attribute: *attribute, case })
                });
                taken.map_or(default, |(_, amount)| amount)
            }
        };
    }
}

fn parse<T: Amount>(
    id: AttributeId,
    attributes: &Attributes,
    bad: &mut Vec<BadValue>,
) -> Option<T> {
    // No amount is that long, and each rule would read all of it.
    let text = attributes.value(id).filter(|text| text.len() <= Lookup::MAX_BYTES)?;
    let parsed = T::parse(String::from_utf8_lossy(text).trim());
    // Clients may send nonsense all day; only an operator's mistake deserves a warning.
    let is_from_redis = attributes.config.attributes.redis_value(id).is_some();
    parsed
        .map_err(|problem| bad.extend(is_from_redis.then_some(BadValue { attribute: id, problem })))
        .ok()
}

pub fn resolve<T: Amount>(
    field: &'static str,
    amount: &Dynamic<T>,
    attributes: &Attributes,
    trace: &mut Trace,
) -> T {
    let read = |id, bad: &mut _| Ok::<_, std::convert::Infallible>(parse(id, attributes, bad));
    let Ok(found) = follow(field, amount, attributes, trace, read);
    found
}

/// Fails with the request attribute that is not a number.
pub fn resolve_cost(
    cost: &Dynamic<Cost>,
    attributes: &Attributes,
    trace: &mut Trace,
) -> Result<Cost, AttributeId> {
    follow("cost", cost, attributes, trace, |id, bad| {
        if attributes.config.attributes.redis_value(id).is_some() {
            return Ok(parse(id, attributes, bad));
        }
        attributes.cost(id)
    })
}
