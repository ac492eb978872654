//! A model of Redis and its script, built on the algorithms' Rust twins. It speaks the real wire
//! format, so `tests.rs` can hold it to a real server.

use std::collections::{BTreeMap, BTreeSet};

use super::observed::{Entries, Entry};
use super::scenario::is_pro;
use crate::algorithm::{Algorithm, Counter, Fit, Reading, Receipt};
use crate::policy::Check;
use crate::store::Priority;
use crate::store::memory::{Counters, Update};
use crate::testing::check;
use crate::time::Timestamp;

/// A command's arguments.
pub type Words = Vec<Vec<u8>>;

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
        if stored.is_some() || receipt.is_some() {
            self.0
                .insert(check.key.as_str().to_owned(), (counter.to_bytes(), counter.expires_at()));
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
    /// Kept only if it is set, and only until a failover loses something.
    pub steps: Option<Vec<Step>>,
    is_recording: bool,
}

impl Server {
    pub fn new(nodes: usize) -> Self {
        let nodes = (0..nodes).map(|_| Node::default()).collect();
        Self { nodes, damaged: BTreeSet::new(), steps: None, is_recording: true }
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

    pub fn fail_over(&mut self, node: usize, is_in_step: bool) {
        self.is_recording &= is_in_step;
        let node = &mut self.nodes[node];
        if !is_in_step {
            node.keys = node.replica.clone();
        }
        (node.replica, node.has_script) = (node.keys.clone(), false);
        node.failovers += 1;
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
            b"HGET" if is_pro(words[2][1] - b'0') => b"$3\r\npro\r\n".into(),
            b"HGET" => b"$-1\r\n".into(),
            b"EVAL" if words.len() == 4 => self.slots().into(),
            b"EVALSHA" if !self.nodes[node].has_script => b"-NOSCRIPT\r\n".into(),
            _ => {
                self.nodes[node].has_script = true;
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

    /// As `lua/main.lua` describes it.
    fn run_script(
        &mut self,
        node: usize,
        words: &Words,
        now: Timestamp,
        entries: &mut Entries,
    ) -> Vec<u64> {
        let input = unpack(words.last().unwrap());
        let (quotas, mut work) = input[2..].split_at(5 * input[1] as usize);
        let check_at = |numbers: &[u64]| {
            let key = str::from_utf8(&words[2 + numbers[0] as usize]).unwrap();
            assert_eq!(node_of(key, self.nodes.len()), node, "a script's keys share a node");
            let &[kind, limit, period, capacity, _] =
                &quotas.as_chunks().0[numbers[1] as usize - 1];
            let algorithm = match kind {
                1 => Algorithm::SlidingWindow,
                2 => Algorithm::FixedWindow,
                3 => Algorithm::TokenBucket { burst: capacity },
                _ => Algorithm::LeakyBucket { queue: capacity - 1 },
            };
            check(key, algorithm, limit, period, numbers[2])
        };
        let entry = |check: &Check, Receipt { at, mark }| Entry {
            key: check.key.as_str().to_owned(),
            cost: check.cost,
            receipt: (at.0, mark),
        };
        if input[0] == 3 {
            let refund = |it: &[u64]| (check_at(it), Receipt { at: Timestamp(it[3]), mark: it[4] });
            for (check, receipt) in work.chunks(5).map(refund).collect::<Vec<_>>() {
                entries.refunds.push(entry(&check, receipt));
                self.nodes[node].keys.update(&check, Priority::Normal, now, &|counter| {
                    counter.refund(&check.quota, check.cost, receipt, now);
                    (Reading::NEVER, None)
                });
            }
            return Vec::new();
        }

        let mut requests = Vec::new();
        while let [charge, count, rest @ ..] = work {
            let checks;
            (checks, work) = rest.split_at(3 * *count as usize);
            requests.push((*charge == 1, checks.chunks(3).map(check_at).collect::<Vec<_>>()));
        }
        let (mut output, keys) = (Vec::new(), &mut self.nodes[node].keys);
        for (charge, checks) in requests {
            let is_sound = |check: &&Check| !self.damaged.contains(check.key.as_str());
            let sound: Vec<_> = checks.iter().take_while(is_sound).collect();
            let results =
                keys.decide(&sound, charge && sound.len() == checks.len(), Priority::Normal, now);
            if sound.len() < checks.len() {
                output.extend([2, sound.len() as u64]);
                continue;
            }
            output.push(results[0].1.is_some().into());
            for (check, (Reading { fit, used, reset }, receipt)) in checks.iter().zip(results) {
                output.extend([used, reset.0]);
                match (fit, receipt) {
                    (Fit::Now { delay }, Some(receipt)) => {
                        entries.charges.push(entry(check, receipt));
                        let count = if check.quota.holds_requests() { 3 } else { 1 };
                        output.extend(&[receipt.at.0, delay.0, receipt.mark][..count]);
                    }
                    (Fit::After(wait), _) => output.push(wait.0),
                    (fit, _) => output.push((fit == Fit::Never).into()),
                }
            }
        }
        output
    }
}

/// A MessagePack array of integers.
pub fn unpack(mut packed: &[u8]) -> Vec<u64> {
    let count = rmp::decode::read_array_len(&mut packed).unwrap();
    (0..count).map(|_| rmp::decode::read_int(&mut packed).unwrap()).collect()
}
