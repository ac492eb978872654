//! The benchmark. `docs/performance.md` has the method.
//!
//! Arguments: `rounds=N`, and the names of the groups to run, among them `script` and `start`.

#[path = "../../tests/support/mod.rs"]
mod support;

mod cases;
mod chart;
mod llm_server;
mod peers;
mod report;
mod samples;
mod script_cost;
mod setups;
mod start_cost;
mod targets;
mod wrk;

use cases::{GROUPS, Group};
use samples::Samples;
use setups::Stage;

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|it| it != "--bench").collect();
    let rounds = arguments.iter().find_map(|it| it.strip_prefix("rounds="));
    let rounds = rounds.map_or(31, |it| it.parse().expect("rounds is a number"));
    let names: Vec<_> = arguments.iter().filter(|it| !it.starts_with("rounds=")).collect();
    let known: Vec<_> = GROUPS.iter().map(|it| it.name).chain(["script", "start"]).collect();
    assert!(names.iter().all(|it| known.contains(&it.as_str())), "the groups are {known:?}");
    let is_wanted = |name: &str| names.is_empty() || names.iter().any(|it| *it == name);

    let mut results = Vec::new();
    for group in GROUPS.iter().filter(|group| is_wanted(group.name)) {
        let samples = measure(group, rounds);
        report::print_cases(group, &samples);
        targets::print(group.name, &samples);
        results.push((group, samples));
    }
    chart::write(&results);
    if is_wanted("script") {
        script_cost::print(rounds);
    }
    if is_wanted("start") {
        start_cost::print(rounds);
    }
}

fn measure(group: &Group, rounds: usize) -> Samples {
    let mut stage = Stage::new(group.load);
    let mut cases: Vec<_> = group.cases.iter().filter(|case| stage.prepare(case)).collect();
    let (mut samples, mut rng) = (Samples::default(), fastrand::Rng::with_seed(1));
    // The first two rounds warm everything up, and do not count.
    for round in 0..rounds + 2 {
        rng.shuffle(&mut cases);
        for case in &cases {
            let sample = stage.measure(case, round);
            samples.cases.entry(case.name).or_default().extend((round >= 2).then_some(sample));
        }
    }
    samples.round_trip = stage.round_trip_micros();
    samples
}
