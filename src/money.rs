//! Dollars as text, and as the whole numbers in which they are counted. No sum uses a float.

use std::fmt::{self, Display};
use std::iter::repeat;

const MICROS: u64 = 1_000_000;

/// What a rule counts.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Measure {
    /// Requests, tokens or any other things.
    #[default]
    Count,
    /// Millionths of a dollar.
    Money,
}

impl Measure {
    pub fn of(self, amount: u64) -> Quantity {
        Quantity { amount, measure: self }
    }

    /// What an amount of it must be.
    pub fn expected(self) -> &'static str {
        if self == Self::Money { "an amount of dollars" } else { "a whole number" }
    }

    /// For JSON, which has only numbers.
    pub fn currency(self) -> Option<&'static str> {
        (self == Self::Money).then_some("USD")
    }
}

/// An amount as people are shown it: `20`, or `$20.50`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Quantity {
    pub amount: u64,
    pub measure: Measure,
}

impl Quantity {
    /// For programs: `20`, or `20.5`.
    pub fn number(self) -> String {
        let (whole, fraction) = (self.amount / MICROS, self.amount % MICROS);
        match self.measure {
            Measure::Count => self.amount.to_string(),
            Measure::Money if fraction == 0 => whole.to_string(),
            Measure::Money => format!("{whole}.{fraction:06}").trim_end_matches('0').to_owned(),
        }
    }
}

impl Display for Quantity {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_in_dimes =
            self.amount.is_multiple_of(MICROS / 10) && !self.amount.is_multiple_of(MICROS);
        match self.measure {
            Measure::Count => self.amount.fmt(out),
            Measure::Money => {
                write!(out, "${}{}", self.number(), if is_in_dimes { "0" } else { "" })
            }
        }
    }
}

/// A float keeps 15 digits, which is more than any amount has.
impl serde::Serialize for Quantity {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.measure {
            Measure::Count => out.serialize_u64(self.amount),
            _ if self.amount.is_multiple_of(MICROS) => out.serialize_u64(self.amount / MICROS),
            _ => out.serialize_f64(self.amount as f64 / MICROS as f64),
        }
    }
}

/// A number such as `3`, `$0.25` or `9.625e-05`, to the nearest trillionth. That drops the noise of a
/// sum in floats, as in `0.30000000000000004`. One that is too large to hold becomes about the largest.
pub fn trillionths(text: &str) -> Option<u128> {
    let text = text.strip_prefix('$').unwrap_or(text);
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = || whole.bytes().chain(fraction.bytes());
    digits().next().filter(|_| digits().all(|it| it.is_ascii_digit()))?;
    // With one more digit, to round by.
    let kept = (whole.len() + 13).saturating_add_signed(exponent.parse::<isize>().ok()?.min(99));
    let add = |sum: u128, digit: u8| sum.saturating_mul(10).saturating_add((digit - b'0').into());
    Some(digits().chain(repeat(b'0')).take(kept).fold(0, add).saturating_add(5) / 10)
}

/// Dollars in millionths, rounded up.
pub fn micros(text: &str) -> Option<u64> {
    Some(trillionths(text)?.div_ceil(MICROS.into()).try_into().unwrap_or(u64::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dollars_are_rounded_up_to_a_millionth_but_not_for_a_floats_noise() {
        for (text, expected) in [
            ("$500", 500_000_000),
            ("20.50", 20_500_000),
            (".5", 500_000),
            ("0.0000001", 1),
            ("9.625000000000001e-05", 97),
            ("0.008289000000000001", 8289),
            ("0.30000000000000004", 300_000),
            ("0.2999999999999999", 300_000),
            ("1E+2", 100_000_000),
            ("1e-300", 0),
            ("1e300", u64::MAX),
        ] {
            assert_eq!(micros(text), Some(expected), "{text}");
        }
        for text in ["", "$", ".", "-1", "$-1", "1,000", "1.2.3", "5$", "$$5", "1e", "NaN", "€5"]
        {
            assert_eq!(micros(text), None, "{text}");
        }
    }

    #[test]
    fn what_is_shown_reads_back_as_the_same_amount() {
        let shown =
            [0, 1, 8289, 20_500_000, 20_550_000, 500_000_000].map(|it| Measure::Money.of(it));
        assert_eq!(
            shown.map(|it| it.to_string()),
            ["$0", "$0.000001", "$0.008289", "$20.50", "$20.55", "$500"]
        );
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let quantity = Measure::Money.of(rng.u64(..10u64.pow(13)) >> rng.u8(..40));
            for text in
                [quantity.to_string(), quantity.number(), serde_json::json!(quantity).to_string()]
            {
                assert_eq!(micros(&text), Some(quantity.amount), "{text}");
            }
        }
    }
}
