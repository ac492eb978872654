//! Bans, in the script and in its twin.

use super::twin_bench::{Bench, START};
use crate::algorithm::{Algorithm, Fit};
use crate::policy::Check;
use crate::store::Intent;
use crate::testing::check;
use crate::time::Millis;

const DAY: u64 = Millis::DAY.0;

/// One request in each `period`.
fn banning(key: &str, period: u64) -> Check {
    let lengths = [Millis(1000), Millis(5000)].into();
    check(key, Algorithm::SlidingWindow, 1, period, 1).with_ban(Some(&lengths))
}

fn banned(wait: u64, is_new: bool) -> Fit {
    Fit::Banned { wait: Millis(wait), is_new }
}

#[test]
fn a_ban_outlasts_the_window_grows_repeats_and_is_forgotten_a_day_after_its_end() {
    let mut bench = Bench::new();
    for (time, expected) in [
        (0, Fit::AT_ONCE),
        (10, banned(1000, true)),
        (1009, banned(1, false)),
        (1010, Fit::AT_ONCE),
        (1020, banned(5000, true)),
        (6019 + DAY, Fit::AT_ONCE),
        (6019 + DAY, banned(5000, true)),
        (11_019 + 2 * DAY, Fit::AT_ONCE),
        (11_019 + 2 * DAY, banned(1000, true)),
    ] {
        bench.now = START + time;
        assert_eq!(bench.charge(&banning("k", 100)).fit, expected, "at {time}");
    }
}

#[test]
fn the_wait_is_the_counters_where_that_is_longer() {
    let (mut bench, check) = (Bench::new(), banning("k", 60_000));
    assert_eq!([(); 2].map(|()| bench.charge(&check).fit), [Fit::AT_ONCE, banned(60_000, true)]);
    bench.now += 60_000;
    assert_eq!(bench.charge(&check).fit, Fit::AT_ONCE);
}

#[test]
fn a_request_that_is_refused_in_any_case_starts_no_ban_and_a_banned_one_spends_nothing() {
    let mut bench = Bench::new();
    let (full, other) = (banning("full", 100), banning("other", 100));
    let plain = check("plain", Algorithm::SlidingWindow, 1, 100, 1);
    bench.batch(&[(vec![full.clone(), other.clone(), plain.clone()], Intent::Charge)]);
    bench.charge(&other);
    let too_costly = Check { cost: 2, ..banning("costly", 100) };
    for second in [&plain, &other, &too_costly] {
        let results = bench.batch(&[(vec![full.clone(), second.clone()], Intent::ChargeOrBan)]);
        assert_eq!(results[0][0].0.fit, Fit::After(Millis(100)), "{second:?}");
    }
    bench.now += 100;
    bench.batch(&[(vec![plain.clone(), other], Intent::ChargeOrBan)]);
    assert_eq!(bench.ask(&plain).used, 0);
}
