//! Runs each step through both the script and its Rust twin, and fails if they disagree.

use std::collections::{HashMap, HashSet};

use redis::Commands;

use crate::algorithm::{Counter, Quota, Reading, Receipt};
use crate::policy::Check;
use crate::store::memory::{Counters, Update};
use crate::store::redis::resp::Reply;
use crate::store::redis::{Decided, Operation, ScriptCall, ScriptReply};
use crate::store::{Change, Delta, Intent, Priority};
pub use crate::testing::START;
use crate::testing::{ClockedRedis, commands};
use crate::time::Timestamp;

/// In milliseconds, as all times in these tests are.
pub fn wait(reading: Reading) -> Option<u64> {
    reading.fit.wait().map(|wait| wait.0)
}

#[derive(Default)]
struct Twin(HashMap<String, Counter>);

impl Counters for Twin {
    fn update(
        &mut self,
        check: &Check,
        _: Priority,
        now: Timestamp,
        update: Update,
    ) -> (Reading, Option<Receipt>) {
        let stored = self.0.remove(check.key.as_str()).map(|counter| {
            // Through its stored form, as in Envoy.
            Counter::from_bytes(&check.quota, &counter.to_bytes()).unwrap()
        });
        let existed = stored.is_some();
        let mut counter = stored.unwrap_or_else(|| Counter::new(&check.quota, now));
        let (reading, receipt) = update(&mut counter);
        if existed || !reading.is_empty() {
            self.0.insert(check.key.as_str().to_owned(), counter);
        }
        (reading, receipt)
    }
}

pub struct Bench {
    pub redis: ClockedRedis,
    twin: Twin,
    /// The keys that have been on a calendar, each with that period.
    calendars: HashSet<(String, i64)>,
    pub now: u64,
}

impl Bench {
    pub fn new() -> Self {
        Self {
            redis: ClockedRedis::start(),
            twin: Twin::default(),
            calendars: HashSet::new(),
            now: START,
        }
    }

    pub fn clear(&mut self) {
        self.redis.command(&["FLUSHALL"]);
        self.calendars.clear();
        (self.twin, self.now) = (Twin::default(), START);
    }

    /// Does what Redis would have done by `now`.
    fn expire(&mut self) {
        let (now, connection) = (self.now, &mut self.redis.connection);
        let calendars = &self.calendars;
        self.twin.0.retain(|key, counter| {
            let expires: i64 = redis::cmd("PEXPIRETIME").arg(key).query(connection).unwrap();
            let shares = format!("{key}:shares");
            let expires =
                expires.max(redis::cmd("PEXPIRETIME").arg(&shares).query(connection).unwrap());
            // A calendar's key is kept for one more period, by the quota that last wrote it.
            let ends = counter.expires_at(&Quota::BAN).0 as i64;
            let is_kept =
                calendars.iter().any(|(it, period)| it == key && expires == ends + period);
            assert!(expires.max(0) == ends || is_kept, "{key} at {now}: {expires} for {ends}");
            let is_alive = (now as i64) < expires;
            if !is_alive {
                connection.del::<_, ()>(&[key, &format!("{key}:inner"), &shares]).unwrap();
            }
            is_alive
        });
    }

    fn run<'a>(
        &mut self,
        call: &ScriptCall,
        checks: impl IntoIterator<Item = &'a Check>,
    ) -> Vec<u8> {
        self.expire();
        let on_calendar = checks.into_iter().filter(|it| it.quota.calendar().is_some());
        self.calendars
            .extend(on_calendar.map(|it| (it.key.as_str().into(), it.quota.period.0 as i64)));
        let mut command = Vec::new();
        call.write(&mut command, &self.redis.script, false);
        self.redis.run_script(&commands(&command)[0], self.now)
    }

    /// One script call. Each request has its checks, and its intent.
    pub fn batch(
        &mut self,
        requests: &[(Vec<Check>, Intent)],
    ) -> Vec<Vec<(Reading, Option<Receipt>)>> {
        let mut call = ScriptCall::new(Operation::Decide, 0);
        requests.iter().for_each(|(checks, intent)| call.add_request(checks, *intent));
        let packed = self.run(&call, requests.iter().flat_map(|it| &it.0));
        let mut readings = ScriptReply::new(&Reply::Bytes(&packed)).unwrap();
        let compare = |(checks, intent): &(Vec<Check>, Intent)| {
            let Some(Decided::Read(from_lua)) = readings.next_request(checks) else {
                panic!("no readings for {checks:?}");
            };
            let from_rust = self.twin.decide(
                &checks.iter().collect::<Vec<_>>(),
                *intent,
                Priority::Normal,
                Timestamp(self.now),
            );
            assert_eq!(from_lua, from_rust, "Lua, then Rust, at {} for {checks:?}", self.now);
            from_lua
        };
        requests.iter().map(compare).collect()
    }

    pub fn charge(&mut self, check: &Check) -> Reading {
        self.charge_for_receipt(check).0
    }

    pub fn charge_for_receipt(&mut self, check: &Check) -> (Reading, Option<Receipt>) {
        self.batch(&[(vec![check.clone()], Intent::ChargeOrBan)])[0][0]
    }

    pub fn ask(&mut self, check: &Check) -> Reading {
        self.batch(&[(vec![check.clone()], Intent::Read)])[0][0].0
    }

    pub fn refund(&mut self, check: &Check, receipt: Receipt) {
        self.amend(check, receipt, Change::REFUND);
    }

    pub fn amend(&mut self, check: &Check, receipt: Receipt, change: Change) {
        Delta::of(change, check.cost, receipt).into_iter().for_each(|it| self.apply(check, it));
    }

    /// Charges usage that was served this long ago.
    pub fn backdate(&mut self, check: &Check, age: u64) {
        let served = Some(Timestamp(self.now - age));
        self.apply(check, Delta::Usage { amount: check.cost, served });
    }

    pub fn grant(&mut self, check: &Check, amount: i64) {
        let (mut call, now) = (ScriptCall::new(Operation::Amend, 0), Timestamp(self.now));
        call.add_grant(check, amount);
        self.run(&call, [check]);
        let new = || Counter::new(&check.quota, now);
        let counter = self.twin.0.entry(check.key.as_str().to_owned()).or_insert_with(new);
        counter.grant(&check.quota, amount, now);
    }

    fn apply(&mut self, check: &Check, delta: Delta) {
        let (mut call, now) = (ScriptCall::new(Operation::Amend, 0), Timestamp(self.now));
        call.add_amendment(check, delta, now);
        let packed = self.run(&call, [check]);
        let rise = ScriptReply::new(&Reply::Bytes(&packed)).unwrap().next_amendment(check, delta);
        match delta {
            Delta::Clear => {
                // Redis leaves these to expire, which could show once the clock has gone back.
                self.redis.command(&["DEL", &format!("{}:inner", check.key.as_str())]);
                self.twin.0.remove(check.key.as_str());
            }
            _ => assert_eq!(rise, Some(self.twin.amend(check, Priority::Normal, delta, now))),
        }
    }
}
