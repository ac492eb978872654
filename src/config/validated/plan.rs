//! What a customer's plan can add to a limit: a calendar of its own, and overage.

use std::fmt::{self, Display};

use super::amounts::{Amount, quantity, whole_number};
use super::dynamic::Dynamic;
use crate::algorithm::{MAX_PEAK, MAX_USED, Unit, Zone};
use crate::money::{Measure, micros};

#[derive(Debug)]
pub struct Schedule {
    pub unit: Unit,
    pub renews: Option<Dynamic<Day>>,
    pub zone: Option<Dynamic<Zone>>,
    /// The shares of the limit whose crossing is reported, in percent and in order.
    pub notify: Vec<u16>,
}

pub fn share(text: &str) -> Result<u16, String> {
    let percent =
        text.strip_suffix('%').and_then(|it| whole_number(it.trim_end(), 1, MAX_PEAK).ok());
    percent.map(|it| it as u16).ok_or_else(|| {
        format!("expected a whole percentage from 1% to {MAX_PEAK}%, found `{text}`")
    })
}

/// Of a month.
#[derive(Clone, Copy, Debug)]
pub struct Day(pub u8);

impl Amount for Day {
    const DEFAULT: Option<Self> = Some(Self(1));

    fn pack(self) -> u64 {
        self.0.into()
    }

    fn unpack(packed: u64) -> Self {
        Self(packed as u8)
    }

    fn parse(text: &str, _: Measure) -> Result<Self, String> {
        let day = whole_number(text, 1, 31).map(|day| Self(day as u8));
        day.map_err(|_| format!("expected a day from 1 to 31, found `{text}`"))
    }
}

impl Display for Day {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

impl Amount for Zone {
    const DEFAULT: Option<Self> = Some(Self::UTC);

    fn pack(self) -> u64 {
        self.0.into()
    }

    fn unpack(packed: u64) -> Self {
        Self(packed as u16)
    }

    fn parse(text: &str, _: Measure) -> Result<Self, String> {
        let problem = || format!("expected an IANA time zone such as Europe/Paris, found `{text}`");
        Self::named(text).ok_or_else(problem)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Overage {
    Of(u64),
    /// Of the limit, in millionths of a percent.
    Share(u64),
    Unlimited,
}

impl Overage {
    const WHOLE: u128 = 100_000_000;
    /// Marks a packed share.
    const SHARE: u64 = 1 << 63;

    /// A share is rounded down.
    pub fn past(self, limit: u64) -> u64 {
        let amount = match self {
            Self::Of(amount) => amount.into(),
            Self::Share(share) => u128::from(limit) * u128::from(share) / Self::WHOLE,
            Self::Unlimited => u128::MAX,
        };
        amount.min(MAX_USED.saturating_sub(limit).into()) as u64
    }
}

impl Amount for Overage {
    const DEFAULT: Option<Self> = Some(Self::Of(0));
    const IS_QUANTITY: bool = true;

    fn pack(self) -> u64 {
        match self {
            Self::Of(amount) => amount,
            Self::Share(share) => share.min(Self::SHARE - 2) | Self::SHARE,
            Self::Unlimited => u64::MAX,
        }
    }

    fn unpack(packed: u64) -> Self {
        match packed {
            u64::MAX => Self::Unlimited,
            Self::SHARE.. => Self::Share(packed - Self::SHARE),
            _ => Self::Of(packed),
        }
    }

    fn parse(text: &str, measure: Measure) -> Result<Self, String> {
        let overage = match text.strip_suffix('%') {
            Some(percent) => {
                micros(percent.trim_end()).filter(|_| !text.starts_with('$')).map(Self::Share)
            }
            None if text == "unlimited" => Some(Self::Unlimited),
            None => quantity(text, 0, measure).ok().map(Self::Of),
        };
        overage.ok_or_else(|| {
            format!("expected a percentage such as `20%`, an amount or `unlimited`, found `{text}`")
        })
    }

    /// Without the limit, a share and an amount compare only roughly.
    fn generosity(self) -> u64 {
        if let Self::Of(it) | Self::Share(it) = self { it } else { u64::MAX }
    }

    fn shown(self, measure: Measure) -> String {
        if let Self::Of(amount) = self { measure.of(amount).to_string() } else { self.to_string() }
    }
}

impl Display for Overage {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Of(amount) => amount.fmt(out),
            Self::Share(share) => write!(out, "{}%", Measure::Money.of(*share).number()),
            Self::Unlimited => out.write_str("unlimited"),
        }
    }
}
