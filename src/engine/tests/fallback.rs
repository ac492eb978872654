//! What `on_error: local` goes on from, and a key that is not a counter.

use super::host::{Host, PASSED, document};
use crate::testing::{assert_contains, send};
use crate::time::Timestamp;

const TEN_AN_HOUR: [&str; 4] = [
    "{ segment: [user], limit: 10, period: 1h }",
    "{ segment: [user], limit: 10, period: 1h, algorithm: fixed_window }",
    "{ segment: [user], limit: 10, calendar: year }",
    "{ segment: [user], limit: 10, period: 1h, algorithm: token_bucket }",
];

fn admitted_in_outage(host: &mut Host, user: &str) -> usize {
    (0..20).filter(|_| host.status_in_outage(user) == 200).count()
}

#[test]
fn any_worker_admits_only_what_was_left() {
    for rule in TEN_AN_HOUR {
        let mut host = Host::new(&document("", rule));
        for (user, used) in [("a", 10), ("b", 4)] {
            (0..used).for_each(|_| assert_eq!(host.status(user), 200));
        }
        host.change_worker();
        assert_eq!(
            ["a", "b", "c"].map(|it| admitted_in_outage(&mut host, it)),
            [0, 6, 10],
            "{rule}"
        );
    }
}

#[test]
fn a_used_up_client_is_refused_until_the_time_that_redis_gave() {
    for (rule, seconds) in [(TEN_AN_HOUR[0], 3600), (TEN_AN_HOUR[1], 3600), (TEN_AN_HOUR[3], 360)] {
        let mut host = Host::new(&document("", rule));
        (0..11).for_each(|_| _ = host.status("a"));
        // Redis's clock is real, and has moved a little.
        host.pass(1000 * (seconds - 60));
        assert_eq!(host.status_in_outage("a"), 429, "{rule}");
        host.pass(60_000);
        assert_eq!(host.status_in_outage("a"), 200, "{rule}");
    }
}

#[test]
fn refunds_and_resets_are_followed_too() {
    let mut host = Host::new(&document("", &TEN_AN_HOUR[0].replace("1h", "1h, refund_on: 2xx")));
    let streams = [(); 10].map(|()| host.served("a"));
    streams[..3].iter().for_each(|stream| _ = host.respond(*stream, 200));
    (0..10).for_each(|_| _ = host.status("b"));
    host.redis.run("DEL ratelimit:{b}:v1:p.user:sw");
    host.pass(Timestamp::PRECISION.0);
    host.status("b");
    assert_eq!(["a", "b"].map(|user| admitted_in_outage(&mut host, user)), [3, 9]);
}

#[test]
fn a_refund_of_the_fallbacks_own_charge_leaves_what_redis_has_reported_since() {
    for rule in TEN_AN_HOUR {
        let mut host = Host::new(&document("", &rule.replace(" }", ", refund_on: 5xx }")));
        let admitted = [("a", 3, 6), ("b", 8, 6), ("c", 8, 0)].map(|(user, locally, in_redis)| {
            let streams: Vec<_> = (0..locally).map(|_| host.request_in_outage(user)).collect();
            host.pass(2000);
            assert_eq!(host.status("probe"), 200);
            (0..in_redis).for_each(|_| assert_eq!(host.status(user), 200));
            streams.into_iter().for_each(|stream| _ = host.respond(stream, 500));
            admitted_in_outage(&mut host, user)
        });
        // A bucket's refund leaves out what has refilled since the charge.
        let left = if rule.contains("bucket") { [4, 3, 9] } else { [4, 4, 10] };
        assert_eq!(admitted, left, "{rule}");
    }
}

#[test]
fn a_reading_that_comes_out_of_order_lowers_nothing() {
    let wall_shifts = [
        ("the clocks agree", 0, 0),
        ("the newer readings get a wall clock that lags", -1, 1),
        ("the worker is paused between reading its two clocks", 0, 5),
        ("the wall clock is set back", -60_000, 0),
    ];
    for (case, before_newer, before_older) in wall_shifts {
        let mut host = Host::new(&document("", TEN_AN_HOUR[0]));
        host.request("a");
        let call = host.call();
        let replies = send(&call, host.redis.port);
        host.shift_wall(before_newer);
        (0..9).for_each(|_| _ = host.status("a"));
        host.pass(1);
        host.shift_wall(before_older);
        host.reply(call.id, Ok(&replies));
        assert_eq!(admitted_in_outage(&mut host, "a"), 0, "{case}");
    }
}

#[test]
fn of_the_readings_in_one_run_the_highest_is_kept() {
    for rule in TEN_AN_HOUR {
        let mut host = Host::new(&document("", rule));
        let calls = [(); 4].map(|()| {
            host.request("a");
            let call = host.call();
            (call.id, send(&call, host.redis.port))
        });
        calls.iter().rev().for_each(|(call, replies)| host.reply_in_turn(*call, Ok(replies)));
        host.run();
        assert_eq!(admitted_in_outage(&mut host, "a"), 6, "{rule}");
    }
}

#[test]
fn a_refund_in_redis_does_not_take_back_what_the_fallback_has_admitted() {
    let rule = "{ segment: [user], limit: 1, period: 1h, refund_on: 5xx }";
    let mut host = Host::new(&document("", rule));
    assert_eq!(host.status_in_outage("a"), 200);
    let refunded = host.served("a");
    host.pass(5);
    host.respond(refunded, 500);
    host.serve();
    assert_eq!(host.status_in_outage("a"), 429);
}

#[test]
fn a_second_outage_does_not_give_the_same_room_again() {
    let mut host = Host::new(&document("", TEN_AN_HOUR[0]));
    let admitted = [(); 2].map(|()| {
        host.pass(2000);
        assert_eq!(host.status("a"), 200);
        admitted_in_outage(&mut host, "a")
    });
    assert_eq!(admitted, [9, 0]);
}

#[test]
fn a_client_that_uses_redis_up_after_an_outage_is_known_to_be_used_up_from_then() {
    let mut host = Host::new(&document("", TEN_AN_HOUR[0]));
    assert_eq!(admitted_in_outage(&mut host, "a"), 10);
    host.pass(50 * 60_000);
    (0..10).for_each(|_| assert_eq!(host.status("a"), 200));
    host.pass(11 * 60_000);
    assert_eq!(admitted_in_outage(&mut host, "a"), 0);
}

#[test]
fn a_request_with_a_short_period_erases_nothing_that_a_longer_one_sees() {
    let rule = "{ segment: [], limit: 10, period: { by: user, cases: { b: 1ms }, default: 1h } }";
    let mut host = Host::new(&document("", rule));
    (0..9).for_each(|_| assert_eq!(host.status("a"), 200));
    host.pass(1000);
    // Redis's clock is real.
    std::thread::sleep(std::time::Duration::from_millis(5));
    assert_eq!((host.status("b"), admitted_in_outage(&mut host, "a")), (200, 0));
}

#[test]
fn of_a_large_limit_less_than_a_hundredth_is_missed() {
    let mut host = Host::new(&document("", &TEN_AN_HOUR[0].replace("10,", "1000,")));
    let known = [9, 1].map(|more| {
        (0..more).for_each(|_| _ = host.status("a"));
        host.used_locally("a")
    });
    assert_eq!(known, [1, 10]);
}

#[test]
fn a_key_that_is_not_a_counter_fails_only_its_own_client_and_the_log_names_it() {
    for rule in TEN_AN_HOUR {
        let mut host = Host::new(&document("on_error: deny", rule));
        host.served("a");
        let key = host.redis.keys().remove(0);
        for damage in ["SET # 0", "RPUSH # x", "ZADD # 1 x", "SET # \u{cf}"] {
            host.redis.run(&format!("DEL {key}"));
            host.redis.run(&damage.replace('#', &key));
            let streams = ["b", "a", "c"].map(|user| host.arrive(user));
            host.run();
            host.serve();
            assert_eq!(streams.map(|it| host.answer(it)), [PASSED, Some(503), PASSED], "{damage}");
        }
        assert_contains(&host.log, &format!("{key} is not a counter"));
        assert_contains(&host.log, "delete the key with DEL");
        assert_eq!(["wrong_type", "UnsettledCharge"].map(|it| host.count(it)), [4, 0]);
    }
}

#[test]
fn a_fixed_window_that_a_refund_has_emptied_does_not_close_on_the_fallbacks_charges() {
    let rule = "{ segment: [user], algorithm: fixed_window, limit: 2, period: 9m, refund_on: 5xx }";
    let mut host = Host::new(&document("on_error: local", rule));
    let refunded = host.served("a");
    host.respond(refunded, 500);
    host.serve();
    assert_eq!([(); 2].map(|()| host.status_in_outage("a")), [200, 200]);
    host.pass(5);
    assert_eq!(host.status_in_outage("a"), 429);
}
