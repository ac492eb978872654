//! Each algorithm's behaviour as a table: time, cost, and what must happen.

use super::twin_bench::{Bench, START, wait};
use crate::algorithm::{Algorithm, Calendar, Fit, Unit};
use crate::testing::check;
use crate::time::Millis;

#[derive(Debug, PartialEq)]
enum Expect {
    Go,
    GoAfter(u64),
    Wait(u64),
}
use Expect::{Go, GoAfter, Wait};

fn run(algorithm: Algorithm, limit: u64, period: u64, steps: &[(u64, u64, Expect)]) {
    let mut bench = Bench::new();
    for (time, cost, expected) in steps {
        bench.now = START + time;
        let found = match bench.charge(&check("k", algorithm, limit, period, *cost)).fit {
            Fit::AT_ONCE => Go,
            Fit::Now { delay } => GoAfter(delay.0),
            Fit::After(wait) => Wait(wait.0),
            other => panic!("{other:?} at {time}"),
        };
        assert_eq!(found, *expected, "at {time}");
    }
}

#[test]
fn a_sliding_window_returns_each_permit_one_period_later() {
    let steps = [
        (0, 1, Go),
        (900, 2, Go),
        (999, 1, Wait(1)),
        (1000, 1, Go),
        (1001, 2, Wait(899)),
        (1900, 2, Go),
    ];
    run(Algorithm::SlidingWindow, 3, 1000, &steps);
}

#[test]
fn a_clock_that_steps_back_frees_nothing() {
    let steps = [(5000, 1, Go), (4100, 1, Go), (4500, 1, Wait(1500)), (6000, 2, Go)];
    run(Algorithm::SlidingWindow, 2, 1000, &steps);
}

#[test]
fn a_clock_that_steps_back_an_hour_costs_a_period_at_most() {
    let (before, after) = (7_200_000, 3_600_000);
    let algorithms =
        [Algorithm::SlidingWindow, Algorithm::FixedWindow, Algorithm::TokenBucket { burst: 5 }];
    for algorithm in algorithms {
        let steps = [(before, 5, Go), (after, 5, Wait(1000)), (after + 1000, 5, Go)];
        run(algorithm, 5, 1000, &steps);
    }
    let steps = [(before, 2, Go), (after, 1, GoAfter(400)), (after + 1000, 1, Go)];
    run(Algorithm::LeakyBucket { queue: 5 }, 5, 1000, &steps);
    // A dead Envoy's slots.
    let steps = [(before, 5, Go), (after, 1, Wait(1000)), (after + 1000, 5, Go)];
    run(Algorithm::InFlight, 5, 1000, &steps);

    let mut bench = Bench::new();
    let banning =
        check("k", Algorithm::SlidingWindow, 1, 1000, 1).with_ban(Some(&[Millis(9000)].into()));
    let waits = [before, before, after, after + 9000].map(|time| {
        bench.now = START + time;
        wait(bench.charge(&banning))
    });
    assert_eq!(waits, [None, Some(9000), Some(9000), None]);
}

#[test]
fn a_fixed_window_opens_at_the_first_request() {
    let steps =
        [(300, 1, Go), (1200, 2, Go), (1299, 1, Wait(1)), (1300, 3, Go), (1400, 1, Wait(900))];
    run(Algorithm::FixedWindow, 3, 1000, &steps);
}

#[test]
fn a_token_bucket_saves_up_to_its_burst() {
    let steps = [
        (0, 5, Go),
        (0, 1, Wait(334)),
        (334, 1, Go),
        (334, 2, Wait(666)),
        (60_000, 5, Go),
        (60_000, 1, Wait(334)),
    ];
    run(Algorithm::TokenBucket { burst: 5 }, 3, 1000, &steps);
}

#[test]
fn a_leaky_bucket_gives_out_even_turns_and_refuses_the_overflow() {
    let steps = [
        (0, 1, Go),
        (0, 1, GoAfter(100)),
        (10, 1, GoAfter(190)),
        (20, 1, Wait(80)),
        (100, 1, GoAfter(200)),
    ];
    run(Algorithm::LeakyBucket { queue: 2 }, 10, 1000, &steps);
}

#[test]
fn a_leaky_bucket_holds_nobody_above_a_minute() {
    let steps =
        [(0, 1, Go), (0, 1, GoAfter(40_000)), (0, 1, Wait(20_000)), (20_000, 1, GoAfter(60_000))];
    run(Algorithm::LeakyBucket { queue: 9 }, 1, 40_000, &steps);
}

#[test]
fn a_longer_period_sees_the_history_that_a_shorter_one_shares_the_key_with() {
    let mut bench = Bench::new();
    let window = |period| check("k", Algorithm::SlidingWindow, 5, period, 1);
    bench.charge(&window(10_000));
    bench.now += 5000;
    assert_eq!(bench.charge(&window(1000)).used, 1);
    bench.now += 2000;
    assert_eq!(bench.charge(&window(10_000)).used, 3);
}

#[test]
fn calendar_windows_end_on_real_boundaries() {
    let mut bench = Bench::new();
    let time =
        |text: &str| format!("{text}Z").parse::<jiff::Timestamp>().unwrap().as_millisecond() as u64;
    for (unit, first_request, boundary) in [
        (Unit::Minute, "2096-05-05T10:20:59.999", "2096-05-05T10:21:00"),
        (Unit::Hour, "2096-05-05T23:00:00", "2096-05-06T00:00:00"),
        (Unit::Day, "2096-02-28T12:00:00", "2096-02-29T00:00:00"),
        (Unit::Week, "2096-01-01T23:59:59", "2096-01-02T00:00:00"),
        (Unit::Week, "2096-12-31T00:00:00", "2097-01-07T00:00:00"),
        (Unit::Month, "2096-02-01T00:00:00", "2096-03-01T00:00:00"),
        (Unit::Month, "2097-02-10T00:00:00", "2097-03-01T00:00:00"),
        (Unit::Month, "2100-02-28T00:00:00", "2100-03-01T00:00:00"),
        (Unit::Month, "2096-04-30T23:00:00", "2096-05-01T00:00:00"),
        (Unit::Month, "2096-12-31T23:59:59", "2097-01-01T00:00:00"),
        (Unit::Year, "2096-01-01T00:00:00", "2097-01-01T00:00:00"),
        (Unit::Year, "2100-12-31T23:59:59.999", "2101-01-01T00:00:00"),
    ] {
        bench.clear();
        let check = check("k", Algorithm::Calendar(Calendar::plain(unit)), 1, unit.longest().0, 1);
        bench.now = time(first_request);
        assert_eq!(
            bench.charge(&check).reset.0,
            time(boundary) - bench.now,
            "{unit:?} from {first_request}"
        );
        bench.now = time(boundary) - 1;
        assert_eq!(wait(bench.charge(&check)), Some(1));
        bench.now += 1;
        assert!(!bench.charge(&check).refuses());
    }
}
