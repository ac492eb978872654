//! The limit, period, burst, cost or final cost for one request.

use super::lookup::Lookup;
use super::trace::{BadValue, Trace};
use crate::config::{
    Amount, AmountType, Attribute, AttributeId, Cases, Cost, Dynamic, FinalCost, Formula, Subject,
};
use crate::invariant::Required;
use crate::money::Measure;
use crate::request::Attributes;

const HAS_DEFAULT: &str = "an amount has a default";

/// An attribute's amount, packed, or nothing for the default. Fails with an attribute that is no amount.
pub(super) type Read = fn(
    &AmountType,
    AttributeId,
    Measure,
    &Attributes,
    &mut dyn Trace,
) -> Result<Option<u64>, AttributeId>;

/// Follows `by` and `from`. Returns the amount, and for a `by` the case that gave it.
pub(super) fn follow(
    amount: &Formula,
    attributes: &Attributes,
    trace: &mut dyn Trace,
    read: Read,
) -> Result<(u64, Option<usize>), AttributeId> {
    let by = match amount {
        Formula::Constant(constant) => return Ok((*constant, None)),
        Formula::From { of, attribute, measure, default } => {
            match read(of, *attribute, *measure, attributes, trace)? {
                Some(found) => return Ok((found, None)),
                None => return follow(default, attributes, trace, read),
            }
        }
        Formula::By(by) => by,
    };
    let (cases, mut best) = (&by.cases, None);
    for case in candidates(cases, attributes) {
        let (found, _) = follow(by.amount_of(case), attributes, trace, read)?;
        // A client chooses how a path is spelled, so there the strictest reading holds.
        let is_path = cases.attribute == AttributeId::PATH;
        let generosity = (by.of.generosity)(found);
        let rank = if is_path { u64::MAX - generosity } else { generosity };
        if best.is_none_or(|(best, _)| rank > best) {
            best = Some((rank, (found, case)));
        }
    }
    best.map(|(_, chosen)| chosen).ok_or(cases.attribute)
}

/// The cases of a list's items, or of a path's forms. Never none: `None` is the default.
pub(super) fn candidates(
    cases: &Cases,
    attributes: &Attributes,
) -> impl Iterator<Item = Option<usize>> {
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
pub(super) fn read_amount(
    of: &AmountType,
    id: AttributeId,
    measure: Measure,
    attributes: &Attributes,
    trace: &mut dyn Trace,
) -> Result<Option<u64>, AttributeId> {
    // Clients may send nonsense all day; only an operator's mistake deserves a warning.
    let is_from_redis = attributes.config.attributes.redis_value(id).is_some();
    let parse = |text: &[u8]| match (of.parse)(String::from_utf8_lossy(text).trim(), measure) {
        Err(problem) if is_from_redis => {
            trace.on_bad_value(BadValue { attribute: id, problem });
            None
        }
        parsed => parsed.ok(),
    };
    let texts = attributes.subject(id).map_or(&[][..], Subject::items).iter().map(Subject::text);
    // No amount is that long, and each rule would read all of it.
    let amounts = texts.filter(|text| text.len() <= Lookup::MAX_BYTES).filter_map(parse);
    Ok(amounts.max_by_key(|it| (of.generosity)(*it)))
}

/// Fails only where an invariant is broken.
pub fn resolve<T: Amount>(
    amount: &Dynamic<T>,
    attributes: &Attributes,
    trace: &mut dyn Trace,
) -> Option<T> {
    resolve_packed(amount, attributes, trace).map(T::unpack)
}

#[inline(never)]
fn resolve_packed(amount: &Formula, attributes: &Attributes, trace: &mut dyn Trace) -> Option<u64> {
    Some(follow(amount, attributes, trace, read_amount).ok().required(HAS_DEFAULT)?.0)
}

/// Fails with the request attribute that is not a number.
pub fn resolve_cost(
    cost: &Dynamic<Cost>,
    attributes: &Attributes,
    trace: &mut dyn Trace,
) -> Result<Cost, AttributeId> {
    Ok(Cost(follow(cost, attributes, trace, read_cost)?.0))
}

pub(super) fn read_cost(
    _: &AmountType,
    id: AttributeId,
    measure: Measure,
    attributes: &Attributes,
    trace: &mut dyn Trace,
) -> Result<Option<u64>, AttributeId> {
    if attributes.config.attributes.redis_value(id).is_some() {
        return read_amount(Dynamic::<Cost>::TYPE, id, measure, attributes, trace);
    }
    Ok(attributes.cost(id, measure)?.map(Cost::pack))
}

/// Nothing if the first cost stands. It is too late to refuse a value that is no number, so that
/// counts as absent.
pub fn resolve_final_cost(settle: &Dynamic<FinalCost>, attributes: &Attributes) -> Option<u64> {
    let read: Read = |of, id, measure, attributes, trace| {
        if attributes.config.attributes.get(id).is_some_and(Attribute::is_from_upstream) {
            let items = attributes.subject(id).into_iter().flat_map(Subject::items);
            return Ok(items
                .filter_map(|it| FinalCost::from_upstream(it.text().trim_ascii(), measure))
                .max()
                .map(FinalCost::pack));
        }
        let cost = read_cost(of, id, measure, attributes, trace).ok().flatten();
        Ok(cost.map(|cost| FinalCost(Some(cost)).pack()))
    };
    // `FinalCost(None)`, which lets the first cost stand, is the least generous.
    let mut strictest: Option<FinalCost> = None;
    let readings = attributes.each_reading(&mut || {
        let found = follow(settle, attributes, &mut (), read).ok().required(HAS_DEFAULT);
        strictest = strictest
            .into_iter()
            .chain(found.map(|it| FinalCost::unpack(it.0)))
            .min_by_key(|it| it.generosity());
    });
    strictest.filter(|_| readings.is_ok())?.0
}
