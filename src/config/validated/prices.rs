//! What each model's tokens cost.

use strum::EnumCount;

use super::attribute::AttributeId;
use super::cases::Cases;
use crate::config::patterns::subject::Subject;
use crate::time::{Millis, Timestamp};

/// No model has a longer name, and each imported pattern would read all of it.
const MAX_NAME_BYTES: usize = 2048;

/// What has a rate of its own.
#[derive(Clone, Copy, Debug, EnumCount)]
pub enum Kind {
    Input,
    Output,
    CacheRead,
    CacheWrite,
    LongCacheWrite,
    InputAudio,
    InputImage,
    InputVideo,
    CachedAudio,
    CachedImage,
    OutputAudio,
    OutputImage,
    OutputVideo,
    Search,
    Request,
}

/// By [`Kind`], in trillionths of a dollar: for a million tokens, or for a thousand searches or requests.
pub type Rates = [u64; Kind::COUNT];

/// One model's rates, each with the input above which they apply to a whole call. The first has 0.
#[derive(Debug)]
pub struct Tariff(pub(in crate::config) Vec<(u64, Rates)>);

impl Tariff {
    pub fn rate(&self, kind: Kind, input: u64) -> u64 {
        let tier = self.0.iter().rfind(|(above, _)| input > *above).or(self.0.first());
        tier.and_then(|(_, rates)| rates.get(kind as usize).copied()).unwrap_or(0)
    }

    pub fn is_free(&self) -> bool {
        self.0.iter().flat_map(|(_, rates)| rates).all(|rate| *rate == 0)
    }
}

/// A price from a price file.
#[derive(Debug)]
pub struct Imported {
    /// In lower case. `*` at either end stands for any text, and `#` for a digit.
    pub names: Vec<String>,
    pub since: Timestamp,
    /// The part of each day in UTC in which it holds. It can span midnight.
    pub daily: Option<[Millis; 2]>,
    pub tariff: Tariff,
}

impl Imported {
    fn holds_at(&self, time: Timestamp) -> bool {
        let clock = time.since(time.rounded_down(Millis::DAY));
        let is_in =
            |[start, end]: [Millis; 2]| ((start <= clock) != (end <= clock)) == (start < end);
        time >= self.since && self.daily.is_none_or(is_in)
    }
}

fn fits(pattern: &str, name: &[u8]) -> bool {
    let text = pattern.trim_matches('*').as_bytes();
    let Some(last) = name.len().checked_sub(text.len()) else { return false };
    let first = if pattern.ends_with('*') { 0 } else { last };
    let last = if pattern.starts_with('*') { last } else { 0 };
    (first..=last).any(|start| {
        let mut pairs = text.iter().zip(name.get(start..).unwrap_or_default());
        pairs.all(|(wanted, it)| wanted == it || (*wanted == b'#' && it.is_ascii_digit()))
    })
}

#[derive(Debug)]
pub struct Prices {
    /// The attributes that a rule reads in order to price a request.
    pub model: AttributeId,
    pub prompt: AttributeId,
    pub estimate: AttributeId,
    /// What the response has cost, in dollars.
    pub cost: AttributeId,
    /// The policy's own, with a tariff for each case.
    pub(in crate::config) cases: Cases,
    pub(in crate::config) tariffs: Vec<Tariff>,
    /// The first that fits wins.
    pub imported: Vec<Imported>,
}

impl Prices {
    pub fn tariff(&self, model: &Subject, time: Timestamp) -> Option<&Tariff> {
        self.own(model).or_else(|| Some(&self.import(model, time)?.tariff))
    }

    /// That of the model that `answered`. Providers answer under a dated name, so the policy's own price for
    /// the one that was `asked` for holds if the file takes the two for one model.
    pub fn of_answer(
        &self,
        asked: &Subject,
        answered: &Subject,
        time: Timestamp,
    ) -> Option<&Tariff> {
        let [one, other] =
            [asked, answered].map(|it| self.import(it, time).map(std::ptr::from_ref));
        let of_alias = || self.own(asked).filter(|_| one == other);
        let imported = || Some(&self.import(answered, time)?.tariff);
        self.own(answered).or_else(of_alias).or_else(imported).or_else(|| self.tariff(asked, time))
    }

    fn own(&self, model: &Subject) -> Option<&Tariff> {
        self.tariffs.get(self.cases.find(model, None)?)
    }

    fn import(&self, model: &Subject, time: Timestamp) -> Option<&Imported> {
        let name = Some(model.text()).filter(|it| it.len() <= MAX_NAME_BYTES)?.to_ascii_lowercase();
        let is_its =
            |it: &&Imported| it.holds_at(time) && it.names.iter().any(|it| fits(it, &name));
        self.imported.iter().find(is_its)
    }
}
