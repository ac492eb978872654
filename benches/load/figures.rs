//! The tables of `docs/performance.md`.

use crate::report::Report;
use crate::setups::Policy::*;
use crate::setups::Setup::{self, *};
use crate::setups::{LIMITADOR, LIMITADOR_CACHED};
use crate::trials::{Method, Sample, Trials};
use crate::wrk::{EVEN, FLOOD, HOT, LONE, Load};

const CPU: [(&str, Load, Setup); 16] = [
    ("`local_ratelimit`", EVEN, LocalRateLimit),
    ("**Native**", EVEN, Native(OneRule)),
    ("Native, no policy matches", EVEN, Native(NoMatch)),
    ("Native, a hot client with `prefetch`", HOT, Native(Prefetch)),
    ("Native, a Cluster of three", EVEN, Native(OnCluster)),
    ("Native, one connection", LONE, Native(OneRule)),
    ("**Wasm**", EVEN, Wasm(OneRule)),
    ("Wasm, no policy matches", EVEN, Wasm(NoMatch)),
    ("Wasm, a hot client with `prefetch`", HOT, Wasm(Prefetch)),
    ("Wasm, a Cluster of three", EVEN, Wasm(OnCluster)),
    ("Wasm, one connection", LONE, Wasm(OneRule)),
    ("Wasm, the memory store", EVEN, Wasm(InMemory)),
    ("Wasm, one of 500 policies matches", EVEN, Wasm(OneOf500)),
    ("Wasm, three rules", EVEN, Wasm(ThreeRules)),
    ("Limitador", EVEN, LIMITADOR),
    ("Limitador, `redis_cached`", EVEN, LIMITADOR_CACHED),
];

const REFUSALS: [(&str, Load, Setup); 3] = [
    ("Native", FLOOD, Native(OneRule)),
    ("Wasm", FLOOD, Wasm(OneRule)),
    ("Limitador", FLOOD, LIMITADOR),
];

const LATENCY: [(&str, Setup); 7] = [
    ("`local_ratelimit`", LocalRateLimit),
    ("Native with `prefetch`", Native(Prefetch)),
    ("Native", Native(OneRule)),
    ("Wasm with `prefetch`", Wasm(Prefetch)),
    ("Wasm", Wasm(OneRule)),
    ("Limitador, `redis_cached`", LIMITADOR_CACHED),
    ("Limitador", LIMITADOR),
];

const START: [(&str, Setup); 3] =
    [("No filter", NoFilter), ("Native", Native(OneRule)), ("Wasm", Wasm(OneRule))];

pub fn print(report: &mut Report, trials: &mut Trials) {
    for (title, ratio, baseline, rows) in [
        ("Cost", "Envoy's CPU ÷ no filter", NoFilter, &CPU[..]),
        ("Flood", "Envoy's CPU ÷ `local_ratelimit`'s", LocalRateLimit, &REFUSALS),
    ] {
        report.table(title, &["Limiter", ratio, "Envoy, µs", "Redis, µs", "Service, µs"]);
        for &(name, load, setup) in rows {
            let mut of = |figure: fn([Sample; 2]) -> f64| {
                trials.compare(Method::Cpu(load), [setup, baseline], figure)
            };
            report.row(name, || {
                let ratio = of(|[it, baseline]| it.envoy / baseline.envoy)?;
                let parts =
                    [of(|[it, _]| it.envoy)?, of(|[it, _]| it.redis)?, of(|[it, _]| it.service)?];
                let [envoy, redis, service] = parts.map(|it| it.median);
                Some(format!("{ratio} | {envoy:.0} | {redis:.0} | {service:.0}"))
            });
        }
    }

    report.table("Latency", &["Limiter", "Adds to the median, ms", "The median without it, ms"]);
    for (name, setup) in LATENCY {
        let mut of = |figure: fn([Sample; 2]) -> f64| {
            trials.compare(Method::Latency, [setup, NoFilter], |it| figure(it) / 1000.0)
        };
        report.row(name, || {
            let added = of(|[it, none]| it.latency - none.latency)?;
            Some(format!("{added} | {:.2}", of(|[_, none]| none.latency)?.median))
        });
    }

    report.table("Start", &["Envoy", "Start, s", "Resident memory, MiB"]);
    for (name, setup) in START {
        report.row(name, || {
            let time = trials.compare(Method::Start, [setup], |[it]| it.start_seconds)?;
            let memory = trials.compare(Method::Start, [setup], |[it]| it.resident_mib)?;
            Some(format!("{time} | {:.0}", memory.median))
        });
    }
}
