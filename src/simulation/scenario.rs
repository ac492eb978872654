//! What a seed stands for: a deployment, a policy, requests and faults. Times are in milliseconds.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::engine::Caps;

pub const TIERS_KEY: &str = "tiers";
pub const ACCOUNTS_KEY: &str = "accounts";
pub const QUOTA_PATH: &str = "/quota";
/// A period in which nothing comes back during a timeline.
pub const LONG: u64 = 3_600_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Memory,
    Standalone,
    Cluster,
    Ring,
}

#[derive(Clone, Debug)]
pub struct Rule {
    pub name: String,
    pub segment: &'static str,
    pub algorithm: &'static str,
    pub limit: u64,
    /// Whether pros get twice the limit.
    pub is_tiered: bool,
    /// In flight, `expire_after`.
    pub period: u64,
    /// Whether a 500 refunds its charge, and whether a 204 clears its counter.
    pub refunds: bool,
    pub resets: bool,
    /// Whether the response gives the final cost, and if so, whether nothing is reserved for it.
    pub settles: bool,
    pub is_free: bool,
    /// The first ban's length. Later ones last twice as long.
    pub ban: Option<u64>,
    pub prefetches: bool,
    // These are its policy's.
    pub on_error: &'static str,
    pub is_shadow: bool,
    pub is_for_pros: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub envoy: usize,
    pub worker: usize,
    pub user: u8,
    pub cost: u64,
    /// Set if the cost is in the body, and not in a header: how long that takes to arrive.
    pub body_takes: Option<u64>,
    /// What the response says that it has cost.
    pub spent: Option<u64>,
    pub hangs_up_after: Option<u64>,
    pub upstream_takes: u64,
    pub status: u16,
    pub is_redirected: bool,
    /// Whether the client comes back after `Retry-After`.
    pub retries: bool,
    /// Whether it only asks for its quotas.
    pub is_inquiry: bool,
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
    Reload {
        envoy: usize,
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
    pub rules: Vec<Rule>,
    pub requests: Vec<(u64, Request)>,
    pub faults: Vec<(u64, Fault)>,
}

pub fn is_pro(user: u8) -> bool {
    user.is_multiple_of(2)
}

impl Rule {
    pub fn applies_to(&self, user: u8) -> bool {
        !self.is_for_pros || is_pro(user)
    }

    pub fn is_in_flight(&self) -> bool {
        self.algorithm == "in_flight"
    }

    /// The most that a counter can hold for this user.
    pub fn capacity(&self, user: u8) -> u64 {
        let limit = if self.is_tiered && is_pro(user) { 2 * self.limit } else { self.limit };
        limit + u64::from(self.algorithm == "leaky_bucket")
    }

    /// What a request is charged when it is admitted.
    pub fn cost(&self, request: &Request) -> u64 {
        match (self.settles, self.is_free) {
            (true, true) => 0,
            (true, false) => request.cost.min(self.capacity(request.user)),
            (false, _) => request.cost,
        }
    }

    /// What it costs if its response is seen, and neither refunds nor resets.
    pub fn final_cost(&self, request: &Request) -> u64 {
        request.spent.filter(|_| self.settles).unwrap_or(self.cost(request))
    }

    pub fn least_cost(&self, request: &Request) -> u64 {
        self.cost(request).min(self.final_cost(request))
    }

    /// The hash tag of a user's counter. Two users share each address.
    pub fn tag(&self, user: u8) -> String {
        match self.segment {
            "user" => format!("u{user}"),
            "ip" => format!("192.0.2.{}", user / 2),
            _ => "!".to_owned(),
        }
    }

    pub fn key(&self, user: u8) -> String {
        let suffix: String =
            self.algorithm.split('_').flat_map(|word| word.chars().next()).collect();
        format!("ratelimit:{{{}}}:v1:{}:{suffix}", self.tag(user), self.name)
    }

    /// Its policy's, and its own.
    fn ids(&self) -> (&str, &str) {
        self.name.split_once('.').unwrap()
    }

    fn json(&self) -> Value {
        let tiers =
            json!({ "by": "tier", "cases": { "pro": 2 * self.limit }, "default": self.limit });
        let mut rule = json!({
            "id": self.ids().1,
            "segment": if self.segment.is_empty() { json!([]) } else { json!([self.segment]) },
            "algorithm": self.algorithm,
            "limit": if self.is_tiered { tiers } else { json!(self.limit) },
            "cost": if self.settles && self.is_free { json!(0) } else { json!({ "from": "cost" }) },
        });
        let millis = |length: u64| json!(format!("{length}ms"));
        rule[if self.is_in_flight() { "expire_after" } else { "period" }] = millis(self.period);
        let optional = [
            ("settle", self.settles.then(|| json!({ "from": "spent" }))),
            ("refund_on", self.refunds.then(|| json!("5xx"))),
            ("reset_on", self.resets.then(|| json!(204))),
            ("prefetch", self.prefetches.then(|| json!(true))),
            ("ban", self.ban.map(|first| json!([millis(first), millis(2 * first)]))),
        ];
        optional
            .into_iter()
            .filter_map(|(name, it)| Some((name, it?)))
            .for_each(|(name, it)| rule[name] = it);
        rule
    }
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
            ..Caps::default()
        };
        // With a cost of its own, each request can be told from the others in Redis. With equal
        // costs, refusals are repeated from the cache.
        let unit = pick(rng, [1, 1100]);
        let mut scenario = Self {
            mode,
            timeout,
            latency: pick(rng, [0, 1, timeout / 5]),
            envoys: rng.usize(1..=3),
            workers: rng.usize(1..=2),
            caps: pick(rng, [small, Caps::default(), Caps::default()]),
            conflicts: pick(rng, [0, 30]),
            is_chained: rng.u8(..3) == 0,
            rules: (0..rng.usize(1..=3)).flat_map(|id| policy(rng, id, mode, unit)).collect(),
            requests: Vec::new(),
            faults: Vec::new(),
        };
        let length = pick(rng, [300, 2000, 8000]);
        scenario.add_requests(rng, length, unit);
        if mode != Memory && rng.u8(..4) == 0 {
            scenario.add_prefetch(rng, length, unit);
        }
        let spares_redis = rng.u8(..3) == 0;
        scenario.faults = (0..rng.usize(..7))
            .map(|_| (rng.u64(..length), scenario.fault(rng, spares_redis)))
            .collect();
        scenario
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
        for rule in &mut self.rules {
            rule.limit = rng.u64(30..100) * unit;
            if rng.u8(..12) > 0 {
                rule.algorithm = pick(rng, ["sliding_window", "sliding_window", "fixed_window"]);
                rule.period = pick(rng, [period, period, period, LONG]);
                (rule.prefetches, rule.settles, rule.resets) = (true, false, false);
                rule.ban = None;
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

    /// The rule that has `prefetch` and this key.
    pub fn prefetching(&self, key: &str) -> Option<&Rule> {
        self.rules.iter().find(|rule| rule.prefetches && key.contains(&rule.name))
    }

    fn fault(&self, rng: &mut Rng, spares_redis: bool) -> Fault {
        use Trouble::{Down, Frozen, Full, Lossy, Migrating, Slow};
        let (envoy, node) = (rng.usize(..self.envoys), rng.usize(..self.nodes()));
        let (lasts, step) = (pick(rng, [30, 300, 1500, 5000, 12_000]), rng.i64(-3000..3000));
        let worker = rng.usize(..self.workers);
        match rng.u8(..if spares_redis { 8 } else { 18 }) {
            0 | 1 => Fault::Busy { envoy, worker, turn: lasts, lasts },
            2 => Fault::Busy { envoy, worker, turn: pick(rng, [7, 60, 300]), lasts },
            3 => Fault::Reload { envoy },
            4 => Fault::Kill { envoy },
            5 => Fault::EnvoyClock { envoy, step },
            6 => Fault::RedisClock { step },
            7 => Fault::ScriptFlush { node },
            8 | 9 => Fault::Failover { node, is_in_step: rng.bool() },
            10 => Fault::Damage { rule: rng.usize(..self.rules.len()), user: rng.u8(..3) },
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

    pub fn document(&self) -> Value {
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
                "cost": { "header": "cost", "body": "cost" },
                "spent": { "response_body": "spent" },
                "account": { "redis_hash": ACCOUNTS_KEY, "field_from": "user", "cache": "900ms" },
                "tier": { "redis_hash": TIERS_KEY, "field_from": tier_from, "cache": "600ms" },
            },
            "policies": self.rules.chunk_by(is_one_policy).map(policy).collect::<Value>(),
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
        Rule {
            name: format!("p{id}.r{number}"),
            segment,
            algorithm,
            limit: rng.u64(1..=8) * unit * if segment.is_empty() { 3 } else { 1 },
            is_tiered: has_tiers && segment == "user" && rng.bool(),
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
            prefetches: false,
            on_error,
            is_shadow,
            is_for_pros,
        }
    };
    (0..=u8::from(id == 0)).map(rule).collect()
}

pub fn pick<T, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    rng.choice(choices).unwrap()
}
