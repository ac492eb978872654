//! The `prices` section, as it is written.

use schemars::JsonSchema;
use serde::Deserialize;
use strum::EnumCount;

use super::shapes::{Figure, Named, OneOrMany};
use crate::algorithm::MAX_COUNT;
use crate::config::error::{ConfigError, Result, Within, ensure};
use crate::config::validated::amounts::whole_number;
use crate::config::validated::attribute::{AttributeTable, LlmValue};
use crate::config::validated::cases::Cases;
use crate::config::validated::prices::{Imported, Kind, Prices, Rates, Tariff};
use crate::money::trillionths;
use crate::order::sort_by;
use crate::time::{Millis, Timestamp};

/// A million dollars.
const MAX_RATE: u128 = 10u128.pow(18);

/// What the tokens of LLM calls cost, for rules that count money.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map with `models` or `file`")]
#[schemars(rename = "Prices")]
pub struct PricesSection {
    /// A price file of pydantic/genai-prices, v2, relative to the policy. The command reads it.
    file: Option<String>,
    /// The ids of the file's providers whose prices apply. The first that has a model wins. Default:
    /// those that make the models.
    providers: Option<OneOrMany<String>>,
    /// Rates by model, which win over the file's. Keys are patterns as in `cases`.
    models: Option<Named<RatesSection>>,
    /// What `slidegate render` writes in place of `file`.
    #[serde(default)]
    imported: Vec<ImportedSection>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "ImportedPrice")]
struct ImportedSection {
    names: Vec<String>,
    /// In seconds since the epoch.
    #[serde(default)]
    since: u32,
    /// A start and an end, in seconds after midnight in UTC.
    #[serde(default)]
    daily: Vec<u32>,
    rates: RatesSection,
}

/// Dollars for a million tokens. A kind that is left out costs what the wider kind does.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map such as { input: 3, output: 15 }")]
#[schemars(rename = "Rates")]
struct RatesSection {
    input: Option<Figure>,
    /// Default: input.
    output: Option<Figure>,
    cache_read: Option<Figure>,
    cache_write: Option<Figure>,
    cache_write_1h: Option<Figure>,
    input_audio: Option<Figure>,
    input_image: Option<Figure>,
    input_video: Option<Figure>,
    cache_audio_read: Option<Figure>,
    cache_image_read: Option<Figure>,
    output_audio: Option<Figure>,
    output_image: Option<Figure>,
    output_video: Option<Figure>,
    /// Dollars for a thousand.
    web_searches: Option<Figure>,
    /// Dollars for a thousand.
    requests: Option<Figure>,
    /// By a number of input tokens, the rates that change for a whole call with more input.
    above: Option<Named<RatesSection>>,
}

/// By [`Kind`]: its field, and the kinds whose rate it takes if it has none. Any other is then free.
pub const KINDS: [(&str, &[Kind]); Kind::COUNT] = {
    use Kind::*;
    [
        ("input", &[]),
        ("output", &[Input]),
        ("cache_read", &[Input]),
        ("cache_write", &[Input]),
        ("cache_write_1h", &[CacheWrite, Input]),
        ("input_audio", &[Input]),
        ("input_image", &[Input]),
        ("input_video", &[Input]),
        ("cache_audio_read", &[CacheRead, InputAudio, Input]),
        ("cache_image_read", &[CacheRead, InputImage, Input]),
        ("output_audio", &[Output, Input]),
        ("output_image", &[Output, Input]),
        ("output_video", &[Output, Input]),
        ("web_searches", &[]),
        ("requests", &[]),
    ]
};

type Stated = [Option<u64>; Kind::COUNT];

impl RatesSection {
    /// Puts its own rates in the place of those `stated` so far.
    fn rates(&self, stated: &mut Stated) -> Result<Rates> {
        let written: [_; Kind::COUNT] = [
            &self.input,
            &self.output,
            &self.cache_read,
            &self.cache_write,
            &self.cache_write_1h,
            &self.input_audio,
            &self.input_image,
            &self.input_video,
            &self.cache_audio_read,
            &self.cache_image_read,
            &self.output_audio,
            &self.output_image,
            &self.output_video,
            &self.web_searches,
            &self.requests,
        ];
        for ((field, _), (written, rate)) in KINDS.iter().zip(written.iter().zip(&mut *stated)) {
            let Some(Figure(text)) = written else { continue };
            let expected = format_args!("expected dollars from 0 to 1000000, found `{text}`");
            let parsed = trillionths(text).filter(|it| *it <= MAX_RATE);
            *rate = Some(parsed.ok_or_else(|| ConfigError::at(field, expected))? as u64);
        }
        let of = |kind: &Kind| stated.get(*kind as usize).copied().flatten();
        ensure(of(&Kind::Input).is_some(), "input", "is required; write 0 for a free model")?;
        let mut rates = Rates::default();
        for ((rate, own), (_, wider)) in rates.iter_mut().zip(*stated).zip(KINDS) {
            *rate = own.or_else(|| wider.iter().find_map(of)).unwrap_or(0);
        }
        Ok(rates)
    }

    fn tariff(&self) -> Result<Tariff> {
        let (mut stated, mut tiers) = (Stated::default(), Vec::new());
        for (key, section) in self.above.iter().flat_map(|Named(it)| it) {
            tiers.push((whole_number(key, 1, MAX_COUNT).within("above")?, section));
        }
        sort_by(&mut tiers, |one, other| one.0.cmp(&other.0));
        let mut tariff = vec![(0, self.rates(&mut stated)?)];
        for (above, section) in tiers {
            let rates = ensure(section.above.is_none(), "above", "cannot be nested");
            let rates = rates.and_then(|()| section.rates(&mut stated));
            tariff.push((above, rates.within(format_args!("above.{above}"))?));
        }
        Ok(Tariff(tariff))
    }
}

impl ImportedSection {
    fn validate(self) -> Result<Imported> {
        let seconds = |seconds: u32| Millis::seconds(seconds.into());
        Ok(Imported {
            tariff: self.rates.tariff()?,
            since: Timestamp::EPOCH + seconds(self.since),
            daily: self.daily.first_chunk().map(|both| both.map(seconds)),
            names: self.names,
        })
    }
}

impl PricesSection {
    /// Adds the attributes that pricing reads to the table.
    pub fn validate(self, table: &mut AttributeTable) -> Result<Prices> {
        let unread = "is read by the command; give Envoy the output of `slidegate render`";
        ensure(self.file.is_none(), "file", unread)?;
        ensure(self.providers.is_none(), "providers", "needs a `file`")?;
        let Named(models) = self.models.unwrap_or(Named(Vec::new()));
        ensure(models.len() + self.imported.len() > 0, "", "expected `models` or a `file`")?;
        let [model, prompt, estimate, cost] =
            [LlmValue::Model, LlmValue::Prompt, LlmValue::Estimate, LlmValue::Cost]
                .map(|value| table.find_or_add(value));
        let mut keys = models.iter().map(|(key, _)| key.as_str());
        let cases = Cases::new("models", model, &mut keys, table)?;
        let (mut tariffs, mut imported) = (Vec::new(), Vec::new());
        for (key, section) in &models {
            tariffs.push(section.tariff().within(format_args!("models.{key}"))?);
        }
        for section in self.imported {
            let name = section.names.first().cloned().unwrap_or_default();
            imported.push(section.validate().within(format_args!("imported.{name}"))?);
        }
        Ok(Prices { model, prompt, estimate, cost, cases, tariffs, imported })
    }
}
