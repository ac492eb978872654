//! The ratios that slidegate is held to, for each group.

use Target::{AtLeast, AtMost};

use crate::samples::{Sample, Samples, Spread};

pub enum Target {
    AtLeast(f64),
    AtMost(f64),
}

const NONE: &str = "no filter";
const OURS: &str = "slidegate";
const PREFETCH: &str = "slidegate, prefetch";
const THEIRS: &str = "Limitador";

pub fn print_head() {
    println!("\n| Ratio within a round | Measured | Target |\n| --- | --- | --- |");
}

pub fn print_row(what: &str, measured: Option<Spread>, target: Target) {
    let Some(measured) = measured else { return };
    let (sign, bound, is_met) = match target {
        AtLeast(least) => ('≥', least, measured.median >= least),
        AtMost(most) => ('≤', most, measured.median <= most),
    };
    let missed = if is_met { "" } else { ", **missed**" };
    println!("| {what} | {measured:.2} | {sign} {bound}{missed} |");
}

pub fn print(group: &str, samples: &Samples) {
    print_head();
    let throughput = |name: &str, baseline: &str, least| {
        let what = format!("Throughput: {name} ÷ {baseline}");
        print_row(&what, samples.throughput(name, baseline), AtLeast(least));
    };
    let ratio = |what: &str, names, figure: fn(Sample) -> f64, most| {
        let measured = samples.paired(names, |[one, other]| figure(one) / figure(other));
        print_row(&format!("{what}: {}", names.join(" ÷ ")), measured, AtMost(most));
    };
    let calls = |name: &str, most| {
        let measured = samples.paired([name], |[it]| 100.0 * it.calls);
        print_row(&format!("Redis calls for 100 requests: {name}"), measured, AtMost(most));
    };
    let added = |name: &str, baseline: &str, most| {
        let measured = samples.paired([NONE, name, baseline], |[none, one, other]| {
            (one.p50 - none.p50) / (other.p50 - none.p50)
        });
        print_row(&format!("Added p50: {name} ÷ {baseline}"), measured, AtMost(most));
    };
    let round_trips = |what: &str, name: &str, figure: fn(Sample) -> f64, most| {
        let micros = samples.round_trip.unwrap();
        let measured =
            samples.paired([NONE, name], |[none, one]| (figure(one) - figure(none)) / micros);
        let what = format!("Added {what}: {name} ÷ a round trip of {:.1} ms", micros / 1000.0);
        print_row(&what, measured, AtMost(most));
    };
    match group {
        "even" => {
            throughput(OURS, NONE, 0.72);
            throughput(OURS, THEIRS, 1.8);
            throughput(PREFETCH, OURS, 1.0);
            throughput("slidegate, Cluster of three", NONE, 0.65);
            throughput(OURS, "release", 0.95);
            ratio("p99", [OURS, THEIRS], |it| it.p99, 1.0);
        }
        "hot" => {
            throughput(PREFETCH, "no matching policy", 0.92);
            throughput(PREFETCH, THEIRS, 2.0);
            calls(PREFETCH, 2.0);
        }
        "zipf" => ratio("Redis's CPU per request", [PREFETCH, OURS], |it| it.redis, 0.5),
        "flood" => {
            throughput(OURS, THEIRS, 4.0);
            throughput(OURS, "release", 0.95);
            calls(OURS, 1.0);
        }
        "one connection" => {
            added(PREFETCH, THEIRS, 0.15);
            added(PREFETCH, OURS, 0.25);
            added(OURS, THEIRS, 0.6);
        }
        "distant" => {
            round_trips("p99", PREFETCH, |it| it.p99, 1.0);
            round_trips("p50", OURS, |it| it.p50, 1.5);
        }
        "policies" => {
            throughput("50,000 clients", OURS, 0.9);
            throughput("1 of 500 policies", OURS, 0.9);
        }
        "streamed" => throughput("1 ms apart, settle", "1 ms apart", 0.85),
        _ => unreachable!("{group} has no targets"),
    }
}
