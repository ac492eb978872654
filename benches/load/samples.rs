//! Measurements, and their medians.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

/// One case in one round. Times are in microseconds, and CPU and calls are for one request.
#[derive(Clone, Copy)]
pub struct Sample {
    pub per_second: f64,
    pub p50: f64,
    pub p99: f64,
    pub envoy: f64,
    pub redis: f64,
    pub service: f64,
    pub calls: f64,
}

impl Sample {
    pub fn mean(passes: &[Self]) -> Self {
        let of =
            |figure: fn(&Self) -> f64| passes.iter().map(figure).sum::<f64>() / passes.len() as f64;
        Self {
            per_second: of(|it| it.per_second),
            p50: of(|it| it.p50),
            p99: of(|it| it.p99),
            envoy: of(|it| it.envoy),
            redis: of(|it| it.redis),
            service: of(|it| it.service),
            calls: of(|it| it.calls),
        }
    }
}

/// Of one group.
pub struct Samples {
    /// For each case, a sample from each round.
    pub cases: BTreeMap<&'static str, Vec<Sample>>,
    /// To a distant Redis, in microseconds.
    pub round_trip: Option<f64>,
}

impl Samples {
    /// A figure that is worked out within each round. Nothing if one of its cases did not run.
    pub fn paired<const N: usize>(
        &self,
        names: [&str; N],
        figure: impl Fn([Sample; N]) -> f64,
    ) -> Option<Spread> {
        let cases: Vec<_> =
            names.iter().map(|name| self.cases.get(*name)).collect::<Option<_>>()?;
        let of_round = |round: usize| figure(std::array::from_fn(|it| cases[it][round]));
        Some(Spread::of((0..cases[0].len()).map(of_round)))
    }

    pub fn throughput(&self, name: &str, baseline: &str) -> Option<Spread> {
        self.paired([name, baseline], |[one, other]| one.per_second / other.per_second)
    }
}

pub struct Spread {
    pub median: f64,
    quartiles: [f64; 2],
}

impl Spread {
    pub fn of(values: impl IntoIterator<Item = f64>) -> Self {
        let mut values: Vec<_> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        let (count, quarter) = (values.len(), values.len() / 4);
        Self {
            median: values[count / 2],
            quartiles: [values[quarter], values[count - 1 - quarter]],
        }
    }
}

impl Display for Spread {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (digits, Self { median, quartiles: [low, high] }) =
            (out.precision().unwrap_or(2), self);
        write!(out, "{median:.digits$} ({low:.digits$}–{high:.digits$})")
    }
}
