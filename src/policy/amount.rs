//! The limit, period, burst, cost or final cost for one request.

use super::lookup::Lookup;
use super::trace::{BadValue, Choice, Step, Trace};
use crate::config::{Amount, Attribute, AttributeId, Cases, Cost, Dynamic, FinalCost, Subject};
use crate::invariant::Required;
use crate::request::Attributes;

/// An attribute's amount, or nothing for the default. Fails with an attribute that is no amount.
type Read<'a, T> = &'a dyn Fn(AttributeId, &mut Vec<BadValue>) -> Result<Option<T>, AttributeId>;

/// Follows `by` and `from`.
fn follow<T: Amount>(
    field: &'static str,
    amount: &Dynamic<T>,
    attributes: &Attributes,
    trace: &mut Trace,
    read: Read<T>,
) -> Result<T, AttributeId> {
    let (cases, amounts, default) = match amount {
        Dynamic::Constant(constant) => return Ok(*constant),
        Dynamic::From { attribute, default } => {
            let found = read(*attribute, &mut trace.bad_values)?;
            return found.map_or_else(|| follow(field, default, attributes, trace, read), Ok);
        }
        Dynamic::By { cases, amounts, default } => (cases, amounts, default),
    };
    // The amount of the best case so far, its rank, and the steps that led to it.
    let mut best = None;
    for case in candidates(cases, attributes) {
        let steps_before = trace.steps.as_ref().map_or(0, Vec::len);
        trace.add(|| {
            let case = case.and_then(|case| cases.keys.get(case).cloned());
            let value = attributes.public_value(cases.attribute).map(Vec::from);
            Step::Chose(Choice { field, attribute: cases.attribute, value, case })
        });
        let amount = case.and_then(|case| amounts.get(case)).unwrap_or(default);
        let found = follow(field, amount, attributes, trace, read)?;
        let steps = trace.steps.as_mut().map(|steps| steps.split_off(steps_before));
        // A client chooses how a path is spelled, so there the strictest reading holds.
        let is_path = cases.attribute == AttributeId::PATH;
        let rank = if is_path { u64::MAX - found.generosity() } else { found.generosity() };
        if best.as_ref().is_none_or(|(_, best, _)| rank > *best) {
            best = Some((found, rank, steps));
        }
    }
    let (found, _, steps) = best.ok_or(cases.attribute)?;
    steps.into_iter().flatten().for_each(|step| trace.add(|| step));
    Ok(found)
}

/// The cases of a list's items, or of a path's forms. Never none: `None` is the default.
fn candidates(cases: &Cases, attributes: &Attributes) -> impl Iterator<Item = Option<usize>> {
    let items = attributes.subject(cases.attribute).map_or(&[][..], Subject::items);
    let ip = (cases.attribute == AttributeId::IP).then(|| attributes.ip()).flatten();
    let mut found = items.iter().filter_map(|item| cases.find(item, ip));
    let (first, mut others) = (found.next(), Vec::new());
    let forms = if cases.attribute == AttributeId::PATH { attributes.other_paths() } else { &[] };
    for case in found.chain(forms.iter().filter_map(|(_, path)| cases.find(path, None))).map(Some) {
        if case != first && !others.contains(&case) {
            others.push(case);
        }
    }
    std::iter::once(first).chain(others)
}

/// Of a list, the most generous item.
fn parse<T: Amount>(
    id: AttributeId,
    attributes: &Attributes,
    bad: &mut Vec<BadValue>,
) -> Option<T> {
    // Clients may send nonsense all day; only an operator's mistake deserves a warning.
    let is_from_redis = attributes.config.attributes.redis_value(id).is_some();
    let parse = |text: &[u8]| {
        T::parse(String::from_utf8_lossy(text).trim())
            .map_err(|problem| {
                bad.extend(is_from_redis.then_some(BadValue { attribute: id, problem }))
            })
            .ok()
    };
    let texts = attributes.subject(id)?.items().iter().map(Subject::text);
    // No amount is that long, and each rule would read all of it.
    texts
        .filter(|text| text.len() <= Lookup::MAX_BYTES)
        .filter_map(parse)
        .max_by_key(|it| it.generosity())
}

/// Fails only where an invariant is broken.
pub fn resolve<T: Amount>(
    field: &'static str,
    amount: &Dynamic<T>,
    attributes: &Attributes,
    trace: &mut Trace,
) -> Option<T> {
    let found = follow(field, amount, attributes, trace, &|id, bad| Ok(parse(id, attributes, bad)));
    found.ok().required("an amount has a default")
}

/// Fails with the request attribute that is not a number.
pub fn resolve_cost(
    cost: &Dynamic<Cost>,
    attributes: &Attributes,
    trace: &mut Trace,
) -> Result<Cost, AttributeId> {
    follow("cost", cost, attributes, trace, &|id, bad| read_cost(id, attributes, bad))
}

fn read_cost(
    id: AttributeId,
    attributes: &Attributes,
    bad: &mut Vec<BadValue>,
) -> Result<Option<Cost>, AttributeId> {
    if attributes.config.attributes.redis_value(id).is_some() {
        return Ok(parse(id, attributes, bad));
    }
    attributes.cost(id)
}

/// Nothing if the first cost stands. It is too late to refuse a value that is no number, so that
/// counts as absent.
pub fn resolve_final_cost(
    settle: &Dynamic<FinalCost>,
    attributes: &Attributes,
    trace: &mut Trace,
) -> Option<u64> {
    let read = |id, bad: &mut Vec<BadValue>| {
        if attributes.config.attributes.get(id).is_some_and(Attribute::is_from_upstream) {
            let items = attributes.subject(id).into_iter().flat_map(Subject::items);
            return Ok(items
                .filter_map(|it| FinalCost::from_upstream(it.text().trim_ascii()))
                .max());
        }
        Ok(read_cost(id, attributes, bad).ok().flatten().map(|Cost(cost)| FinalCost(Some(cost))))
    };
    // `FinalCost(None)`, which lets the first cost stand, is the least generous.
    let mut strictest: Option<FinalCost> = None;
    let readings = attributes.each_reading(&mut || {
        let found = follow("settle", settle, attributes, trace, &read).ok();
        let found = found.required("an amount has a default");
        strictest = strictest.into_iter().chain(found).min_by_key(|it| it.generosity());
    });
    strictest.filter(|_| readings.is_ok())?.0
}
