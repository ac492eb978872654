//! Redis's CPU for a decision and its memory for a counter, with every counter nearly full.
//!
//! The script runs on a set clock, so that each counter is charged at just its limit's rate.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use slidegate::benchmark::*;

use crate::report::{Report, Spread};
use crate::support::Redis;

const PERIOD: u64 = 600_000;
const COUNTERS: usize = 64;
const BATCH: usize = 16;
pub const STEPS: usize = 250;
const SUBJECTS: [(&str, Algorithm, u64); 5] = [
    ("Sliding window, limit 10", Algorithm::SlidingWindow, 10),
    ("Sliding window, limit 10,000", Algorithm::SlidingWindow, 10_000),
    ("Fixed window", Algorithm::FixedWindow, 10_000),
    ("Token bucket", Algorithm::TokenBucket { burst: 10_000 }, 10_000),
    ("Leaky bucket", Algorithm::LeakyBucket { queue: 10_000 }, 10_000),
];

pub struct Subject {
    redis: Redis,
    stream: BufReader<TcpStream>,
    script: Script,
    checks: Vec<Check>,
    batch: usize,
    sent: usize,
    now: u64,
}

pub fn counter(number: usize, algorithm: Algorithm, limit: u64) -> Check {
    let key = CounterKey::untagged(&format!("ratelimit:{{user{number:04}}}:v1:api.user:sw"));
    Check::new(RuleId::FIRST, key, Quota::new(algorithm, limit, Millis(PERIOD)), 1)
}

impl Subject {
    /// The checks are on one counter, or else each on its own.
    pub fn new(checks: Vec<Check>, batch: usize) -> Self {
        let (redis, script) =
            (Redis::start(), Script::with_clock("return tonumber(redis.call('GET', 'now'))"));
        redis::cmd("SCRIPT").arg("LOAD").arg(&script.source).exec(&mut redis.connect()).unwrap();
        let stream = BufReader::new(TcpStream::connect(("127.0.0.1", redis.port)).unwrap());
        // Far ahead of Redis's own clock, on which keys expire.
        let mut subject =
            Self { redis, stream, script, checks, batch, sent: 0, now: 4_000_000_000_000 };
        subject.run((subject.checks[0].quota.limit / subject.charges_in_step()) as usize + 100);
        subject
    }

    /// To each counter.
    fn charges_in_step(&self) -> u64 {
        if self.checks.iter().all(|it| it.key == self.checks[0].key) { COUNTERS as u64 } else { 1 }
    }

    /// A step has as many requests as there can be counters. Returns Redis's CPU for one decision, in microseconds.
    pub fn run(&mut self, steps: usize) -> f64 {
        let charges = self.charges_in_step();
        let before = self.redis.process.cpu_micros();
        for _ in 0..steps {
            // A little under the limit's rate, since permits may come back a resolution late.
            self.now += (charges * (PERIOD + PERIOD / 100)).div_ceil(self.checks[0].quota.limit);
            let mut commands = Vec::new();
            write_command(&mut commands, &[b"SET", b"now", self.now.to_string().as_bytes()]);
            for _ in 0..COUNTERS / self.batch {
                let mut call = ScriptCall::new(Operation::Decide, self.batch);
                for number in self.sent..self.sent + self.batch {
                    let check = &self.checks[number % self.checks.len()];
                    call.add_request(std::slice::from_ref(check), Intent::Charge);
                }
                self.sent += self.batch;
                call.write(&mut commands, &self.script, false);
            }
            write_command(&mut commands, &[b"ECHO", b"finished"]);
            self.stream.get_mut().write_all(&commands).unwrap();
            let mut replies = Vec::new();
            while !replies.ends_with(b"finished\r\n") {
                self.stream.read_until(b'\n', &mut replies).unwrap();
            }
            assert!(replies.starts_with(b"+OK\r\n$"), "{}", replies.escape_ascii());
        }
        (self.redis.process.cpu_micros() - before) / (steps * COUNTERS) as f64
    }
}

pub fn print(report: &mut Report, rounds: usize) {
    report.table("Script", &["Algorithm", "Redis's CPU for a decision, µs", "Bytes per counter"]);
    for (name, algorithm, limit) in SUBJECTS {
        report.row(name, || {
            let mut subject = Subject::new(
                (0..COUNTERS).map(|it| counter(it, algorithm, limit)).collect(),
                BATCH,
            );
            let cpu = Spread::of((0..rounds).map(|_| subject.run(STEPS)));
            let key = subject.checks[0].key.as_str();
            let bytes: u64 = subject.redis.get(&format!("MEMORY USAGE {key} SAMPLES 0"));
            Some(format!("{cpu:.1} | {bytes}"))
        });
    }
}
