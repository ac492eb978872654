//! Slots in flight, in the script and in its twin.

use fastrand::Rng;

use super::twin_bench::Bench;
use crate::algorithm::{Algorithm, MAX_COUNT, Receipt};
use crate::policy::Check;
use crate::store::{Change, Intent};
use crate::testing::check;

fn slots(limit: u64, expire_after: u64) -> Check {
    check("k", Algorithm::InFlight, limit, expire_after, 1)
}

fn renew(bench: &mut Bench, check: &Check, held: Option<Receipt>) -> Receipt {
    bench.batch(&[(vec![check.clone()], Intent::Renew(held))])[0][0].1.unwrap()
}

#[test]
fn the_count_is_that_of_the_live_streams_and_of_those_that_died_within_the_expiry() {
    let (mut bench, mut rng, check) = (Bench::new(), Rng::with_seed(1), slots(10, 1000));
    // Each live stream's receipt and last renewal, and the last renewal of each dead one.
    let (mut live, mut dead, mut refused) = (Vec::<(Receipt, u64)>::new(), Vec::new(), 0);
    for _ in 0..2000 {
        bench.now += rng.u64(..60);
        let now = bench.now;
        for (receipt, renewed) in live.iter_mut().filter(|(_, renewed)| now >= renewed + 250) {
            (*receipt, *renewed) = (renew(&mut bench, &check, Some(*receipt)), now);
        }
        match rng.u8(..10) {
            ..3 if !live.is_empty() => {
                bench.refund(&check, live.swap_remove(rng.usize(..live.len())).0)
            }
            3 if !live.is_empty() => dead.push(live.swap_remove(rng.usize(..live.len())).1),
            _ => match bench.charge_for_receipt(&check).1 {
                Some(receipt) => live.push((receipt, now)),
                None => refused += 1,
            },
        }
        dead.retain(|renewed| now < renewed + 1000);
        let used = bench.ask(&check).used as usize;
        assert!(
            (live.len()..=live.len() + dead.len()).contains(&used) && used <= 10,
            "{used} at {now}"
        );
    }
    assert!(refused > 100);
    live.into_iter().for_each(|(receipt, _)| bench.refund(&check, receipt));
    bench.now += 1000;
    assert_eq!((bench.ask(&check).used, bench.redis.server.keys()), (0, vec!["now".to_owned()]));
}

#[test]
fn a_slot_that_has_lapsed_or_was_reset_frees_no_other_and_is_taken_again_by_its_renewal() {
    let (mut bench, check) = (Bench::new(), slots(1, 8000));
    for is_reset in [false, true] {
        bench.clear();
        let stale = bench.charge_for_receipt(&check).1.unwrap();
        if is_reset {
            bench.amend(&check, stale, Change::Clear);
        }
        bench.now += if is_reset { 1 } else { 8000 };
        assert!(!bench.charge(&check).refuses());
        bench.refund(&check, stale);
        assert_eq!(bench.ask(&check).used, 1);
        renew(&mut bench, &check, Some(stale));
        assert_eq!(bench.ask(&check).used, 2);
    }
}

#[test]
fn a_counter_is_small_at_any_limit_and_however_its_expiry_changes() {
    let mut bench = Bench::new();
    for step in 1..=200 {
        bench.now += 1;
        bench.charge(&Check { cost: MAX_COUNT / 200, ..slots(MAX_COUNT, 8000 * step) });
    }
    assert_eq!(bench.ask(&slots(MAX_COUNT, 1000)).used, MAX_COUNT);
    assert!(bench.redis.server.get::<u64>("STRLEN k") <= 17 * 18);
}

#[test]
fn a_lowered_expiry_holds_for_new_slots_while_an_old_one_is_open() {
    let mut bench = Bench::new();
    bench.charge(&slots(9, 86_400_000));
    bench.charge(&slots(9, 1000));
    bench.now += 1000;
    assert_eq!(bench.ask(&slots(9, 1000)).used, 1);
}
