//! What the release stored under a credential in clear is whole after `slidegate migrate`.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use crate::support::*;
use crate::{RULES, envoy_of, policies};

const MONTH: (&str, &str) = ("month", "limit: 100000, calendar: month");
const BANNING: (&str, &str) = ("banning", "limit: 1, period: 1s, ban: [1h, 1d]");

/// The release shows this attribute.
fn by_key(rules: impl IntoIterator<Item = (&'static str, &'static str)>) -> String {
    let rules =
        rules.into_iter().map(|(name, rule)| (name, format!("{rule}, cost: {{ from: cost }}")));
    policies(rules).replace("x-user-id", "x-api-key")
}

fn headers(client: usize, rule: &str, cost: usize) -> String {
    format!("x-api-key: s3cret/{client} é\r\nx-rule: {rule}\r\nx-cost: {cost}\r\n")
}

fn spend(envoy: &Envoy, client: usize, rule: &str, cost: usize) -> Response {
    Client::new(envoy.port).request("GET /", headers(client, rule, cost).as_bytes())
}

fn ban(envoy: &Envoy, client: usize) {
    eventually("it is banned", || spend(envoy, client, "banning", 1).status == 429);
}

#[track_caller]
fn assert_banned(envoy: &Envoy, client: usize) {
    let wait = spend(envoy, client, "banning", 1).number("retry-after");
    assert!((3000..=3600).contains(&wait), "{wait}");
}

#[track_caller]
fn assert_only_digests(keys: &[String]) {
    let pattern =
        regex::Regex::new(r"^(new-)?ratelimit:\{#[0-9a-f]{32}\}:v1:[a-z.]+:[a-z]+$").unwrap();
    let is_stray = |key: &&String| !pattern.is_match(key);
    assert_eq!(keys.iter().find(is_stray), None);
}

/// Today's policy, from the release's.
type Change = fn(&str) -> String;

/// None but that of the defaults; and a new prefix, new names and a new algorithm with it.
const CHANGES: [Change; 2] = [str::to_owned, |policy| {
    (policy
        .replace("redis: {", "redis: { key_prefix: 'new-ratelimit:',")
        .replace("{ id: ", "{ id: new."))
    .replace("calendar: month", "period: 31d")
}];

/// The release's Envoy, and today's.
fn start(store: &Store, policy: &str, change: Change) -> [Envoy; 2] {
    let policy = store.section.clone() + policy;
    let builds = [(Build::Release, policy.clone()), (Build::Current, change(&policy))];
    builds.map(|(build, policy)| match envoy_of(build, &policy) {
        envoy if store.section.contains("failover") => envoy.await_primaries(1),
        envoy => envoy.await_redis(),
    })
}

#[test]
fn every_algorithm_and_a_ban_are_added_to_the_new_keys_in_every_mode() {
    const CLIENTS: usize = 12;
    let slots = ("slots", "algorithm: in_flight, limit: 10");
    for store in [Store::standalone, Store::cluster, Store::ring, Store::failover].map(|it| it()) {
        let [old, new] =
            start(&store, &by_key(RULES.into_iter().chain([BANNING, slots])), str::to_owned);
        let mut open = Vec::new();
        for client in 0..CLIENTS {
            // Every other client has gone on under its new key.
            let charges = if client % 2 == 0 { &[(&old, 7)][..] } else { &[(&old, 4), (&new, 3)] };
            for (envoy, cost) in charges {
                for (rule, _) in RULES {
                    assert_eq!(spend(envoy, client, rule, *cost).status, 200, "{rule}");
                }
                let (mut stream, arrived) =
                    (Client::new(envoy.port), envoy.upstream.arrivals().len());
                stream.send(
                    "GET /",
                    (headers(client, "slots", *cost) + "x-delay: 60000\r\n").as_bytes(),
                );
                eventually("it holds its slots", || envoy.upstream.arrivals().len() > arrived);
                open.push(stream);
            }
            ban(&old, client);
        }
        // Its slots would be renewed under their old keys. And the window of `banning` expires.
        old.process.signal("STOP");
        sleep(1100);

        let before = store.keys();
        for dry_run in [true, false] {
            assert_eq!(store.keys(), before);
            let words = if dry_run { "migrate --json --dry-run" } else { "migrate --json" };
            let expected = json!({ "counters": 6 * CLIENTS, "bans": CLIENTS, "renamed": [], "dry_run": dry_run, "notes": [] });
            assert_eq!(new.policy.run(words).json(), expected, "{}", store.section);
        }
        assert_eq!(new.policy.run("migrate").ok(), "moved 0 counters and 0 bans\n");
        assert_only_digests(&store.keys());
        for client in 0..CLIENTS {
            for (rule, _) in RULES.into_iter().chain([slots]) {
                let refusal = spend(&new, client, rule, 4);
                assert_eq!(refusal.status, 429, "{rule} of {client} in {}", store.section);
                assert!(rule == "slots" || refusal.number("retry-after") > 3600, "{refusal:?}");
            }
            let key = format!("user=s3cret/{client} é");
            let status = Output::of(new.policy.command("status --json").arg(key)).json();
            let used =
                Vec::from_iter(status["counters"].as_array().unwrap().iter().map(|it| &it["used"]));
            assert_eq!(used, [7, 7, 7, 7, 7, 0, 7], "{status}");
            assert_banned(&new, client);
        }
        for (node, key) in
            store.nodes.iter().flat_map(|it| it.keys().into_iter().map(move |key| (it, key)))
        {
            assert!(node.get::<i64>(&format!("PTTL {key}")) > 0, "{key}");
        }
    }
}

#[test]
fn no_count_is_lost_or_doubled_under_traffic_by_runs_that_are_killed_and_overlap() {
    const CLIENTS: usize = 400;
    let stores = [Store::standalone, Store::cluster, Store::ring];
    for (store, change) in stores.into_iter().flat_map(|it| CHANGES.map(|change| (it, change))) {
        let store = store();
        let envoys = start(&store, &by_key([MONTH, BANNING]), change);
        let migrate = format!("migrate --from {}", envoys[0].policy.path());
        let ([old, new], has_ended) = (&envoys, AtomicBool::new(false));
        let round = |envoy, cost| {
            let tally = flood_each(&[envoy], 8, CLIENTS, |client| headers(client, "month", cost));
            assert_eq!(tally, [(200, CLIENTS)].into());
        };
        round(old, 1000);
        ban(old, 0);
        let rounds = std::thread::scope(|scope| {
            // Both builds serve, as in a rollout, so old keys keep coming back.
            let traffic = scope.spawn(|| {
                let turns =
                    envoys.iter().cycle().take_while(|_| !has_ended.load(Ordering::Relaxed));
                turns.take(1000).map(|envoy| round(envoy, 1)).count()
            });
            let mut rng = fastrand::Rng::with_seed(1);
            for _ in 0..12 {
                let _runs = [(); 2].map(|()| Process::start(&mut new.policy.command(&migrate)));
                sleep(rng.u64(30..400));
            }
            has_ended.store(true, Ordering::Relaxed);
            traffic.join().unwrap()
        });
        new.policy.run(&migrate).ok();
        assert_only_digests(&store.keys());
        for client in 0..CLIENTS {
            let used = 100_000 - spend(new, client, "month", 1).remaining();
            assert_eq!(used as usize, 1000 + rounds + 1, "{client} in {}", store.section);
        }
        assert_banned(new, 0);
    }
}

/// A way to Redis that passes on this many commands, and then hangs up. Returns its port.
fn cut_after(commands: usize, redis_port: u16) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        let (mut near, mut far) =
            (listener.accept().unwrap().0, TcpStream::connect(("127.0.0.1", redis_port)).unwrap());
        let (mut from, mut to) = (far.try_clone().unwrap(), near.try_clone().unwrap());
        std::thread::spawn(move || {
            let _ = std::io::copy(&mut from, &mut to);
            to.shutdown(Shutdown::Both)
        });
        let start = regex::bytes::Regex::new(r"\*\d+\r\n\$").unwrap();
        let (mut sent, mut buffer) = (Vec::new(), [0; 1 << 16]);
        while let Ok(length @ 1..) = near.read(&mut buffer) {
            let known = sent.len();
            sent.extend(&buffer[..length]);
            let cut = start.find_iter(&sent).nth(commands).map(|it| it.start().max(known));
            far.write_all(&sent[known..cut.unwrap_or(sent.len())]).unwrap();
            if cut.is_some() {
                break;
            }
        }
        far.shutdown(Shutdown::Write)
    });
    port
}

#[test]
fn a_run_that_ends_after_any_command_is_finished_by_the_next() {
    CHANGES.into_iter().for_each(end_a_run_after_each_command);
}

fn end_a_run_after_each_command(change: Change) {
    let (store, policy) = (Store::standalone(), by_key([MONTH, BANNING]));
    let [old, new] = start(&store, &policy, change);
    let migrate = format!("migrate --from {}", old.policy.path());
    for commands in 0.. {
        spend(&old, commands, "month", 70);
        spend(&new, commands, "month", 5);
        ban(&old, commands);
        let cut = section([cut_after(commands, store.nodes[0].port)], EXACT);
        let first = PolicyFile::new(change(&(cut + &policy))).run(&migrate);
        assert!(!first.stderr.contains("s3cret"), "{}", first.stderr);
        spend(&new, commands, "month", 2);

        // One that does not know of the old names must not clear away what the first has left.
        new.policy.run("migrate").ok();
        new.policy.run(&migrate).ok();
        assert_only_digests(&store.keys());
        assert_eq!(spend(&new, commands, "month", 1).remaining(), 100_000 - 78, "after {commands}");
        assert_banned(&new, commands);
        if first.succeeded {
            assert!(commands > 12, "{commands}");
            break;
        }
    }
}

#[test]
fn the_manuals_user_may_migrate() {
    let (redis, password) = (Redis::start(), PolicyFile::new("PASSWORD"));
    let policy = by_key(RULES);
    let old = envoy_of(Build::Release, &(redis.section(EXACT) + &policy));
    RULES.iter().for_each(|(rule, _)| _ = spend(&old, 0, rule, 1));
    redis.run(&documented_user("limiter"));
    let login =
        redis.section(&format!("username: limiter, password: {{ file: {} }}", password.path()));
    assert_eq!(
        PolicyFile::new(login + &policy).run("migrate").ok(),
        "moved 5 counters and 0 bans\n"
    );
    assert_only_digests(&redis.keys());
}
