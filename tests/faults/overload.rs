//! Redis is healthy and the settings are the defaults. Nothing that clients do brings on `on_error`.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::support::audit::RULES;
use crate::support::*;
use crate::used;

const MONTH: &str = "  - { id: month, match: { user: 'paying*' }, rules: [{ segment: [user], limit: 100, calendar: month }] }\n";

/// Users called `paying…` have 100 a month. `policies` come after that.
fn start(section: String, policies: &str) -> Envoy {
    builder(section, policies).start()
}

fn builder(section: String, policies: &str) -> EnvoyBuilder {
    let rules = RULES
        .replace("except: { user: 'strict*' }", "except: { user: ['strict*', 'paying*'] }")
        .replace("query: user }", "query: user }, agent: { header: user-agent }");
    EnvoyBuilder::new(&(section + &rules + MONTH + policies)).edit(answer_in_envoy)
}

/// `attack` sends more than 100 requests as a user, and says how many were admitted. It does so for
/// one that is new, and again when that is used up, while other clients go about their business.
fn withstands(envoy: &Envoy, nodes: &[Redis], attack: impl Fn(&str) -> usize) {
    let load = Load::on(envoy);
    assert_eq!(attack("paying"), 100);
    // Past the second for which the refusal is remembered.
    sleep(1000);
    assert_eq!((attack("paying"), used(envoy, "paying")), (0, 100));
    load.audit(envoy, nodes, Exceptions::default());
    assert_eq!(envoy.metric(&["slidegate_redis_errors_total"]), 0);
}

fn burst(envoy: &Envoy, user: &str) -> usize {
    let [admitted, refused, failed] =
        Burst::start(envoy, 4, 1000, &[format!("/?user={user}")]).finish();
    assert_eq!((admitted + refused, failed), (4000, 0));
    admitted
}

fn admitted(tally: &Tally) -> usize {
    assert!(tally.keys().all(|status| [200, 429].contains(status)), "{tally:?}");
    tally.get(&200).copied().unwrap_or(0)
}

#[test]
fn four_thousand_streams_at_once_in_every_mode() {
    let (single, ring, cluster) =
        ([Redis::start()], [(); 3].map(|()| Redis::start()), Cluster::start());
    let modes: [(_, &[Redis]); 3] = [
        (single[0].section(""), &single),
        (section(ring.iter().map(|it| it.port), "mode: ring"), &ring),
        (cluster.section(""), &cluster.nodes),
    ];
    for (section, nodes) in modes {
        let envoy = start(section, "");
        withstands(&envoy, nodes, |user| {
            // A thousand more clients, none of whom is refused, so that Redis has real work too.
            let paths: Vec<_> = (0..1000).map(|it| format!("/?user=strict-crowd{it}")).collect();
            let crowd = Burst::start(&envoy, 4, 1000, &paths);
            let admitted = burst(&envoy, user);
            assert_eq!(crowd.finish(), [4000, 0, 0]);
            admitted
        });
        assert!(usage(nodes).iter().all(|(user, used)| !user.contains("crowd") || *used == 8));
    }
}

#[test]
fn eight_workers_with_sixteen_thousand_streams_that_all_need_redis() {
    let redis = [Redis::start()];
    let envoy = builder(redis[0].section(""), "").workers(8).start();
    let paths: Vec<_> = (0..1000).map(|it| format!("/?user=strict-crowd{it}")).collect();
    let load = Load::on(&envoy);
    let answers = [(); 2].map(|()| Burst::start(&envoy, 16, 1000, &paths).finish());
    assert_eq!(answers, [[16_000, 0, 0], [4000, 12_000, 0]]);
    load.audit(&envoy, &redis, Exceptions::default());
    assert!(usage(&redis).iter().all(|(user, used)| !user.contains("crowd") || *used == 20));
}

#[test]
fn under_deny_a_burst_is_admitted_up_to_the_limit_and_charged_for_just_that() {
    let redis = Redis::start();
    let envoy = Envoy::start(&(redis.section("") + &RULES.replace("20", "5000")));
    let paths = ["/?user=strict".to_owned()];
    let answers =
        [1, 5].map(|connections| Burst::start(&envoy, connections, 1000, &paths).finish());
    assert_eq!(answers, [[1000, 0, 0], [4000, 1000, 0]]);
    assert_eq!([envoy.upstream.arrivals().len() as u64, used(&envoy, "strict")], [5000; 2]);
}

#[test]
fn two_thousand_connections() {
    let redis = [Redis::start()];
    let envoy = start(redis[0].section(""), "");
    withstands(&envoy, &redis, |user| admitted(&flood(&[&envoy], 2000, 4000, user)));
}

#[test]
fn values_of_58_kb_against_700_patterns() {
    let policy = |number| {
        let matches = match number % 2 {
            0 => format!("path: '/api/*/res{number}/*'"),
            _ => format!("agent: '*bot{number}*'"),
        };
        format!(
            "  - {{ id: p{number}, match: {{ {matches} }}, rules: [{{ segment: [], limit: 0 }}] }}\n"
        )
    };
    let redis = [Redis::start()];
    let envoy = start(redis[0].section(""), &(0..700).map(policy).collect::<String>());
    let (path, agent) = (format!("/api/{}", "res/".repeat(14_500)), "bot".repeat(19_333));
    withstands(&envoy, &redis, |user| {
        let mut clients = [envoy.port; 100].map(Client::new);
        let mut tally = Tally::new();
        for (path, agent) in [(&*path, "a"), ("/", &*agent)] {
            let headers = format!("x-user-id: {user}\r\nuser-agent: {agent}\r\n");
            clients.iter_mut().for_each(|it| it.send(&format!("GET {path}"), headers.as_bytes()));
            clients.iter_mut().for_each(|it| *tally.entry(it.receive().status).or_default() += 1);
        }
        admitted(&tally)
    });
    let found = [
        envoy.get(&format!("{path}res698/x")),
        envoy.with_header(&format!("User-Agent: {agent}699")),
    ];
    assert_eq!(found.map(|it| it.status), [429; 2], "a pattern at the very end is found");
}

/// Runs `test` while each of the threads does `disturb` again and again.
fn disturbed(threads: usize, disturb: impl Fn() + Sync, test: impl FnOnce()) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let _even_on_a_panic = Stop(&is_over);
        for _ in 0..threads {
            scope.spawn(|| {
                while !is_over.load(Ordering::Relaxed) {
                    disturb();
                }
            });
        }
        test();
    });
}

#[test]
fn three_busy_threads_for_each_core() {
    let redis = [Redis::start()];
    let envoy = start(redis[0].section(""), "");
    let threads = 3 * std::thread::available_parallelism().unwrap().get();
    disturbed(threads, std::hint::spin_loop, || withstands(&envoy, &redis, |it| burst(&envoy, it)));
}

#[test]
fn envoy_is_stopped_for_300_ms_again_and_again() {
    let redis = [Redis::start()];
    let envoy = start(redis[0].section(""), "");
    let stop_and_go = || {
        envoy.process.signal("STOP");
        sleep(300);
        envoy.process.signal("CONT");
        sleep(50);
    };
    disturbed(1, stop_and_go, || withstands(&envoy, &redis, |user| burst(&envoy, user)));
}
