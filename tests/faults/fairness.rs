//! Shares and waits in real time, on two Envoys. The period is long, so that a stall is a small part of it.

use std::thread::scope;
use std::time::{Duration, Instant};

use crate::support::*;

const PERIOD: u64 = 3000;

fn start(rule: &str) -> (Store, Vec<Envoy>) {
    let store = Store::standalone();
    let document = format!(
        "attributes: {{ row: {{ header: row }}, team: {{ header: team }}, weight: {{ header: weight }} }}
policies: [{{ id: p, rules: [{{ segment: [row], period: {PERIOD}ms, {rule} }}] }}]"
    );
    let envoys = store.envoys(&document, |_| {});
    (store, envoys)
}

/// Sends this many in each period, from the first to the fifth. Returns how many of those in each passed.
fn offer(envoys: &[Envoy], headers: &str, rate: u64, first: u64, start: Instant) -> [u64; 5] {
    let (mut clients, mut passed) =
        (Vec::from_iter(envoys.iter().map(|it| Client::new(it.port))), [0; 5]);
    for number in first * rate..5 * rate {
        let due = start + Duration::from_micros(1000 * PERIOD * number / rate);
        std::thread::sleep(due.saturating_duration_since(now()));
        let status = clients[number as usize % 2].request("GET /", headers.as_bytes()).status;
        assert!([200, 429].contains(&status), "{status}");
        passed[(number / rate) as usize] += u64::from(status == 200);
    }
    passed
}

#[test]
fn each_tenant_has_its_share_after_two_periods() {
    let (_store, envoys) = start("limit: 120, share: team, weight: { from: weight }");
    // What a tenant offers in a period, its weight, the period in which it starts, and what it should get.
    let rows: [&[[u64; 4]]; 5] = [
        &[[1000, 1, 0, 120]],
        &[[1000, 1, 0, 60], [50, 1, 0, 50], [10, 1, 0, 10]],
        &[[500, 1, 0, 37], [500, 1, 0, 37], [50, 1, 0, 37], [10, 1, 0, 10]],
        &[[500, 3, 0, 90], [500, 1, 0, 30]],
        &[[1000, 1, 0, 60], [100, 1, 1, 60]],
    ];
    let (start, envoys) = (now(), &envoys);
    let found: Vec<Vec<_>> = scope(|scope| {
        let spawn = |row: usize, (team, &[rate, weight, first, _]): (usize, &[u64; 4])| {
            let headers = format!("row: {row}\r\nteam: {team}\r\nweight: {weight}\r\n");
            scope.spawn(move || offer(envoys, &headers, rate, first, start))
        };
        let threads = (0..)
            .zip(rows)
            .map(|(row, all)| Vec::from_iter(all.iter().enumerate().map(|it| spawn(row, it))));
        Vec::from_iter(threads)
            .into_iter()
            .map(|row| row.into_iter().map(|it| it.join().unwrap()).collect())
            .collect()
    });
    println!("{found:?}");
    for (row, found) in rows.iter().zip(&found) {
        let settled = 2 + row.iter().map(|it| it[2]).max().unwrap() as usize;
        for ([.., expected], passed) in row.iter().zip(found) {
            let (sum, periods) = (passed[settled..].iter().sum::<u64>(), 5 - settled as u64);
            assert!(
                10 * sum.abs_diff(expected * periods) <= expected * periods,
                "{found:?} for {row:?}"
            );
        }
    }
}

#[test]
fn of_twenty_at_once_five_pass_in_each_period_of_their_wait() {
    let (_store, envoys) = start(&format!("limit: 5, wait: {}ms", 5 * PERIOD / 2));
    let start = now();
    let mut answers: Vec<_> = scope(|scope| {
        let ask = |port| {
            (
                Client::new(port).request("GET /", b"row: a\r\n").status,
                start.elapsed().as_millis() as u64,
            )
        };
        let ports = envoys.iter().map(|it| it.port).cycle().take(20);
        let threads = Vec::from_iter(ports.map(|port| scope.spawn(move || ask(port))));
        threads.into_iter().map(|it| it.join().unwrap()).collect()
    });
    answers.sort_unstable();
    println!("{answers:?}");
    let periods = Vec::from_iter(answers.iter().filter(|it| it.0 == 200).map(|it| it.1 / PERIOD));
    assert_eq!(periods, [[0; 5], [1; 5], [2; 5]].concat(), "{answers:?}");
    assert!(answers[15..].iter().all(|it| it.0 == 429), "{answers:?}");
}

#[test]
fn a_thousand_that_wait_cost_redis_a_few_calls_for_each_that_is_admitted() {
    for shape in ["algorithm: sliding_window", "algorithm: token_bucket, burst: 10"] {
        let (store, envoys) = start(&format!("limit: 500, wait: 60s, {shape}"));
        let before = store.scripts_run();
        let bursts =
            Vec::from_iter(envoys.iter().map(|it| Burst::start(it, 8, 100, &["/".into()])));
        bursts.into_iter().for_each(|burst| assert_eq!(burst.finish(), [800, 0, 0]));
        let waited: u64 = envoys.iter().map(|it| it.metric(&["slidegate_waited_total"])).sum();
        let calls = store.scripts_run() - before;
        println!("{shape}: {calls} calls, and {waited} waited");
        assert!(waited >= 1000 && calls <= 4 * waited, "{calls} calls, and {waited} waited");
    }
}
