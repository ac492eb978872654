//! Cases and ratios, as Markdown tables.

use crate::cases::CASES;
use crate::samples::{Sample, Samples, Spread};

/// A figure that is worked out within each round. Nothing if one of its cases did not run.
fn paired<const N: usize>(
    samples: &Samples,
    names: [&str; N],
    figure: impl Fn([Sample; N]) -> f64,
) -> Option<Spread> {
    let cases: Vec<_> = names.iter().map(|name| samples.get(*name)).collect::<Option<_>>()?;
    Some(Spread::of(
        (0..cases[0].len()).map(|round| figure(std::array::from_fn(|it| cases[it][round]))),
    ))
}

pub fn throughput(samples: &Samples, name: &str, baseline: &str) -> Option<Spread> {
    paired(samples, [name, baseline], |[one, other]| one.per_second / other.per_second)
}

pub fn print_cases(samples: &Samples) {
    println!("\nMedians, with the quartiles in brackets.\n");
    println!(
        "| Case | Requests/s | p50, ms | p99, ms | CPU µs per request | Envoy + Redis + service |"
    );
    println!("| --- | --- | --- | --- | --- | --- |");
    for (name, rounds) in CASES.iter().filter_map(|case| Some((case.name, samples.get(case.name)?)))
    {
        let of = |figure: fn(&Sample) -> f64| Spread::of(rounds.iter().map(figure));
        let [envoy, redis, service] =
            [of(|it| it.envoy), of(|it| it.redis), of(|it| it.service)].map(|it| it.median);
        println!(
            "| {name} | {:.0} | {:.2} | {:.1} | {:.0} | {envoy:.0} + {redis:.0} + {service:.0} |",
            of(|it| it.per_second),
            of(|it| it.p50 / 1000.0),
            of(|it| it.p99 / 1000.0),
            of(|it| it.envoy + it.redis + it.service),
        );
    }
}

enum Target {
    AtLeast(f64),
    AtMost(f64),
    None,
}

pub fn print_targets(samples: &Samples, round_trip: Option<f64>) {
    use Target::{AtLeast, AtMost};
    println!("\n| Ratio within a round | Measured | Target |\n| --- | --- | --- |");
    let row = |what: &str, measured: Option<Spread>, target: Target| {
        let Some(measured) = measured else { return };
        let missed = |is_met: bool| if is_met { "" } else { ", **missed**" };
        let target = match target {
            AtLeast(least) => format!("≥ {least}{}", missed(measured.median >= least)),
            AtMost(most) => format!("≤ {most}{}", missed(measured.median <= most)),
            Target::None => String::new(),
        };
        println!("| {what} | {measured:.2} | {target} |");
    };
    let (ours, theirs) = ("slidegate, one rule", "Limitador, one rule");
    for (name, baseline, target) in [
        ("no matching policy", "no filter", Target::None),
        (ours, "no filter", AtLeast(0.68)),
        (ours, theirs, AtLeast(1.8)),
        ("slidegate, three rules", "no filter", AtLeast(0.58)),
        ("slidegate, one hot client", "no filter", AtLeast(0.72)),
        ("slidegate, 50,000 clients", ours, AtLeast(0.9)),
        ("slidegate, 1 of 500 policies", "slidegate, 1 of 1 policies", AtLeast(0.9)),
        ("slidegate, Cluster of three", "no filter", Target::None),
        ("slidegate, memory store", "no filter", Target::None),
        ("streamed: with settle", "streamed: one rule", AtLeast(0.85)),
        ("streamed at once: with settle", "streamed at once: one rule", Target::None),
        ("flood: slidegate", "no filter", AtLeast(1.8)),
        ("flood: slidegate", "flood: Limitador", AtLeast(4.0)),
        (ours, "release, one rule", AtLeast(0.95)),
        ("slidegate, three rules", "release, three rules", AtLeast(0.95)),
        ("slidegate, with fallback", "release, with fallback", Target::None),
        ("slidegate, Cluster of three", "release, Cluster of three", Target::None),
        ("slidegate, 1 of 500 policies", "release, 1 of 500 policies", Target::None),
        ("slidegate, memory store", "release, memory store", AtLeast(0.95)),
        ("no matching policy", "release, no matching policy", AtLeast(0.95)),
        ("flood: slidegate", "flood: release", AtLeast(0.95)),
    ] {
        row(
            &format!("Throughput: {name} ÷ {baseline}"),
            throughput(samples, name, baseline),
            target,
        );
    }
    row(
        "p99: slidegate ÷ Limitador",
        paired(samples, [ours, theirs], |[one, other]| one.p99 / other.p99),
        AtMost(1.0),
    );
    let calls = paired(samples, ["flood: slidegate"], |[it]| 100.0 * it.calls);
    row("Redis calls for 100 refusals", calls, AtMost(1.0));
    let serial =
        ["one connection: no filter", "one connection: slidegate", "one connection: Limitador"];
    let added =
        paired(samples, serial, |[none, one, other]| (one.p50 - none.p50) / (other.p50 - none.p50));
    row("Added p50 on one connection: slidegate ÷ Limitador", added, AtMost(0.6));
    if let Some(micros) = round_trip {
        let distant = ["moderate: no filter", "moderate: slidegate, distant Redis"];
        let added = paired(samples, distant, |[none, one]| (one.p50 - none.p50) / micros);
        row(
            &format!("Added p50 ÷ a round trip to Redis of {:.1} ms", micros / 1000.0),
            added,
            AtMost(1.5),
        );
    }
}
