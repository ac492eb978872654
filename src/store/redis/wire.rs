//! The script's arguments and its reply. `lua/main.lua` describes both.

use indexmap::IndexSet;
use rmp::encode::ByteBuf;
use rustc_hash::FxBuildHasher;

use super::resp::{Reply, write_command};
use super::script::Script;
use crate::algorithm::{Algorithm, Anchor, Fit, Quota, Reading, Receipt, Refund, Rise, Share};
use crate::policy::{Check, CounterKey};
use crate::store::contract::Intent;
use crate::store::grant::Delta;
use crate::time::{Millis, Timestamp};

/// Lua counts exactly up to here.
const MAX_NUMBER: u64 = 1 << 53;
/// Redis reads numbers faster without an array, but onto Lua's stack, which holds 8,000.
const MAX_BARE_NUMBERS: usize = 4000;

#[derive(Clone, Copy)]
pub enum Operation {
    Decide = 1,
    /// Reads counters, and writes nothing.
    #[allow(dead_code, reason = "only the command needs it")]
    Inspect = 2,
    Amend = 3,
}

/// One run of the script. Each distinct key and quota is sent once.
pub struct ScriptCall<'a> {
    operation: Operation,
    /// After this time on Redis's clock, the script does nothing.
    pub deadline: Option<Timestamp>,
    // A call is too small for crafted collisions to matter, so the hash is a fast one.
    keys: IndexSet<&'a str, FxBuildHasher>,
    /// Each with the lengths of its bans.
    quotas: IndexSet<(Quota, &'a [Millis]), FxBuildHasher>,
    work: Vec<u64>,
    /// Each one's name and weight, after the place of its key in `work`.
    tenants: Vec<(usize, &'a str, u64)>,
}

impl<'a> ScriptCall<'a> {
    pub fn new(operation: Operation, expected_checks: usize) -> Self {
        Self {
            operation,
            deadline: None,
            keys: IndexSet::with_capacity_and_hasher(expected_checks, FxBuildHasher),
            quotas: IndexSet::default(),
            work: Vec::with_capacity(5 * expected_checks),
            tenants: Vec::new(),
        }
    }

    pub fn add_request(&mut self, checks: &'a [Check], intent: Intent) {
        let (code, held) = match intent {
            Intent::Read => (0, None),
            Intent::Charge => (1, None),
            Intent::Ban => (2, None),
            Intent::ChargeOrBan => (3, None),
            // No charge has the time 0.
            Intent::Renew(held) => (4, Some(held.map_or([0, 0], |it| [it.at.0, it.mark]))),
            Intent::Lease => (5, None),
        };
        self.work.extend([code, checks.len() as u64]);
        for check in checks {
            self.add_check(check, check.ban.as_ref().map_or(&[], |ban| &ban.lengths));
            self.work.push(check.cost);
            if let Some(ban) = &check.ban {
                self.keys.insert(ban.record.key.as_str());
            }
        }
        self.work.extend(held.into_iter().flatten());
    }

    /// `now` is on the clock that has dated the delta.
    pub fn add_amendment(&mut self, check: &'a Check, delta: Delta, now: Timestamp) {
        self.add_check(check, &[]);
        self.work.extend(match delta {
            Delta::Refund(Refund { amount, kept, receipt }) => {
                [1, amount, kept, receipt.at.0, receipt.mark]
            }
            Delta::Usage { amount, served } => {
                [2, amount.min(MAX_NUMBER), check.quota.age_of_usage(served, now).0, 0, 0]
            }
            Delta::Clear => [3, 0, 0, 0, 0],
        });
    }

    /// A negative amount takes back what was granted.
    #[allow(dead_code, reason = "only the command needs it")]
    pub fn add_grant(&mut self, check: &'a Check, amount: i64) {
        self.add_check(check, &[]);
        self.work.extend([4, amount.max(0).unsigned_abs(), amount.min(0).unsigned_abs(), 0, 0]);
    }

    fn add_check(&mut self, check: &'a Check, bans: &'a [Millis]) {
        let (key, _) = self.keys.insert_full(check.key.as_str());
        let (quota, _) = self.quotas.insert_full((Quota { tenant: None, ..check.quota }, bans));
        if let Some((share, tenant)) = check.share.as_ref().zip(check.quota.tenant) {
            self.keys.insert(share.table.as_str());
            self.tenants.push((self.work.len(), &share.tenant, tenant.weight));
        }
        self.work.extend([key as u64 + 1, quota as u64 + 1]);
    }

    /// Appends `EVALSHA`, or `EVAL` for a Redis that does not have the script.
    pub fn write(&self, out: &mut Vec<u8>, script: &Script, with_source: bool) {
        let deadline = self.deadline.unwrap_or_default();
        let head = [self.operation as u64, deadline.0, self.quotas.len() as u64];
        let mut quotas = Vec::with_capacity(6 * self.quotas.len());
        for (quota, bans) in &self.quotas {
            let calendar = calendar_numbers(quota);
            let (limit, period, capacity) = (quota.limit, quota.period.0, quota.capacity());
            let lengths = [calendar.len() as u64, bans.len() as u64];
            let numbers = [algorithm_number(quota), limit, period, capacity].into_iter();
            quotas.extend(
                numbers.chain(lengths).chain(bans.iter().map(|it| it.0)).map(u64::cast_signed),
            );
            quotas.extend(calendar);
        }
        let tenants = self.packed_tenants(head.len() + quotas.len() + 1);
        let count = head.len() + quotas.len() + self.work.len();
        let mut packed = ByteBuf::with_capacity(2 * count + 16);
        if count > MAX_BARE_NUMBERS {
            let _ = rmp::encode::write_array_len(&mut packed, count as u32);
        }
        // Writing to memory cannot fail.
        head.into_iter().for_each(|number| _ = rmp::encode::write_uint(&mut packed, number));
        quotas.into_iter().for_each(|number| _ = rmp::encode::write_sint(&mut packed, number));
        self.work.iter().for_each(|number| _ = rmp::encode::write_uint(&mut packed, *number));

        let (command, body) =
            if with_source { ("EVAL", &script.source) } else { ("EVALSHA", &script.sha1) };
        let mut key_count = itoa::Buffer::new();
        let mut arguments = Vec::with_capacity(self.keys.len() + 5);
        arguments.extend([command, body, key_count.format(self.keys.len())].map(str::as_bytes));
        arguments.extend(self.keys.iter().map(|key| key.as_bytes()));
        arguments.extend(tenants.as_ref().map(ByteBuf::as_slice));
        arguments.push(packed.as_slice());
        write_command(out, &arguments);
    }

    /// `first` is the position at which the script finds the work.
    fn packed_tenants(&self, first: usize) -> Option<ByteBuf> {
        self.tenants.first()?;
        let mut packed = ByteBuf::new();
        let _ = rmp::encode::write_map_len(&mut packed, 2 * self.tenants.len() as u32);
        for (place, name, weight) in &self.tenants {
            let position = (first + place) as u64;
            let _ = rmp::encode::write_uint(&mut packed, position);
            let _ = rmp::encode::write_str(&mut packed, name);
            let _ = rmp::encode::write_uint(&mut packed, position + 1);
            let _ = rmp::encode::write_uint(&mut packed, *weight);
        }
        Some(packed)
    }
}

fn algorithm_number(quota: &Quota) -> u64 {
    match quota.algorithm {
        Algorithm::SlidingWindow => 1,
        Algorithm::FixedWindow | Algorithm::Calendar(_) => 2,
        Algorithm::TokenBucket { .. } => 3,
        Algorithm::LeakyBucket { .. } => 4,
        // A ban's record goes with its counter, and has no quota of its own.
        Algorithm::InFlight | Algorithm::Ban => 5,
    }
}

/// As `lua/calendar.lua` takes them. None for a quota that is not on a calendar.
pub fn calendar_numbers(quota: &Quota) -> Vec<i64> {
    let Some(calendar) = quota.calendar() else { return Vec::new() };
    let mut numbers =
        vec![calendar.unit as i64, i64::from(quota.notifies) + 2 * i64::from(quota.cuts_costs)];
    if let Some(Anchor { renews, zone }) = calendar.anchor {
        numbers.push(renews.into());
        numbers.extend(zone.rule().map(i64::from));
    }
    numbers
}

/// What the script made of one request.
pub enum Decided<'a> {
    Read(Vec<(Reading, Option<Receipt>)>),
    /// This key holds something else than a counter or a ban, so nothing was charged.
    Damaged(&'a CounterKey),
}

/// The script's reply, read in the order in which the requests were added.
pub struct ScriptReply<'a>(&'a [u8]);

impl<'a> ScriptReply<'a> {
    pub fn new(reply: &Reply<'a>) -> Option<Self> {
        let &Reply::Bytes(mut packed) = reply else { return None };
        rmp::decode::read_array_len(&mut packed).ok()?;
        Some(Self(packed))
    }

    fn number(&mut self) -> Option<u64> {
        rmp::decode::read_int(&mut self.0).ok().filter(|number| *number <= MAX_NUMBER)
    }

    pub fn next_request<'c>(&mut self, checks: &'c [Check]) -> Option<Decided<'c>> {
        let charged = match self.number()? {
            0 => false,
            1 => true,
            kind => {
                let check = checks.get(usize::try_from(self.number()?).ok()?)?;
                let next = check.companion().filter(|_| kind == 3);
                return Some(Decided::Damaged(next.unwrap_or(&check.key)));
            }
        };
        let readings = checks.iter().map(|check| self.next_reading(check, charged));
        readings.collect::<Option<_>>().map(Decided::Read)
    }

    /// How it has raised its counter's peak.
    pub fn next_amendment(&mut self, check: &Check, delta: Delta) -> Option<Rise> {
        if matches!(delta, Delta::Usage { .. }) { self.rise(check) } else { Some(Rise::NONE) }
    }

    fn rise(&mut self, check: &Check) -> Option<Rise> {
        let mut percent = || self.number()?.try_into().ok();
        Some(if check.quota.notifies {
            Rise { from: percent()?, to: percent()? }
        } else {
            Rise::NONE
        })
    }

    fn next_reading(&mut self, check: &Check, charged: bool) -> Option<(Reading, Option<Receipt>)> {
        let (used, reset, time) = (self.number()?, Millis(self.number()?), self.number()?);
        let mut number_if = |is_there| if is_there { self.number() } else { Some(0) };
        let (mark, delay) =
            (number_if(charged)?, number_if(charged && check.quota.holds_requests())?);
        let has_ban = !charged && check.ban.is_some();
        let (ban_left, is_new) = (Millis(number_if(has_ban)?), number_if(has_ban)? == 1);
        let granted = number_if(check.quota.calendar().is_some())?;
        let mut of_share = || number_if(check.quota.tenant.is_some());
        let (size, own, kept, own_reset) = (of_share()?, of_share()?, of_share()?, of_share()?);
        let is_pooled = of_share()? == 1;
        let own = own + if charged { check.cost } else { 0 };
        let share = check.quota.tenant.map(|_| Share {
            size,
            used: own,
            kept,
            reset: Millis(own_reset),
            is_pooled,
        });
        let fit = match time {
            _ if charged => Fit::Now { delay: Millis(delay) },
            _ if check.quota.fitted(check.cost, granted).max(1)
                > check.quota.capacity() + granted =>
            {
                Fit::Never
            }
            0 => Fit::AT_ONCE,
            wait => Fit::After(Millis(wait)),
        };
        let reading = Reading { fit, used, reset, granted, rise: self.rise(check)?, share };
        let reading =
            if ban_left > Millis::ZERO { reading.banned(ban_left, is_new) } else { reading };
        Some((reading, charged.then_some(Receipt { at: Timestamp(time), mark })))
    }
}
