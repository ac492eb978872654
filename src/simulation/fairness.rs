//! Steady loads on two Envoys that share one limit, or wait for it. The checker holds them to the
//! promises too, and so to never passing the limit in any span of one period.

use std::ops::Range;

use fastrand::Rng;

use super::request::Request;
use super::rule::Rule;
use super::scenario::{Mode, Scenario};
use super::script_input::is_main_script;
use super::world::World;
use crate::host::caps;

const SECOND: u64 = 1000;

fn rule(algorithm: &'static str, limit: u64) -> Rule {
    let name = "p.r".to_owned();
    Rule { name, algorithm, limit, period: SECOND, on_error: "deny", ..Rule::default() }
}

fn shared() -> Rule {
    Rule { is_shared: true, ..rule("sliding_window", 120) }
}

/// A user's requests at this rate a second, each a little off its time.
fn load(user: u8, rate: u64, during: Range<u64>, rng: &mut Rng) -> Vec<(u64, Request)> {
    let request = |number: u64| {
        let time = during.start + number * SECOND / rate + rng.u64(..4);
        let (envoy, worker) = (rng.usize(..2), rng.usize(..2));
        (time, Request { envoy, worker, user, cost: 1, status: 200, ..Request::default() })
    };
    (0..(during.end - during.start) * rate / SECOND).map(request).collect()
}

/// What happened: each pass's user and time, and the calls to Redis.
struct Played {
    passes: Vec<(u8, u64)>,
    refusals: Vec<(u8, u64)>,
    calls: usize,
}

impl Played {
    fn new(mode: Mode, rules: &[Rule], mut requests: Vec<(u64, Request)>, rng: Rng) -> Self {
        // Without Redis, each Envoy has a limit of its own.
        requests.iter_mut().filter(|_| mode == Mode::Memory).for_each(|(_, it)| it.envoy = 0);
        let scenario = Scenario {
            mode,
            timeout: 100,
            latency: 1,
            envoys: 2,
            workers: 2,
            caps: caps(),
            conflicts: 0,
            is_chained: false,
            editions: [rules.to_vec(), rules.to_vec()],
            requests,
            faults: Vec::new(),
        };
        let mut world = World::new(&scenario, rng);
        world.play().unwrap();
        let exchanges = || world.checker.exchanges.iter();
        let is_call = |commands: &&Vec<_>| {
            commands.iter().any(|words: &Vec<Vec<u8>>| words.len() > 4 && is_main_script(words))
        };
        Self {
            passes: exchanges().filter_map(|it| Some((it.request.user, it.passed?.0))).collect(),
            refusals: exchanges()
                .filter(|it| it.was("refused"))
                .map(|it| (it.request.user, it.arrived))
                .collect(),
            calls: world.calls.iter().map(|it| &it.commands).filter(is_call).count(),
        }
    }

    fn passed(&self, user: usize, during: Range<u64>) -> u64 {
        self.passes.iter().filter(|it| usize::from(it.0) == user && during.contains(&it.1)).count()
            as u64
    }

    /// In each of these periods, within 10% or one request.
    #[track_caller]
    fn assert_shares(&self, expected: &[u64], seconds: Range<u64>, start: u64) {
        for from in seconds.map(|second| start + second * SECOND) {
            let found =
                Vec::from_iter((0..expected.len()).map(|it| self.passed(it, from..from + SECOND)));
            let is_near = |(found, expected): (&u64, &u64)| {
                10 * found.abs_diff(*expected) <= *expected.max(&10)
            };
            assert!(
                found.iter().zip(expected).all(is_near),
                "{found:?} for {expected:?} from {from}"
            );
        }
    }
}

const MODES: [Mode; 4] = [Mode::Standalone, Mode::Cluster, Mode::Ring, Mode::Memory];

#[test]
fn each_tenant_has_its_max_min_share_after_two_periods() {
    let table: [(&[u64], &[u64]); 4] = [
        (&[1000], &[120]),
        (&[1000, 50, 10], &[60, 50, 10]),
        (&[500, 500, 50, 10], &[37, 37, 37, 10]),
        (&[500, 500], &[90, 30]),
    ];
    for (seed, mode) in (0..).zip(MODES) {
        for (offered, expected) in table {
            let mut rng = Rng::with_seed(seed);
            let start = rng.u64(..SECOND);
            let loads = (0..)
                .zip(offered)
                .flat_map(|(user, rate)| load(user, *rate, start..start + 6000, &mut rng));
            let mut requests: Vec<_> = loads.collect();
            // The large model has three times the weight.
            requests
                .iter_mut()
                .for_each(|(_, it)| it.is_large = it.user == 0 && offered.len() == 2);
            println!("{mode:?} {offered:?}");
            Played::new(mode, &[shared()], requests, rng).assert_shares(expected, 2..6, start);
        }
    }
}

#[test]
fn tenants_whose_requests_bunch_after_stalls_leave_a_flood_its_share() {
    let (mut rng, mut stall) = (Rng::with_seed(100), 0);
    let loads =
        (0..).zip([1000, 50, 10]).flat_map(|(user, rate)| load(user, rate, 0..12_000, &mut rng));
    let mut requests: Vec<_> = loads.collect();
    while stall < 12_000 {
        stall += rng.u64(300..1300);
        let late = requests.iter_mut().filter(|it| (stall..stall + 100).contains(&it.0));
        late.for_each(|(time, _)| *time = stall + 100 + (*time - stall) / 10);
    }
    let played = Played::new(Mode::Standalone, &[shared()], requests, rng);
    let found = [0, 1, 2].map(|user| played.passed(user, 2000..12_000));
    assert!(found[0] >= 560 && found[1] >= 450 && found[2] >= 90, "{found:?}");
}

#[test]
fn a_tenant_that_wakes_has_its_share_within_two_periods_and_lends_it_again_when_it_rests() {
    for (seed, wakes) in (0..).zip([2000, 2150, 2500, 2990]) {
        for (rate, expected) in [(500, [60, 60]), (30, [90, 30])] {
            let mut rng = Rng::with_seed(seed);
            let loads =
                [load(0, 1000, 0..10_000, &mut rng), load(1, rate, wakes..wakes + 3100, &mut rng)];
            println!("{rate} at {wakes}");
            let played = Played::new(Mode::Standalone, &[shared()], loads.concat(), rng);
            played.assert_shares(&expected, 2..3, wakes);
            played.assert_shares(&[120, 0], 9..10, 0);
        }
    }
}

#[test]
fn a_tenant_under_its_share_is_not_refused_when_another_begins_to_flood() {
    for (seed, mode) in (0..).zip(MODES) {
        let mut rng = Rng::with_seed(seed);
        let flood = load(0, 1000, 2000 + rng.u64(..SECOND)..7000, &mut rng);
        let loads = [flood, load(1, 40, 0..7000, &mut rng), load(2, 10, 0..7000, &mut rng)];
        let played = Played::new(mode, &[shared()], loads.concat(), rng);
        assert_eq!(played.refusals.iter().find(|(user, _)| *user > 0), None, "{mode:?}");
        played.assert_shares(&[70, 40, 10], 4..7, 0);
    }
}

#[test]
fn tenants_that_wait_for_room_get_their_shares_too() {
    let mut rng = Rng::with_seed(1);
    let loads = [
        load(0, 600, 0..7000, &mut rng),
        load(1, 200, 1500..7000, &mut rng),
        load(2, 10, 0..7000, &mut rng),
    ];
    let played =
        Played::new(Mode::Standalone, &[Rule { wait: 2000, ..shared() }], loads.concat(), rng);
    played.assert_shares(&[55, 55, 10], 4..7, 0);
    assert!(played.refusals.iter().all(|(user, _)| *user < 2));
}

#[test]
fn of_twenty_at_once_five_pass_in_each_second_of_their_wait() {
    for (seed, mode) in (0..).zip(MODES) {
        let mut rng = Rng::with_seed(seed);
        let requests = load(0, 20 * SECOND, 0..1, &mut rng);
        let played =
            Played::new(mode, &[Rule { wait: 2500, ..rule("sliding_window", 5) }], requests, rng);
        let passed =
            [0, 1, 2].map(|second| played.passed(0, second * SECOND..second * SECOND + 100));
        assert_eq!((passed, played.refusals.len()), ([5; 3], 5), "{mode:?}");
    }
}

#[test]
fn a_thousand_that_wait_cost_redis_a_few_calls_for_each_that_is_admitted() {
    for algorithm in ["sliding_window", "fixed_window", "token_bucket", "leaky_bucket", "in_flight"]
    {
        let mut rng = Rng::with_seed(0);
        let mut requests = load(0, 10 * SECOND, 0..100, &mut rng);
        requests.iter_mut().for_each(|(_, it)| it.upstream_takes = SECOND);
        let rule = Rule { wait: 10_000, ..rule(algorithm, 20) };
        let rule = Rule { period: if rule.is_in_flight() { 30_000 } else { SECOND }, ..rule };
        let Played { passes, calls, .. } = Played::new(Mode::Standalone, &[rule], requests, rng);
        println!("{algorithm}: {calls} calls for {}", passes.len());
        assert!(
            passes.len() >= 190 && calls <= 5 * passes.len(),
            "{algorithm}: {calls} for {}",
            passes.len()
        );
    }
}

#[test]
fn so_do_those_that_wait_in_turn_for_a_rate_and_for_a_slot() {
    let mut rng = Rng::with_seed(0);
    let mut requests = load(0, 10 * SECOND, 0..100, &mut rng);
    requests.iter_mut().for_each(|(_, it)| it.upstream_takes = rng.u64(..SECOND));
    let slots = Rule { name: "p.s".to_owned(), period: 30_000, ..rule("in_flight", 11) };
    let rules = [rule("sliding_window", 20), slots].map(|rule| Rule { wait: 10_000, ..rule });
    let Played { passes, calls, .. } = Played::new(Mode::Standalone, &rules, requests, rng);
    assert!(passes.len() >= 160 && calls <= 8 * passes.len(), "{calls} for {}", passes.len());
}
