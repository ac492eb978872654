//! The ratios that slidegate is held to. "Added" is what comes on top of an Envoy without a filter.

use crate::report::{Report, Spread};
use crate::setups::LIMITADOR;
use crate::setups::Policy::*;
use crate::setups::Setup::*;
use crate::trials::Method::{Cpu, Latency, Start};
use crate::trials::{Sample, Trials};
use crate::wrk::{EVEN, FLOOD, HOT, LONE};

pub fn print(report: &mut Report, trials: &mut Trials) {
    report.table("Targets", &["Ratio", "Measured", "Target", "Met"]);
    let mut row = |name: &str, most: f64, measure: &dyn Fn(&mut Trials) -> Option<Spread>| {
        report.row(name, || {
            let ratio = measure(trials)?;
            let is_met = if ratio.median <= most { "Yes" } else { "**No**" };
            Some(format!("{ratio} | ≤ {most} | {is_met}"))
        })
    };

    for (name, most, load, setups) in [
        ("CPU ÷ no filter", 1.25, EVEN, [Native(OneRule), NoFilter]),
        ("CPU ÷ no filter, a hot client with `prefetch`", 1.15, HOT, [Native(Prefetch), NoFilter]),
        ("CPU ÷ `local_ratelimit`'s, in a flood", 1.1, FLOOD, [Native(OneRule), LocalRateLimit]),
    ] {
        row(&format!("Native: {name}"), most, &|trials| {
            trials.compare(Cpu(load), setups, |[it, other]| it.envoy / other.envoy)
        });
    }
    for (case, most, policy) in [("", 0.6, OneRule), (", with `prefetch`", 0.1, Prefetch)] {
        row(&format!("Native: added latency ÷ Limitador's{case}"), most, &|trials| {
            trials.compare(Latency, [Native(policy), LIMITADOR, NoFilter], added(|it| it.latency))
        });
    }
    let start = |[it, other]: [Sample; 2]| it.start_seconds / other.start_seconds;
    row("Native: start ÷ wasm's", 0.4, &|trials| {
        trials.compare(Start, [Native(OneRule), Wasm(OneRule)], start)
    });
    row("Native: memory ÷ no filter", 1.25, &|trials| {
        let setups = [Native(OneRule), NoFilter];
        trials.compare(Start, setups, |[it, none]| it.resident_mib / none.resident_mib)
    });
    row("Native: added CPU with two workers ÷ with one", 1.2, &|trials| {
        let setups =
            [TwoWorkers(&Native(OneRule)), TwoWorkers(&NoFilter), Native(OneRule), NoFilter];
        trials.compare(Cpu(EVEN), setups, |[two, none_of_two, one, none]| {
            (two.envoy - none_of_two.envoy) / (one.envoy - none.envoy)
        })
    });

    let with_release = |policy| [Wasm(policy), Release(policy), NoFilter];
    for (case, most, policy) in [
        ("one Redis", 0.78, OneRule),
        ("a Cluster", 0.75, OnCluster),
        ("no policy matches", 0.6, NoMatch),
    ] {
        row(&format!("Wasm: added CPU ÷ the release's, {case}"), most, &|trials| {
            trials.compare(Cpu(EVEN), with_release(policy), added(|it| it.envoy))
        });
    }
    for (case, most, load, policy) in [
        ("in batches", 0.8, EVEN, OneRule),
        ("a lone request", 0.6, LONE, OneRule),
        ("a Cluster", 0.7, EVEN, OnCluster),
    ] {
        row(&format!("Redis: CPU ÷ the release's, {case}"), most, &|trials| {
            trials.compare(Cpu(load), with_release(policy), |[it, old, _]| it.redis / old.redis)
        });
    }
    row("Wasm: start ÷ the release's", 1.5, &|trials| {
        trials.compare(Start, [Wasm(OneRule), Release(OneRule)], start)
    });
}

/// What the first set-up adds to the last, over what the second does.
fn added(figure: fn(Sample) -> f64) -> impl Fn([Sample; 3]) -> f64 {
    move |samples| {
        let [it, other, none] = samples.map(figure);
        (it - none) / (other - none)
    }
}
