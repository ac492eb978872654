//! The benchmark. `docs/performance.md` has the method.
//!
//! Arguments: `rounds=N`, `seconds=N`, and parts of the names of the cases to run.

#[path = "../../tests/support/mod.rs"]
mod support;

mod cases;
mod chart;
mod llm_server;
mod report;
mod samples;
mod script_cost;
mod setups;
mod wrk;

use std::collections::BTreeMap;

use cases::{CASES, Case};
use setups::Stage;

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|it| it != "--bench").collect();
    let setting = |name: &str, default| {
        arguments
            .iter()
            .find_map(|it| it.strip_prefix(name))
            .map_or(default, |it| it.parse().unwrap())
    };
    let (rounds, seconds) = (setting("rounds=", 11), setting("seconds=", 2));
    let filters: Vec<_> = arguments.iter().filter(|it| !it.contains('=')).collect();
    let is_wanted = |name: &str| filters.is_empty() || filters.iter().any(|it| name.contains(*it));

    let mut stage = Stage::new();
    let mut cases: Vec<&Case> =
        CASES.iter().filter(|it| is_wanted(it.name) && stage.prepare(it)).collect();
    let mut samples = BTreeMap::<_, Vec<_>>::new();
    let mut rng = fastrand::Rng::with_seed(1);
    // Round 0 warms everything up, and does not count.
    for round in 0..=rounds {
        eprintln!("round {round} of {rounds}");
        rng.shuffle(&mut cases);
        for case in &cases {
            let sample = stage.measure(case, seconds);
            samples.entry(case.name).or_default().extend((round > 0).then_some(sample));
        }
    }
    report::print_cases(&samples);
    report::print_targets(&samples, stage.round_trip_micros());
    chart::write(&samples);
    drop(stage);
    if is_wanted("script") {
        script_cost::print(rounds);
    }
    if is_wanted("start") {
        setups::print_start_cost(rounds);
    }
}
