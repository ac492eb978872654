//! What an LLM call costs, in millionths of a dollar.

use super::check::Rejection;
use crate::algorithm::MAX_COUNT;
use crate::body::{BodyProblem, Media, Usage};
use crate::config::{Cost, Kind, Prices, RuleId, Subject, Tariff};
use crate::money::Measure;
use crate::request::Attributes;

/// Tokens times a rate are in this many parts of the result.
const SCALE: u128 = 10u128.pow(12);
/// Searches and requests are priced by the thousand, and not by the million.
const PER_THOUSAND: u64 = 1000;

/// Each token is charged once, as the narrowest kind that it is of. The sum is rounded up.
fn cost_of(usage: &Usage, tariff: &Tariff) -> u64 {
    let (mut sum, input) = (0, usage.input());
    // A response can report parts that add up to more than their whole.
    let mut add = |mut whole: u64, rest: Kind, parts: &[(Kind, u64)]| {
        for (kind, count) in parts.iter().copied().chain([(rest, u64::MAX)]) {
            let count = count.min(whole);
            sum += u128::from(count) * u128::from(tariff.rate(kind, input));
            whole -= count;
        }
    };
    let (all, cached) = (usage.input_media, usage.cached_media);
    let fresh = [
        (Kind::InputAudio, all.audio.saturating_sub(cached.audio)),
        (Kind::InputImage, all.images.saturating_sub(cached.images)),
        (Kind::InputVideo, all.video.saturating_sub(cached.video)),
    ];
    add(usage.fresh_input, Kind::Input, &fresh);
    let cached = [(Kind::CachedAudio, cached.audio), (Kind::CachedImage, cached.images)];
    add(usage.cache_read, Kind::CacheRead, &cached);
    add(usage.cache_write, Kind::CacheWrite, &[(Kind::LongCacheWrite, usage.long_cache_write)]);
    let Media { audio, images, video } = usage.output_media;
    let media =
        [(Kind::OutputAudio, audio), (Kind::OutputImage, images), (Kind::OutputVideo, video)];
    add(usage.output, Kind::Output, &media);
    add(usage.searches * PER_THOUSAND, Kind::Search, &[]);
    add(usage.total().min(1) * PER_THOUSAND, Kind::Request, &[]);
    sum.div_ceil(SCALE).min(MAX_COUNT.into()) as u64
}

/// The estimate at the rates of the request's model. Nothing if that model is free.
pub fn reservation(
    rule: RuleId,
    prices: &Prices,
    attributes: &Attributes,
) -> Result<Option<Cost>, Rejection> {
    let missing = Rejection::BadBody(rule, prices.model, BodyProblem::Missing);
    let model = attributes.subject(prices.model).ok_or(missing)?;
    let tariff = prices.tariff(model, attributes.time).ok_or(Rejection::Unpriced(rule))?;
    let [prompt, estimate] = [prices.prompt, prices.estimate].map(|id| {
        attributes.cost(id, Measure::Count).ok().flatten().map_or(0, |Cost(tokens)| tokens)
    });
    let output = estimate.saturating_sub(prompt);
    let usage = Usage { fresh_input: prompt, output, ..Usage::default() };
    Ok((!tariff.is_free()).then(|| Cost(cost_of(&usage, tariff))))
}

/// At the rates of the model that `answered` if it has any, or else of the request's dearest.
pub fn final_price(
    usage: &Usage,
    answered: &[u8],
    prices: &Prices,
    attributes: &Attributes,
) -> Option<u64> {
    let (answered, mut dearest) =
        ((!answered.is_empty()).then(|| Subject::new(answered.into())), None);
    let price = |asked| {
        let tariff =
            prices.of_answer(asked, answered.as_ref().unwrap_or(asked), attributes.time)?;
        Some(cost_of(usage, tariff))
    };
    let mut raise = || dearest = dearest.max(attributes.subject(prices.model).and_then(price));
    attributes.each_reading(&mut raise).ok().and(dearest)
}
