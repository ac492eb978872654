//! The amounts by which clients take turns at one limit: a tenant's weight, and a request's wait.

use std::fmt::{self, Display};

use super::amounts::{Amount, Period, duration, whole_number};
use crate::algorithm::MAX_DELAY;
use crate::money::Measure;
use crate::time::Millis;

const MAX_WEIGHT: u64 = 1_000_000;

#[derive(Clone, Copy, Debug)]
pub struct Weight(pub u64);

impl Amount for Weight {
    const DEFAULT: Option<Self> = Some(Self(1));

    fn pack(self) -> u64 {
        self.0
    }

    fn unpack(packed: u64) -> Self {
        Self(packed)
    }

    fn parse(text: &str, _: Measure) -> Result<Self, String> {
        whole_number(text, 1, MAX_WEIGHT).map(Self)
    }

    fn generosity(self) -> u64 {
        self.0
    }
}

impl Display for Weight {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Wait(pub Millis);

impl Amount for Wait {
    const DEFAULT: Option<Self> = Some(Self(Millis::ZERO));

    fn pack(self) -> u64 {
        self.0.0
    }

    fn unpack(packed: u64) -> Self {
        Self(Millis(packed))
    }

    fn parse(text: &str, _: Measure) -> Result<Self, String> {
        duration(text, Millis::ZERO, MAX_DELAY).map(Self)
    }

    fn generosity(self) -> u64 {
        self.0.0
    }
}

impl Display for Wait {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        Period(self.0).fmt(out)
    }
}
