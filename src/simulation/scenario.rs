//! What a seed stands for: a deployment, a policy, requests and faults. Times are in milliseconds.

use fastrand::Rng;
use serde_json::{Value, json};

use super::request::Request;
use super::rule::{LONG, Rule};
use crate::engine::Caps;
use crate::host::caps;

pub const TIERS_KEY: &str = "tiers";
pub const ACCOUNTS_KEY: &str = "accounts";
pub const QUOTA_PATH: &str = "/quota";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Memory,
    Standalone,
    Cluster,
    Ring,
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// Each turn of the event loop takes this long. One long turn is a stall.
    Busy {
        envoy: usize,
        worker: usize,
        turn: u64,
        lasts: u64,
    },
    /// An Envoy gets this edition of the policy, which may be the one that it has.
    Save {
        envoy: usize,
        edition: usize,
    },
    Kill {
        envoy: usize,
    },
    EnvoyClock {
        envoy: usize,
        step: i64,
    },
    RedisClock {
        step: i64,
    },
    ScriptFlush {
        node: usize,
    },
    Trouble {
        node: usize,
        kind: Trouble,
        lasts: u64,
    },
    /// A replica that lacks what the node has done since the last one of these takes its place.
    Failover {
        node: usize,
        is_in_step: bool,
    },
    Damage {
        rule: usize,
        user: u8,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    Frozen,
    Slow,
    Down,
    Lossy,
    Full,
    Migrating,
}

#[derive(Debug)]
pub struct Scenario {
    pub mode: Mode,
    pub timeout: u64,
    /// One way. A healthy Redis is up to this far.
    pub latency: u64,
    pub envoys: usize,
    pub workers: usize,
    pub caps: Caps,
    /// Of a hundred writes to shared data, how many lose a race.
    pub conflicts: u8,
    /// Whether a tier is found by way of the user's account.
    pub is_chained: bool,
    /// The rules with which each Envoy starts, and those of a later save.
    pub editions: [Vec<Rule>; 2],
    pub requests: Vec<(u64, Request)>,
    pub faults: Vec<(u64, Fault)>,
}

impl Scenario {
    pub fn new(rng: &mut Rng) -> Self {
        use Mode::{Cluster, Memory, Ring, Standalone};
        let mode = pick(rng, [Memory, Standalone, Standalone, Standalone, Cluster, Cluster, Ring]);
        let timeout = pick(rng, [40, 100, 100, 400]);
        let small = Caps {
            waiting: rng.usize(2..12),
            delayed: rng.usize(..4),
            refusals: 2,
            accounts: 2,
            lookups: 2,
            ..caps()
        };
        // With a cost of its own, each request can be told from the others in Redis. With equal
        // costs, refusals are repeated from the cache.
        let unit = pick(rng, [1, 1100]);
        let rules = (0..rng.usize(1..=3)).flat_map(|id| policy(rng, id, mode, unit)).collect();
        let mut scenario = Self {
            mode,
            timeout,
            latency: pick(rng, [0, 1, timeout / 5]),
            envoys: rng.usize(1..=3),
            workers: rng.usize(1..=2),
            caps: pick(rng, [small, caps(), caps()]),
            conflicts: pick(rng, [0, 30]),
            is_chained: rng.u8(..3) == 0,
            editions: [rules, Vec::new()],
            requests: Vec::new(),
            faults: Vec::new(),
        };
        let length = pick(rng, [300, 2000, 8000]);
        scenario.add_requests(rng, length, unit);
        if mode != Memory && rng.u8(..4) == 0 {
            scenario.add_prefetch(rng, length, unit);
        }
        if rng.bool() {
            scenario.editions[0].iter_mut().for_each(|rule| add_plan(rng, rule, mode, unit));
        }
        let spares_redis = rng.u8(..3) == 0;
        scenario.faults = (0..rng.usize(..7))
            .map(|_| (rng.u64(..length), scenario.fault(rng, spares_redis)))
            .collect();
        scenario.editions[1] = scenario.editions[0].clone();
        if rng.u8(..3) == 0 {
            scenario.add_change(rng, length);
        }
        if rng.u8(..3) == 0 {
            scenario.add_turns(rng);
        }
        scenario
    }

    /// Some rules get `wait`, and some of the counters that several users have get `share`.
    fn add_turns(&mut self, rng: &mut Rng) {
        let [before, after] = &mut self.editions;
        for (rule, changed) in before.iter_mut().zip(after) {
            let is_plain = |it: &Rule| {
                it.algorithm == "sliding_window"
                    && it.ban.is_none()
                    && it.overage == 0
                    && !it.resets
                    && !it.prefetches
            };
            rule.is_shared = rule.segment != "user" && is_plain(rule) && is_plain(changed);
            rule.wait = pick(rng, [0, 150, 2000, 2000]);
            (changed.is_shared, changed.wait) = (rule.is_shared, rule.wait);
        }
    }

    /// Those of both editions.
    pub fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.editions.iter().flatten()
    }

    /// Whether a save gives this rule's counters another period.
    pub fn has_two_periods(&self, rule: &Rule) -> bool {
        self.rules().any(|it| it.key(0) == rule.key(0) && it.period != rule.period)
    }

    /// A save changes one rule's period or algorithm on some Envoys, and may be rolled back.
    fn add_change(&mut self, rng: &mut Rng, length: u64) {
        let can_change =
            |it: &&mut Rule| !it.prefetches && !it.is_in_flight() && !it.is_on_calendar;
        let Some(rule) = self.editions[1].iter_mut().find(can_change) else { return };
        match rng.u8(..4) {
            0 if rule.overage == 0 => {
                rule.algorithm = pick(rng, ["sliding_window", "fixed_window", "token_bucket"])
            }
            _ if rule.algorithm == "leaky_bucket" => rule.period *= 2,
            _ if rule.period == LONG => rule.period = pick(rng, [200, 1500]),
            _ => rule.period = LONG,
        }
        for envoy in 0..rng.usize(1..=self.envoys) {
            let time = rng.u64(..length);
            self.faults.push((time, Fault::Save { envoy, edition: 1 }));
            let rollback = (time + rng.u64(1..length), Fault::Save { envoy, edition: 0 });
            self.faults.extend(rng.bool().then_some(rollback));
        }
    }

    pub fn nodes(&self) -> usize {
        if matches!(self.mode, Mode::Cluster | Mode::Ring) { 3 } else { 1 }
    }

    fn add_requests(&mut self, rng: &mut Rng, length: u64, unit: u64) {
        let users = rng.u8(1..=5);
        for _ in 0..rng.usize(4..20) {
            let time = rng.u64(..length);
            for _ in 0..pick(rng, [1, 1, 2, 8]) {
                let cost = if unit == 1 { 1 } else { 1000 + self.requests.len() as u64 };
                let request = Request {
                    envoy: rng.usize(..self.envoys),
                    worker: rng.usize(..self.workers),
                    user: rng.u8(..users),
                    is_large: rng.bool(),
                    cost,
                    body_takes: pick(rng, [None, None, None, None, Some(0), Some(150)]),
                    spent: pick(
                        rng,
                        [None, Some(0), Some(cost / 3), Some(cost), Some(cost + 1), Some(4 * cost)],
                    ),
                    hangs_up_after: (rng.u8(..8) == 0)
                        .then(|| rng.u64(..2) * rng.u64(..2 * self.timeout)),
                    upstream_takes: pick(rng, [0, 0, 3, 3, 500, 500, 2500]),
                    status: pick(rng, [200, 200, 200, 204, 500, 500]),
                    is_redirected: rng.u8(..10) == 0,
                    retries: rng.u8(..4) == 0,
                    is_inquiry: rng.u8(..16) == 0,
                };
                self.requests.push((time, request));
            }
        }
    }

    /// Most rules get `prefetch` and room for leases. Some clients get busy, and come back in a rush
    /// just as their permits do.
    fn add_prefetch(&mut self, rng: &mut Rng, length: u64, unit: u64) {
        let period = pick(rng, [400, 1500, 10_000, 10_000, LONG]);
        for rule in &mut self.editions[0] {
            rule.limit = rng.u64(30..100) * unit;
            if rng.u8(..12) > 0 {
                rule.algorithm = pick(rng, ["sliding_window", "sliding_window", "fixed_window"]);
                rule.period = pick(rng, [period, period, period, LONG]);
                (rule.prefetches, rule.settles, rule.resets) = (true, false, false);
                (rule.ban, rule.is_by_model) = (None, false);
            }
        }
        self.latency = pick(rng, [0, 1, self.latency]);
        for _ in 0..rng.usize(1..=2) {
            let (start, (_, usual)) = (rng.u64(..length), *rng.choice(&self.requests).unwrap());
            let (is_inquiry, retries, hangs_up_after, body_takes) = Default::default();
            let usual = Request { is_inquiry, retries, hangs_up_after, body_takes, ..usual };
            for (mut time, pause) in [(start, pick(rng, [2, 8, 8, 40])), (start + period % LONG, 2)]
            {
                let envoy = rng.usize(..self.envoys);
                for _ in 0..rng.usize(30..110) {
                    time += rng.u64(..=pause);
                    let status = if rng.u8(..8) == 0 { 500 } else { 200 };
                    self.requests.push((time, Request { envoy, status, ..usual }));
                }
            }
        }
    }

    fn fault(&self, rng: &mut Rng, spares_redis: bool) -> Fault {
        use Trouble::{Down, Frozen, Full, Lossy, Migrating, Slow};
        let (envoy, node) = (rng.usize(..self.envoys), rng.usize(..self.nodes()));
        let lasts = pick(rng, [30, 300, 1500, 5000, 12_000]);
        let step = rng.i64(-3000..3000) * pick(rng, [1, 1, 1200]);
        let worker = rng.usize(..self.workers);
        match rng.u8(..if spares_redis { 8 } else { 18 }) {
            0 | 1 => Fault::Busy { envoy, worker, turn: lasts, lasts },
            2 => Fault::Busy { envoy, worker, turn: pick(rng, [7, 60, 300]), lasts },
            3 => Fault::Save { envoy, edition: 0 },
            4 => Fault::Kill { envoy },
            5 => Fault::EnvoyClock { envoy, step },
            6 => Fault::RedisClock { step },
            7 => Fault::ScriptFlush { node },
            8 | 9 => Fault::Failover { node, is_in_step: rng.bool() },
            10 => Fault::Damage { rule: rng.usize(..self.editions[0].len()), user: rng.u8(..3) },
            _ => {
                let last = if self.mode == Mode::Cluster { Migrating } else { Frozen };
                Fault::Trouble {
                    node,
                    kind: pick(rng, [Frozen, Slow, Down, Lossy, Full, last]),
                    lasts,
                }
            }
        }
    }

    pub fn document(&self, edition: usize) -> Value {
        let is_one_policy = |one: &Rule, other: &Rule| one.ids().0 == other.ids().0;
        let policy = |rules: &[Rule]| {
            let conditions =
                if rules[0].is_for_pros { json!({ "tier": "pro" }) } else { json!({}) };
            json!({
                "id": rules[0].ids().0,
                "match": conditions,
                "shadow": rules[0].is_shadow,
                "on_error": rules[0].on_error,
                "rules": rules.iter().map(Rule::json).collect::<Value>(),
            })
        };
        let tier_from = if self.is_chained { "account" } else { "user" };
        let mut document = json!({
            "quota_path": QUOTA_PATH,
            "attributes": {
                "user": { "header": "user" },
                "model": { "header": "model" },
                "cost": { "header": "cost", "body": "cost" },
                "spent": { "response_body": "spent" },
                "cost_usd": { "header": "cost-usd", "body": "cost_usd" },
                "spent_usd": { "response_body": "spent_usd" },
                "account": { "redis_hash": ACCOUNTS_KEY, "field_from": "user", "cache": "900ms" },
                "tier": { "redis_hash": TIERS_KEY, "field_from": tier_from, "cache": "600ms" },
            },
            "policies": self.editions[edition].chunk_by(is_one_policy).map(policy).collect::<Value>(),
        });
        if self.mode != Mode::Memory {
            let mode = format!("{:?}", self.mode).to_lowercase();
            document["redis"] = json!({ "mode": mode, "timeout": format!("{}ms", self.timeout) });
        }
        document
    }
}

fn policy(rng: &mut Rng, id: usize, mode: Mode, unit: u64) -> Vec<Rule> {
    let has_tiers = mode != Mode::Memory && rng.bool();
    let on_error = pick(rng, ["local", "local", "deny", "allow"]);
    let (is_shadow, is_for_pros) = (id > 0 && rng.bool(), has_tiers && rng.u8(..3) == 0);
    let rule = |number| {
        let sliding = "sliding_window";
        let algorithm = pick(
            rng,
            [sliding, sliding, "fixed_window", "token_bucket", "leaky_bucket", "in_flight"],
        );
        let is_windowed = algorithm != "in_flight";
        let segment = pick(rng, ["user", "user", "ip", ""]);
        let is_tiered = has_tiers && segment == "user" && rng.bool();
        Rule {
            name: format!("p{id}.r{number}"),
            segment,
            algorithm,
            limit: rng.u64(1..=8) * unit * if segment.is_empty() { 3 } else { 1 },
            is_tiered,
            is_by_model: !is_tiered && rng.u8(..4) == 0,
            period: match algorithm {
                "in_flight" => pick(rng, [1000, 30_000]),
                "leaky_bucket" => pick(rng, [200, 500, 1500]),
                _ => pick(rng, [200, 1500, LONG]),
            },
            refunds: is_windowed && rng.u8(..3) == 0,
            resets: is_windowed && rng.u8(..8) == 0,
            settles: is_windowed && rng.u8(..3) == 0,
            is_free: rng.u8(..4) == 0,
            ban: (rng.u8(..5) == 0).then(|| pick(rng, [300, 4000])),
            on_error,
            is_shadow,
            is_for_pros,
            ..Rule::default()
        }
    };
    (0..=u8::from(id == 0)).map(rule).collect()
}

fn add_plan(rng: &mut Rng, rule: &mut Rule, mode: Mode, unit: u64) {
    if !rule.prefetches && !rule.is_in_flight() && rule.algorithm != "leaky_bucket" && rng.bool() {
        (rule.algorithm, rule.period, rule.is_on_calendar) = ("fixed_window", LONG, true);
        // A reset ends a grant, and a fallback that has not heard of one cuts a reservation shorter.
        let can_have_grant = mode != Mode::Memory && !rule.resets && !rule.settles;
        rule.granted = if can_have_grant { pick(rng, [0, 3 * unit]) } else { 0 };
    }
    rule.is_money = !rule.is_in_flight() && rule.algorithm != "leaky_bucket" && rng.bool();
    rule.overage = if rule.is_bucket() || rule.prefetches { 0 } else { pick(rng, [0, 2 * unit]) };
}

pub fn pick<T, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    rng.choice(choices).unwrap()
}
