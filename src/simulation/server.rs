//! A model of Redis and its script, built on the algorithms' Rust twins. It speaks the real wire
//! format, so `tests.rs` can hold it to a real server.

use std::collections::{BTreeMap, BTreeSet};

use super::observed::{Entries, Entry};
use super::rule::{Rule, billing_month, is_pro};
use super::scenario::ACCOUNTS_KEY;
use super::script_input::{Words, Work, is_main_script, keys_and_tenants, read_work, unpack};
use crate::algorithm::{Algorithm, Counter, Fit, Reading, Receipt, Rise, Share, Unit};
use crate::policy::Check;
use crate::store::memory::{Counters, Update};
use crate::store::redis::{Operation, Script, ScriptCall};
use crate::store::{Delta, Intent, Priority};
use crate::testing::{check, commands};
use crate::time::Timestamp;

const SLOTS: usize = 16384;

pub fn node_of(key: &str, nodes: usize) -> usize {
    let tag = key.split(['{', '}']).nth(1).unwrap_or(key);
    crc16::State::<crc16::XMODEM>::calculate(tag.as_bytes()) as usize % SLOTS * nodes / SLOTS
}

/// The key by which a command is routed.
pub fn key_of(words: &Words) -> &str {
    str::from_utf8(&words[if words[0].starts_with(b"EVAL") { 3 } else { 1 }]).unwrap()
}

/// What a real server must do to stay in step with the model.
pub enum Step {
    Script { now: u64, words: Words, reply: Vec<u64> },
    Expire(String),
    Damage(String),
}

/// Counters as bytes, with their expiry.
#[derive(Clone, Default)]
struct Keys(BTreeMap<String, (Vec<u8>, Timestamp)>);

impl Counters for Keys {
    fn update(
        &mut self,
        check: &Check,
        _: Priority,
        now: Timestamp,
        update: Update,
    ) -> (Reading, Option<Receipt>) {
        let stored = self.0.get(check.key.as_str());
        let mut counter = match stored {
            Some((bytes, _)) => Counter::from_bytes(&check.quota, bytes).unwrap(),
            None => Counter::new(&check.quota, now),
        };
        let (reading, receipt) = update(&mut counter);
        if stored.is_some() || !reading.is_empty() {
            self.0.insert(
                check.key.as_str().to_owned(),
                (counter.to_bytes(), counter.expires_at(&check.quota)),
            );
        }
        (reading, receipt)
    }
}

#[derive(Default)]
pub struct Node {
    keys: Keys,
    replica: Keys,
    pub has_script: bool,
    failovers: usize,
}

pub struct Server {
    pub nodes: Vec<Node>,
    damaged: BTreeSet<String>,
    /// When each last sent a heartbeat.
    envoys: BTreeMap<Vec<u8>, u64>,
    /// Kept only if it is set, and only until a failover loses something.
    pub steps: Option<Vec<Step>>,
    is_recording: bool,
}

impl Server {
    pub fn new(nodes: usize) -> Self {
        let nodes = (0..nodes).map(|_| Node::default()).collect();
        let (damaged, envoys) = Default::default();
        Self { nodes, damaged, envoys, steps: None, is_recording: true }
    }

    fn record(&mut self, step: impl FnOnce() -> Step) {
        if let Some(steps) = self.steps.as_mut().filter(|_| self.is_recording) {
            steps.push(step());
        }
    }

    pub fn damage(&mut self, key: String) {
        self.record(|| Step::Damage(key.clone()));
        self.nodes.iter_mut().for_each(|node| _ = node.keys.0.remove(&key));
        self.damaged.insert(key);
    }

    /// As `slidegate grant` does, on a node whose replica is in step.
    pub fn grant(&mut self, rule: &Rule, key: &str, now: u64) {
        let check = check(key, billing_month(), rule.limit, Unit::Month.longest().0, 1);
        let (amount, time, index) =
            (rule.granted as i64, Timestamp(now), node_of(key, self.nodes.len()));
        let node = &mut self.nodes[index];
        node.keys.update(&check, Priority::Normal, time, &|counter| {
            counter.grant(&check.quota, amount, time);
            (counter.peek(&check.quota, time), None)
        });
        node.replica = node.keys.clone();
        self.record(|| {
            let (mut call, mut command) = (ScriptCall::new(Operation::Amend, 1), Vec::new());
            call.add_grant(&check, amount);
            call.write(&mut command, &Script::default(), false);
            Step::Script { now, words: commands(&command).remove(0), reply: Vec::new() }
        });
    }

    pub fn fail_over(&mut self, node: usize, is_in_step: bool) {
        self.is_recording &= is_in_step;
        let node = &mut self.nodes[node];
        if !is_in_step {
            node.keys = node.replica.clone();
        }
        (node.replica, node.has_script) = (node.keys.clone(), false);
        node.failovers += 1;
    }

    /// What a user's counter holds under a rule.
    pub fn used(&mut self, rule: &Rule, user: u8, now: u64) -> u64 {
        let algorithm = match rule.algorithm {
            _ if rule.is_on_calendar => billing_month(),
            "sliding_window" => Algorithm::SlidingWindow,
            "fixed_window" => Algorithm::FixedWindow,
            _ => Algorithm::TokenBucket { burst: rule.limit },
        };
        let (key, nodes) = (rule.key(user), self.nodes.len());
        let keys = &mut self.nodes[node_of(&key, nodes)].keys;
        keys.0.retain(|_, (_, expires)| now < expires.0);
        let check = check(&key, algorithm, rule.limit, rule.period, 1);
        keys.decide(&[&check], Intent::Read, Priority::Normal, Timestamp(now))[0].0.used
    }

    /// Returns the reply in RESP.
    pub fn execute(
        &mut self,
        node: usize,
        words: &Words,
        now: u64,
        entries: &mut Entries,
    ) -> Vec<u8> {
        match &words[0][..] {
            b"PTTL" => b":-2\r\n".into(),
            b"HGET" if words[1] == ACCOUNTS_KEY.as_bytes() => {
                [b"$2\r\na", &words[2][1..], b"\r\n"].concat()
            }
            b"HGET" if is_pro(words[2][1] - b'0') => b"$3\r\npro\r\n".into(),
            b"HGET" => b"$-1\r\n".into(),
            b"EVAL" if words.len() == 4 => self.slots().into(),
            b"EVAL" if !is_main_script(words) => {
                self.envoys.insert(words[4].clone(), now);
                self.envoys.retain(|_, beat| beat.abs_diff(now) < 10_000);
                format!(":{}\r\n", self.envoys.len()).into()
            }
            b"EVALSHA" if !self.nodes[node].has_script => b"-NOSCRIPT\r\n".into(),
            _ => {
                self.nodes[node].has_script = true;
                if (1..now).contains(&unpack(words.last().unwrap())[1]) {
                    return format!(":{now}\r\n").into();
                }
                let is_expired = |_: &String, (_, expires): &mut (_, Timestamp)| expires.0 <= now;
                let expired: Vec<_> = self.nodes[node].keys.0.extract_if(.., is_expired).collect();
                expired.into_iter().for_each(|(key, _)| self.record(|| Step::Expire(key)));

                let reply = self.run_script(node, words, Timestamp(now), entries);
                let mut packed = Vec::new();
                rmp::encode::write_array_len(&mut packed, reply.len() as u32).unwrap();
                reply.iter().for_each(|it| _ = rmp::encode::write_uint(&mut packed, *it).unwrap());
                self.record(|| Step::Script { now, words: words.clone(), reply });
                [format!("${}\r\n", packed.len()).as_bytes(), &packed, b"\r\n"].concat()
            }
        }
    }

    fn slots(&self) -> String {
        let count = self.nodes.len();
        let row = |(index, node): (usize, &Node)| {
            let [first, end] = [index, index + 1].map(|it| (it * SLOTS).div_ceil(count));
            let port = 7000 + index + count * node.failovers;
            format!("*3\r\n:{first}\r\n:{}\r\n*2\r\n$1\r\nh\r\n:{port}\r\n", end - 1)
        };
        format!("*{count}\r\n{}", self.nodes.iter().enumerate().map(row).collect::<String>())
    }

    fn run_script(
        &mut self,
        node: usize,
        words: &Words,
        now: Timestamp,
        entries: &mut Entries,
    ) -> Vec<u64> {
        let is_here =
            |key: &Vec<u8>| node_of(str::from_utf8(key).unwrap(), self.nodes.len()) == node;
        assert!(keys_and_tenants(words).0.iter().all(is_here), "a script's keys share a node");
        let (keys, mut output) = (&mut self.nodes[node].keys, Vec::new());
        for work in read_work(words, now) {
            let (intent, checks) = match work {
                Work::Request(intent, checks) => (intent, checks),
                Work::Amendment(check, delta) => {
                    let key = check.key.as_str().to_owned();
                    let mut rise = Rise::NONE;
                    match delta {
                        Delta::Clear if self.damaged.remove(&key) => {}
                        Delta::Clear => _ = keys.0.remove(&key),
                        _ if self.damaged.contains(&key) => {}
                        _ => rise = keys.amend(&check, Priority::Normal, delta, now),
                    }
                    if check.quota.notifies && matches!(delta, Delta::Usage { .. }) {
                        output.extend([rise.from, rise.to].map(u64::from));
                    }
                    match delta {
                        Delta::Refund(it) => entries
                            .refunds
                            .push(Entry { cost: it.amount, ..entry(&check, it.receipt) }),
                        Delta::Usage { amount, .. } => entries.additions.push((key, amount)),
                        Delta::Clear => entries.clears.push(key),
                    }
                    continue;
                }
            };
            let is_sound = |check: &&Check| !self.damaged.contains(check.key.as_str());
            let sound: Vec<_> = checks.iter().take_while(is_sound).collect();
            if sound.len() < checks.len() {
                keys.decide(&sound, Intent::Read, Priority::Normal, now);
                output.extend([2, sound.len() as u64]);
                continue;
            }
            if let Intent::Renew(Some(held)) = intent {
                entries.refunds.push(entry(&checks[0], held));
            }
            let results = keys.decide(&sound, intent, Priority::Normal, now);
            output.push(results[0].1.is_some().into());
            for (check, (reading, receipt)) in checks.iter().zip(results) {
                entries.charges.extend(receipt.map(|it| entry(&check.fitted(&reading), it)));
                let leased = receipt.filter(|_| intent == Intent::Lease);
                entries.leases.extend(leased.map(|receipt| entry(check, receipt)));
                let is_new = matches!(reading.fit, Fit::Banned { is_new: true, .. });
                entries.bans.extend(is_new.then(|| check.key.as_str().to_owned()));
                // The script reports a counter and its ban apart.
                let mut read = |check: &Check| {
                    let alone = Check { ban: None, ..check.clone() };
                    keys.decide(&[&alone], Intent::Read, Priority::Normal, now)[0].0
                };
                let Reading { fit, used, reset, granted, .. } =
                    if reading.is_banned() { read(check) } else { reading };
                output.extend([used, reset.0]);
                match (fit, receipt) {
                    (Fit::Now { delay }, Some(Receipt { at, mark })) => {
                        output.extend([at.0, mark]);
                        output.extend(check.quota.holds_requests().then_some(delay.0));
                    }
                    _ => {
                        output.push(fit.wait().map_or((fit == Fit::Never).into(), |wait| wait.0));
                        let bans =
                            check.ban.iter().map(|ban| [read(&ban.record).reset.0, is_new.into()]);
                        output.extend(bans.flatten());
                    }
                }
                output.extend(check.quota.calendar().map(|_| granted));
                if let Some(Share { size, used, kept, reset, is_pooled }) = reading.share {
                    output.extend([
                        size,
                        used - receipt.map_or(0, |_| check.cost),
                        kept,
                        reset.0,
                        is_pooled.into(),
                    ]);
                }
                if check.quota.notifies {
                    output.extend([reading.rise.from, reading.rise.to].map(u64::from));
                }
            }
        }
        output
    }
}

fn entry(check: &Check, Receipt { at, mark }: Receipt) -> Entry {
    Entry { key: check.key.as_str().to_owned(), cost: check.cost, receipt: (at.0, mark) }
}
