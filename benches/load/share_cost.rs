//! Redis's CPU for a decision on a counter that tenants share, over that for a plain one.

use slidegate::benchmark::*;

use crate::report::{Report, Spread};
use crate::script_cost::{STEPS, Subject, counter};

pub fn print(report: &mut Report, rounds: usize) {
    let head = ["Tenants", "÷ a window for each client", "÷ the same window, unshared", "µs"];
    report.table("Shares", &head);
    let rows = [10, 1000].map(|it| [(it, 10_000, 1), (it, 10_000, 16), (it, 120, 1)]);
    for (tenants, limit, batch) in rows.concat() {
        report.row(&format!("{tenants} on a limit of {limit}, in batches of {batch}"), || {
            let window = |number| counter(number, Algorithm::SlidingWindow, limit);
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
