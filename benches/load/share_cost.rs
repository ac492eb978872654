//! Redis's CPU for a decision on a counter that tenants share, over that for a plain one.

use slidegate::benchmark::*;

use crate::report::{Report, Spread};
use crate::script_cost::{STEPS, Subject, counter};

const LIMIT: u64 = 10_000;

pub fn print(report: &mut Report, rounds: usize) {
    let head = ["Tenants", "÷ a window for each client", "÷ the same window, unshared", "µs"];
    report.table("Shares", &head);
    for (tenants, batch) in [(10, 1), (10, 16), (1000, 1), (1000, 16)] {
        report.row(&format!("{tenants} tenants, in batches of {batch}"), || {
            let window = |number| counter(number, Algorithm::SlidingWindow, LIMIT);
            let tenant = |number: usize| window(0).with_tenant(format!("team{number:04}"), 1);
            let all: [Vec<_>; 3] = [
                (0..tenants).map(tenant).collect(),
                (0..64).map(window).collect(),
                vec![window(0)],
            ];
            let mut subjects = all.map(|checks| Subject::new(checks, batch));
            let times =
                Vec::from_iter((0..rounds).map(|_| subjects.each_mut().map(|it| it.run(STEPS))));
            let [of_each, unshared] =
                [1, 2].map(|other| Spread::of(times.iter().map(|it| it[0] / it[other])));
            Some(format!(
                "{of_each:.2} | {unshared:.2} | {:.1}",
                Spread::of(times.iter().map(|it| it[0]))
            ))
        });
    }
}
