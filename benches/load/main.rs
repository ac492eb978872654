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

use std::collections::BTreeMap;

use cases::{GROUPS, Group};
use samples::{Sample, Samples};
use setups::Stage;

/// Passes that do not count.
const WARM_UP: usize = 2;

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|it| it != "--bench").collect();
    let rounds = arguments.iter().find_map(|it| it.strip_prefix("rounds="));
    let rounds = rounds.map_or(9, |it| it.parse().expect("rounds is a number"));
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
    let mut rng = fastrand::Rng::with_seed(1);
    let mut passes = BTreeMap::<_, Vec<_>>::new();
    for pass in 0..WARM_UP + rounds * group.load.passes {
        rng.shuffle(&mut cases);
        for case in &cases {
            let sample = stage.measure(case, pass);
            passes.entry(case.name).or_default().extend((pass >= WARM_UP).then_some(sample));
        }
    }
    let by_round = |(name, passes): (_, Vec<_>)| {
        (name, passes.chunks(group.load.passes).map(Sample::mean).collect())
    };
    Samples {
        cases: passes.into_iter().map(by_round).collect(),
        round_trip: stage.round_trip_micros(),
    }
}
