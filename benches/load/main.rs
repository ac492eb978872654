//! The benchmark. `docs/performance.md` has the method.
//!
//! Arguments: `rounds=N`, and words. Only the rows that have all of the words, in their name or in
//! their table's title, are measured.

#[path = "../../tests/support/mod.rs"]
mod support;

mod cores;
mod figures;
mod peers;
mod report;
mod script_cost;
mod setups;
mod share_cost;
mod targets;
mod trials;
mod wrk;

use report::Report;
use trials::Trials;

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|it| it != "--bench").collect();
    let rounds = arguments.iter().find_map(|it| it.strip_prefix("rounds="));
    let rounds = rounds.map_or(5, |it| it.parse().expect("rounds is a number"));
    let mut report = Report::new(arguments.iter().filter(|it| !it.starts_with("rounds=")));

    let mut trials = Trials::new(rounds);
    figures::print(&mut report, &mut trials);
    script_cost::print(&mut report, rounds);
    share_cost::print(&mut report, rounds);
    targets::print(&mut report, &mut trials);
    assert!(report.has_rows, "no row has all of these words: {arguments:?}");
}
