//! A counter of any algorithm. Twin of `lua/decide.lua`, and it can follow one in Redis.

use super::ban::BanRecord;
use super::bucket::Bucket;
use super::fixed_window::FixedWindow;
use super::in_flight::InFlight;
use super::leaky_bucket::LeakyBucket;
use super::meter::{Meter, Refund, Usage};
use super::quota::{Algorithm, MAX_DELAY, MAX_USED, Quota, Tenant};
use super::reading::{Fit, Reading, Receipt, Share};
use super::shares::Shares;
use super::sliding_window::SlidingWindow;
use super::token_bucket::TokenBucket;
use crate::time::{Millis, Timestamp};

/// No count or time of a real counter is larger, and no sum of a counter's worth of these overflows.
const MAX_STORED: u64 = 1 << 53;

/// One client's state under one rule.
pub struct Counter {
    meter: Box<dyn Meter + Send>,
    /// A reading from Redis that was asked for before this time can only raise the usage.
    firm_until: Timestamp,
    /// How far the counter's own charges have put it above Redis's readings, if it has had any.
    lead: Option<u64>,
    /// Empty unless tenants share it.
    shares: Shares,
}

impl Counter {
    /// A counter that nothing has been spent from.
    pub fn new(quota: &Quota, now: Timestamp) -> Self {
        let meter: Box<dyn Meter + Send> = match quota.algorithm {
            Algorithm::SlidingWindow => Box::new(SlidingWindow::new(quota, now)),
            Algorithm::FixedWindow | Algorithm::Calendar(_) => Box::new(FixedWindow::default()),
            Algorithm::TokenBucket { .. } => Box::new(TokenBucket(Bucket::new(quota, now))),
            Algorithm::LeakyBucket { .. } => Box::new(LeakyBucket::new(quota, now)),
            Algorithm::InFlight => Box::new(InFlight::default()),
            Algorithm::Ban => Box::new(BanRecord::default()),
        };
        Self { meter, firm_until: Timestamp::EPOCH, lead: None, shares: Shares::default() }
    }

    /// Reads back what [`Counter::to_bytes`] wrote.
    pub fn from_bytes(quota: &Quota, mut bytes: &[u8]) -> Option<Self> {
        let mut number = || rmp::decode::read_int(&mut bytes).ok().filter(|it| *it <= MAX_STORED);
        let mut numbers = std::iter::from_fn(&mut number).fuse();
        let meter: Box<dyn Meter + Send> = match quota.algorithm {
            Algorithm::SlidingWindow => Box::new(SlidingWindow::from_numbers(&mut numbers)?),
            Algorithm::FixedWindow | Algorithm::Calendar(_) => {
                Box::new(FixedWindow::from_numbers(&mut numbers)?)
            }
            Algorithm::TokenBucket { .. } => Box::new(TokenBucket::from_numbers(&mut numbers)?),
            Algorithm::LeakyBucket { .. } => Box::new(LeakyBucket::from_numbers(&mut numbers)?),
            Algorithm::InFlight => Box::new(InFlight::from_numbers(&mut numbers)?),
            Algorithm::Ban => Box::new(BanRecord::from_numbers(&mut numbers)?),
        };
        numbers.for_each(drop);
        let (firm_until, lead) = (Timestamp(number().unwrap_or(0)), number());
        lead.and_then(|_| number());
        let shares = Shares::from_numbers(&mut std::iter::from_fn(number)).unwrap_or_default();
        Some(Self { meter, firm_until, lead, shares })
    }

    /// MessagePack: the meter's numbers, nil, the other fields, and after another nil any shares. A module
    /// that replaces another in a running Envoy reads the same bytes, and an earlier one stops at a nil.
    pub fn to_bytes(&self) -> Vec<u8> {
        // Writing to memory cannot fail.
        let mut bytes = rmp::encode::ByteBuf::with_capacity(64);
        self.meter.to_numbers(&mut |number| _ = rmp::encode::write_uint(&mut bytes, number));
        let _ = rmp::encode::write_nil(&mut bytes);
        for number in [self.firm_until.0].into_iter().chain(self.lead) {
            let _ = rmp::encode::write_uint(&mut bytes, number);
        }
        if !self.shares.is_empty() {
            let _ = rmp::encode::write_nil(&mut bytes);
            self.shares.to_numbers(&mut |number| _ = rmp::encode::write_uint(&mut bytes, number));
        }
        bytes.into_vec()
    }

    /// From this time on, the counter may be forgotten. Where a client's calendar can change, a closed
    /// window still keeps the next from ending too soon.
    pub fn expires_at(&self, quota: &Quota) -> Timestamp {
        let own_calendar = quota.calendar().filter(|it| it.anchor.is_some());
        let closed = own_calendar.map_or(Millis::ZERO, |it| it.unit.shortest());
        let shares = (!self.shares.is_empty()).then(|| self.shares.expires_at());
        (self.meter.expires_at() + closed).max(shares.unwrap_or_default())
    }

    /// The quota's tenant, if it has one, with the shares brought up to this time.
    fn shares(&mut self, quota: &Quota, now: Timestamp) -> Option<(&mut Shares, Tenant)> {
        let tenant = quota.tenant?;
        self.shares.adopt(quota, now);
        Some((&mut self.shares, tenant))
    }

    fn shares_to_amend(&mut self, quota: &Quota, now: Timestamp) -> Option<(&mut Shares, Tenant)> {
        self.shares.takes_amendments(quota).then(|| self.shares(quota, now))?
    }

    /// Notes that the quota's tenant has been refused this cost, and so wants more than it has.
    pub fn refuse(&mut self, quota: &Quota, cost: u64, wait: Millis, now: Timestamp) {
        self.shares(quota, now)
            .into_iter()
            .for_each(|(it, tenant)| it.refuse(tenant, cost, wait, now));
    }

    /// What it holds. Deciding would have it take on the quota, which may be out of date.
    pub fn peek(&self, quota: &Quota, now: Timestamp) -> Reading {
        let (used, granted) = (self.meter.used(quota, now), self.meter.granted(quota, now));
        let share = quota.tenant.map(|tenant| self.shares.read(tenant, 1, now));
        Reading { used, granted, share, ..Reading::EMPTY }
    }

    #[allow(dead_code, reason = "only the command needs it")]
    pub fn grant(&mut self, quota: &Quota, amount: i64, now: Timestamp) {
        self.meter.adopt(quota, now);
        self.meter.grant(quota, now, amount);
    }

    /// For after a charge, or after a cost was `refused`.
    pub fn raise_peak(&mut self, quota: &Quota, refused: Option<u64>, now: Timestamp) -> Reading {
        Reading { rise: self.meter.raise_peak(quota, now, refused), ..self.peek(quota, now) }
    }

    /// Says whether `cost` fits. If it does and `charge` is set, spends it and gives a receipt.
    /// A cost of 0 needs some room, and takes none.
    pub fn decide(
        &mut self,
        quota: &Quota,
        cost: u64,
        charge: bool,
        now: Timestamp,
    ) -> (Reading, Option<Receipt>) {
        self.meter.adopt(quota, now);
        let (mut used, granted) = (self.meter.used(quota, now), self.meter.granted(quota, now));
        let mut share = self.shares(quota, now).map(|(it, tenant)| it.read(tenant, cost, now));
        let (capacity, cost) = (quota.capacity() + granted, quota.fitted(cost, granted));
        let delay =
            if quota.holds_requests() { self.time_to(quota, now, used, 0) } else { Millis::ZERO };
        let wait = capacity.checked_sub(cost.max(1)).map(|level| {
            let level = level.saturating_sub(share.map_or(0, |it| it.kept));
            let for_share =
                share.filter(|it| it.used >= it.size).map_or(Millis::ZERO, |it| it.reset);
            self.time_to(quota, now, used, level)
                .max(delay.saturating_sub(MAX_DELAY))
                .max(for_share)
        });
        let (fit, receipt) = match wait {
            None => (Fit::Never, None),
            Some(Millis::ZERO) if charge => {
                used += cost;
                share = share.map(|it| Share { used: it.used + cost, ..it });
                (Fit::Now { delay }, Some(self.charge(quota, cost, used, now)))
            }
            Some(Millis::ZERO) => (Fit::AT_ONCE, None),
            Some(wait) => (Fit::After(wait), None),
        };
        let reset = self.time_to(quota, now, used, used.min(capacity).saturating_sub(1));
        (Reading { fit, used, reset, granted, share, ..Reading::EMPTY }, receipt)
    }

    /// `used` includes the cost.
    fn charge(&mut self, quota: &Quota, cost: u64, used: u64, now: Timestamp) -> Receipt {
        if cost == 0 {
            return Receipt::default();
        }
        let receipt = self.meter.charge(quota, now, cost);
        quota.tenant.into_iter().for_each(|it| self.shares.charge(it, cost, None, now));
        self.on_own_charge(cost, used);
        receipt
    }

    fn on_own_charge(&mut self, cost: u64, used: u64) {
        // No reading shows whether Redis has got this charge yet, so none may take it back. Otherwise
        // each of several outages could give the client the same room again.
        self.firm_until = self.meter.expires_at();
        self.lead = self.lead.map(|lead| (lead + cost).min(used));
    }

    /// Charges a request afresh, in place of the charge that it `held`. The request has gone on
    /// whether or not the counter has room for it, so this is never refused.
    pub fn renew(
        &mut self,
        quota: &Quota,
        cost: u64,
        held: Option<Receipt>,
        now: Timestamp,
    ) -> (Reading, Option<Receipt>) {
        self.meter.adopt(quota, now);
        if let Some(receipt) = held {
            self.meter.refund(quota, now, Refund { amount: cost, kept: 0, receipt });
        }
        let receipt = self.meter.charge(quota, now, cost);
        let (reading, _) = self.decide(quota, cost, false, now);
        (Reading { fit: Fit::AT_ONCE, ..reading }, Some(receipt))
    }

    /// How long the ban in a ban's record lasts yet, which is no more than the longest of the lengths.
    pub fn read_ban(&mut self, lengths: &[Millis], now: Timestamp) -> (Reading, Option<Receipt>) {
        // A ban that Redis has reported also stands for its counter's own wait.
        let longest = lengths.iter().max().filter(|_| self.lead.is_none());
        self.decide(
            &Quota { period: longest.copied().unwrap_or_default(), ..Quota::BAN },
            1,
            false,
            now,
        )
    }

    /// Starts the next ban in a ban's record, and gives a receipt, unless one is running.
    pub fn start_ban(&mut self, lengths: &[Millis], now: Timestamp) -> (Reading, Option<Receipt>) {
        let running = self.decide(&Quota::BAN, 1, false, now);
        let next = usize::try_from(self.meter.earlier_bans()).ok().and_then(|it| lengths.get(it));
        let period = next.or(lengths.last()).copied().unwrap_or_default();
        if running.0.refuses() {
            running
        } else {
            self.decide(&Quota { period, ..Quota::BAN }, 1, true, now)
        }
    }

    /// Gives back as much as can be without ever admitting too much.
    pub fn refund(&mut self, quota: &Quota, refund: Refund, now: Timestamp) {
        // A reading may have taken the charge's place since, and what Redis has must stay.
        let amount = refund.amount.min(self.lead.unwrap_or(u64::MAX));
        self.lead = self.lead.map(|lead| lead - amount);
        self.meter.refund(quota, now, Refund { amount, ..refund });
        if let Some((shares, tenant)) = self.shares_to_amend(quota, now) {
            shares.refund(tenant, amount, refund.receipt.at, now);
        }
    }

    /// Charges usage that was served this long ago, even past the limit. Twin of `lua/amend.lua`.
    pub fn add_usage(&mut self, quota: &Quota, amount: u64, age: Millis, now: Timestamp) {
        if let Some((amount, used)) = self.add(quota, amount, age, now) {
            self.on_own_charge(amount, used);
        }
    }

    /// Returns as much of the amount as a counter can hold, and the usage with that.
    fn add(
        &mut self,
        quota: &Quota,
        amount: u64,
        age: Millis,
        now: Timestamp,
    ) -> Option<(u64, u64)> {
        let shares = self.shares_to_amend(quota, now);
        if age >= quota.period {
            return None;
        }
        shares.into_iter().for_each(|(it, tenant)| it.charge(tenant, amount, Some(age), now));
        // The quota is that of the request, and may be out of date.
        let (limit, period) = self.meter.rate().unwrap_or((quota.limit, quota.period));
        let quota = &Quota { limit, period, ..*quota };
        self.meter.adopt(quota, now);
        let used = self.meter.used(quota, now);
        match (amount.min(MAX_USED.saturating_sub(used)), age) {
            (0, _) => return None,
            (amount, Millis::ZERO) => _ = self.meter.charge(quota, now, amount),
            (amount, age) => self.meter.backdate(quota, now, amount, age),
        }
        let after = self.meter.used(quota, now);
        Some((after.saturating_sub(used), after))
    }

    /// Whether its own charges have taken this Envoy's share of the room that Redis last reported.
    pub fn has_spent_share(&self, quota: &Quota, envoys: u64, now: Timestamp) -> bool {
        let Reading { used, granted, .. } = self.peek(quota, now);
        let own = self.lead.map_or(used, |lead| lead.min(used));
        own.saturating_mul(envoys) >= (quota.capacity() + granted).saturating_sub(used - own)
    }

    /// Takes on what the same counter in Redis said of `cost`, some time after `asked`.
    ///
    /// Workers do this in any order, so a reading that may be older than the last lowers nothing.
    pub fn follow(
        &mut self,
        quota: &Quota,
        cost: u64,
        reading: &Reading,
        asked: Timestamp,
        now: Timestamp,
    ) {
        self.meter.adopt(quota, now);
        if let Some(((shares, tenant), share)) = self.shares(quota, now).zip(reading.share) {
            shares.assume(tenant, share.used, now);
            reading.fit.wait().into_iter().for_each(|wait| shares.refuse(tenant, cost, wait, now));
        }
        // A tenant's wait tells nothing of the whole counter.
        let fit = if reading.share.is_some() { Fit::AT_ONCE } else { reading.fit };
        let reading = &Reading { fit, ..*reading };
        let Reading { used, granted, .. } = self.peek(quota, now);
        let is_used_up = reading.refuses() || reading.used >= quota.capacity();
        let adds_news = reading.used > used || (reading.used == used && is_used_up);
        // If it seems asked after `now`, the clock was set back and its age is unknown.
        let is_newest = (self.firm_until + Timestamp::PRECISION..=now).contains(&asked);
        if adds_news || is_newest {
            self.assume(quota, cost, reading, now);
            self.firm_until = self.firm_until.max(now);
        } else if reading.granted > granted {
            self.meter.grant(quota, now, (reading.granted - granted) as i64);
        }
        let lead = self.meter.used(quota, now).saturating_sub(reading.used);
        self.lead = Some(self.lead.map_or(lead, |earlier| earlier.min(lead)));
    }

    /// Takes on that `cost` is being given back in Redis.
    pub fn follow_refund(&mut self, quota: &Quota, cost: u64, now: Timestamp) {
        if cost > 0 && now >= self.firm_until {
            let reading = self.decide(quota, cost, false, now).0.refunded(cost);
            self.assume(quota, cost, &reading, now);
            let share = quota.tenant.zip(reading.share).into_iter();
            share.for_each(|(tenant, share)| self.shares.assume(tenant, share.used, now));
        }
    }

    /// Takes on that an extra charge is on its way to Redis, which earlier readings lack.
    pub fn follow_extra(&mut self, quota: &Quota, extra: u64, now: Timestamp) {
        if extra > 0 && self.add(quota, extra, Millis::ZERO, now).is_some() {
            self.firm_until = self.firm_until.max(now);
        }
    }

    fn assume(&mut self, quota: &Quota, cost: u64, reading: &Reading, now: Timestamp) {
        let Reading { used, granted, .. } = *reading;
        let (capacity, cost) = (quota.capacity() + granted, quota.fitted(cost, granted));
        let (level, wait) = match (reading.fit, capacity.checked_sub(cost.max(1))) {
            (Fit::After(wait), Some(level)) if level < used => (level, wait),
            _ => (used.min(capacity).saturating_sub(1), reading.reset),
        };
        let falls_at = now + wait.max(Millis(1));
        self.meter.assume(quota, now, Usage { used, granted, level, falls_at });
    }

    fn time_to(&self, quota: &Quota, now: Timestamp, used: u64, level: u64) -> Millis {
        if used <= level { Millis::ZERO } else { self.meter.falls_to(quota, now, level).since(now) }
    }
}
