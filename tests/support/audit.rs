//! Steady load whose every client goes over its limit, and the comparison of what was admitted with
//! what Redis has counted.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use super::{Client, Envoy, Redis, Tally, eventually, sleep};

pub const LIMIT: u64 = 20;
/// `on_error` is `deny` for the users called `strict…`, and `local` for the others.
pub const RULES: &str = "attributes: { user: { header: x-user-id, query: user } }
policies:
  - { id: strict, match: { user: 'strict*' }, on_error: deny, rules: [{ segment: [user], limit: 20, period: 1h }] }
  - { id: api, except: { user: 'strict*' }, rules: [{ segment: [user], limit: 20, period: 1h }] }
";
const KINDS: [&str; 2] = ["strict", "lenient"];
/// The requests that the load has open at once.
pub const IN_FLIGHT: u64 = 20;
/// A user sends two requests in each of this many rounds, which is half as much again as the limit.
const ROUNDS: u64 = 15;

/// What the sliding windows on these nodes hold, by user. Nothing in them may have expired.
pub fn usage<'a>(nodes: impl IntoIterator<Item = &'a Redis>) -> BTreeMap<String, u64> {
    let mut usage = BTreeMap::new();
    for node in nodes {
        let (keys, mut totals): (Vec<String>, _) = (node.get("KEYS *:sw"), ::redis::pipe());
        keys.iter().for_each(|key| _ = totals.zrange(key, -1, -1));
        let totals: Vec<Vec<u64>> = totals.query(&mut node.connect()).unwrap_or_default();
        assert_eq!(totals.len(), keys.len());
        for (key, total) in keys.iter().zip(totals) {
            *usage.entry(key.split(['{', '}']).nth(1).unwrap().to_owned()).or_default() += total[0];
        }
    }
    usage
}

/// By how much a fault may break the promises. By default, not at all.
#[derive(Clone, Copy, Default)]
pub struct Exceptions {
    /// Charges whose reply is lost. They may stay in Redis, and Envoy must have counted them.
    pub lost_replies: u64,
    /// Admitted requests that Redis has forgotten, and may admit again.
    pub lost_counts: u64,
    /// Whether `on_error` may decide.
    pub on_error: bool,
}

impl Exceptions {
    /// Redis fails, but says so, or answers in the end.
    pub const OUTAGE: Self = Self { lost_replies: 0, lost_counts: 0, on_error: true };
    /// Each of two workers loses three calls before its breaker opens, and each time it closes.
    pub const BROKEN_CONNECTIONS: Self = Self { lost_replies: 6 * IN_FLIGHT, ..Self::OUTAGE };
}

/// Users come and go, so at any moment some are new, some half way and some used up.
pub struct Load {
    stop: Arc<AtomicBool>,
    thread: JoinHandle<BTreeMap<String, Tally>>,
}

impl Load {
    /// The Envoy must have [`RULES`].
    pub fn on(envoy: &Envoy) -> Self {
        let stop = Arc::new(AtomicBool::new(false));
        let (mut clients, stopped) =
            ([envoy.port; IN_FLIGHT as usize].map(Client::new), stop.clone());
        let thread = std::thread::spawn(move || {
            let mut tallies = BTreeMap::<_, Tally>::new();
            let mut rounds_since_stop = 0;
            for round in 0.. {
                rounds_since_stop += u64::from(stopped.load(Ordering::Relaxed));
                // A fault can last through every round so far, and leave nobody used up yet.
                let is_enough = rounds_since_stop > 2 * ROUNDS && is_each_kind_refused(&tallies);
                if is_enough || rounds_since_stop > 100 * ROUNDS {
                    break;
                }
                let user = |seat: u64| {
                    let kind = KINDS[seat as usize % 2];
                    format!("{kind}-{seat}-{}", (round + seat * 3) / ROUNDS)
                };
                let users: Vec<_> = (0..IN_FLIGHT).map(|number| user(number / 2)).collect();
                clients.iter_mut().zip(&users).for_each(|(it, user)| it.send_as(user));
                for (client, user) in clients.iter_mut().zip(users) {
                    *tallies
                        .entry(user)
                        .or_default()
                        .entry(client.receive().status)
                        .or_default() += 1;
                }
                sleep(5);
            }
            tallies
        });
        sleep(200);
        Self { stop, thread }
    }

    /// Stops the load, and holds its answers and the `nodes` to the promises.
    #[track_caller]
    pub fn audit<'a>(
        self,
        envoy: &Envoy,
        nodes: impl IntoIterator<Item = &'a Redis> + Clone,
        allowed: Exceptions,
    ) {
        self.stop.store(true, Ordering::Relaxed);
        let tallies = self.thread.join().unwrap();
        let unsettled = envoy.metric(&["slidegate_unsettled_charges_total"]);
        assert!(unsettled <= allowed.lost_replies, "{unsettled} charges are unsettled");

        let mut totals = Default::default();
        eventually("Redis holds what was served", || {
            let usage = usage(nodes.clone());
            totals = KINDS.map(|kind| Totals::of(kind, &tallies, &usage));
            let missing = totals.iter().map(|it| it.uncharged).sum::<u64>();
            // Each that is counted can be all that one client was served.
            let in_doubt = LIMIT * envoy.metric(&["slidegate_lost_extra_charges_total"]);
            totals.iter().map(|it| it.overcharged).sum::<u64>() <= unsettled
                && missing <= in_doubt + allowed.lost_counts
        });
        println!("{totals:?}, and {unsettled} unsettled");
        let locally = envoy.decisions("local_allowed");
        // Until Redis has what the fallback admitted, it can admit as much again.
        for (totals, uncounted) in totals.iter().zip([0, locally]) {
            assert!(totals.used_up > 0, "the load must exceed the limit");
            assert!(totals.refused_early <= unsettled);
            assert!(totals.over_limit <= uncounted + allowed.lost_counts);
        }
        assert!(totals[0].uncharged <= allowed.lost_counts);
        assert_eq!(totals[1].unavailable, 0);
        assert!(allowed.on_error || (locally, totals[0].unavailable) == (0, 0));
    }
}

fn is_each_kind_refused(tallies: &BTreeMap<String, Tally>) -> bool {
    let refused = tallies.iter().filter(|(_, tally)| tally.contains_key(&429));
    KINDS.iter().all(|kind| refused.clone().any(|(user, _)| user.starts_with(kind)))
}

/// Summed over the users of one kind.
#[derive(Debug, Default)]
struct Totals {
    used_up: u64,
    unavailable: u64,
    refused_early: u64,
    over_limit: u64,
    overcharged: u64,
    uncharged: u64,
}

impl Totals {
    fn of(kind: &str, tallies: &BTreeMap<String, Tally>, usage: &BTreeMap<String, u64>) -> Self {
        let mut totals = Self::default();
        for (user, tally) in tallies.iter().filter(|(user, _)| user.starts_with(kind)) {
            assert!(tally.keys().all(|it| [200, 429, 503].contains(it)), "{user}: {tally:?}");
            let count = |status| tally.get(&status).map_or(0, |count| *count as u64);
            let (admitted, used) = (count(200), usage.get(user).copied().unwrap_or(0));
            if count(429) > 0 {
                totals.used_up += 1;
                // A request that got 503 holds its room until its refund.
                totals.refused_early += LIMIT.saturating_sub(admitted + count(503));
            }
            totals.unavailable += count(503);
            totals.over_limit += admitted.saturating_sub(LIMIT);
            totals.overcharged += used.saturating_sub(admitted);
            totals.uncharged += admitted.saturating_sub(used);
        }
        totals
    }
}
