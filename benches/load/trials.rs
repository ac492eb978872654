//! Set-ups that are compared with each other, in rounds.

use std::collections::HashMap;

use tempfile::TempDir;

use crate::cores::{Cores, pin};
use crate::report::Spread;
use crate::setups::{Backend, HIGH_LIMIT, LOW_LIMIT, Setup, start_upstream};
use crate::support::{Envoy, Process, free_port, now, sleep};
use crate::wrk::{HOT_AND_LONE, Load, Wrk};

/// Rounds that do not count.
const WARM_UP: usize = 2;
const CPU_MILLIS: u64 = 900;
/// A machine's speed changes from second to second, so those who take turns get many short ones.
const LATENCY_MILLIS: u64 = 150;
const LATENCY_TURNS: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Method {
    /// At the same time on one core, so that whatever slows one slows all.
    Cpu(Load),
    Latency,
    Start,
}

/// One set-up in one round. CPU is for one request, and it and the latency are in microseconds.
#[derive(Clone, Copy, Default)]
pub struct Sample {
    pub envoy: f64,
    pub redis: f64,
    pub service: f64,
    pub latency: f64,
    pub start_seconds: f64,
    pub resident_mib: f64,
}

type Round = HashMap<Setup, Sample>;

pub struct Trials {
    rounds: usize,
    /// Several rows can have their figures from one trial.
    done: HashMap<(Method, Vec<Setup>), Vec<Round>>,
    upstream_port: u16,
    upstream: Process,
    folder: TempDir,
}

impl Trials {
    pub fn new(rounds: usize) -> Self {
        let (folder, upstream_port) = (TempDir::new().unwrap(), free_port());
        let upstream = start_upstream(folder.path(), upstream_port);
        Self { rounds, done: HashMap::new(), upstream_port, upstream, folder }
    }

    /// A figure that is worked out within each round. Nothing if a set-up is not installed.
    pub fn compare<const N: usize>(
        &mut self,
        method: Method,
        setups: [Setup; N],
        figure: impl Fn([Sample; N]) -> f64,
    ) -> Option<Spread> {
        setups.iter().all(|it| it.is_installed()).then_some(())?;
        let key = (method, setups.to_vec());
        if !self.done.contains_key(&key) {
            let rounds = match method {
                Method::Cpu(load) => self.under_load(&setups, load, N, self.rounds, CPU_MILLIS),
                Method::Latency => {
                    let rounds = self.rounds * LATENCY_TURNS;
                    self.under_load(&setups, HOT_AND_LONE, 1, rounds, LATENCY_MILLIS)
                }
                Method::Start => self.starts(&setups),
            };
            self.done.insert(key.clone(), rounds);
        }
        Some(Spread::of(self.done[&key].iter().map(|round| figure(setups.map(|it| round[&it])))))
    }

    fn under_load(
        &self,
        setups: &[Setup],
        load: Load,
        at_once: usize,
        rounds: usize,
        millis: u64,
    ) -> Vec<Round> {
        pin(std::process::id(), Cores::OfTheRest);
        pin(self.upstream.id(), Cores::OfTheRest);
        let limit = if load.is_over_limit { LOW_LIMIT } else { HIGH_LIMIT };
        let start = |&setup: &Setup| {
            let (builder, backend) = setup.prepare(limit, self.upstream_port, self.folder.path());
            let envoy = setup.start(builder);
            pin(envoy.process.id(), Cores::OfEnvoys);
            Running { setup, envoy, backend }
        };
        let mut running: Vec<_> = setups.iter().map(start).collect();
        let mut round = |number| -> Round {
            running.reverse();
            running.chunks(at_once).flat_map(|it| measure(it, load, number, millis)).collect()
        };
        (0..WARM_UP + rounds).map(&mut round).collect::<Vec<_>>().split_off(WARM_UP)
    }

    fn starts(&self, setups: &[Setup]) -> Vec<Round> {
        pin(std::process::id(), Cores::Both);
        let start = |&setup: &Setup| {
            let (builder, _backend) = setup.prepare(1, self.upstream_port, self.folder.path());
            let began = now();
            let envoy = builder.start();
            let start_seconds = began.elapsed().as_secs_f64();
            let resident_mib = envoy.process.resident_kib() as f64 / 1024.0;
            (setup, Sample { start_seconds, resident_mib, ..Sample::default() })
        };
        (0..self.rounds).map(|_| setups.iter().map(start).collect()).collect()
    }
}

struct Running {
    setup: Setup,
    envoy: Envoy,
    backend: Backend,
}

impl Running {
    /// Of Envoy, Redis and the service.
    fn cpu(&self) -> [f64; 3] {
        let Backend { redis, service } = &self.backend;
        let redis = redis.iter().fold(0.0, |sum, it| sum + it.process.cpu_micros());
        [self.envoy.process.cpu_micros(), redis, service.as_ref().map_or(0.0, Process::cpu_micros)]
    }

    /// Responses with 2xx, 4xx and 5xx, and then failed calls to Redis, which `on_error` would hide.
    fn counts(&self) -> [u64; 4] {
        let stats = self.envoy.admin("/stats?filter=^http.ingress.downstream_rq_[245]xx");
        let mut counts = stats.lines().map(|it| it.rsplit(' ').next().unwrap().parse().unwrap());
        let failures = self.envoy.metric(&["slidegate_redis_errors_total"]);
        std::array::from_fn(|_| counts.next().unwrap_or(failures))
    }
}

/// The statuses are checked, so that none can win by failing open.
fn measure(all: &[Running], load: Load, round: usize, millis: u64) -> Round {
    // Envoy's answers about its stats cost CPU too, so they stay outside of what is timed.
    let before: Vec<_> = all.iter().map(|it| (it.counts(), it.cpu())).collect();
    let loads: Vec<_> = all.iter().map(|it| Wrk::start(it.envoy.port, load, round)).collect();
    sleep(millis);
    loads.iter().for_each(Wrk::stop);
    let latencies: Vec<_> = loads.into_iter().map(Wrk::median_latency).collect();

    let samples =
        all.iter().zip(before).zip(latencies).map(|((running, (counts, cpu)), latency)| {
            let (cpu_after, counts_after) = (running.cpu(), running.counts());
            let [admitted, refused, failed, errors] =
                std::array::from_fn(|it| counts_after[it] - counts[it]);
            let is_right = match load.is_over_limit {
                true => admitted <= 2 * LOW_LIMIT * load.clients as u64 && refused > 0,
                false => admitted > 0 && refused == 0,
            };
            assert!(
                is_right && failed + errors == 0,
                "{:?}: {admitted} 2xx, {refused} 4xx, {failed} 5xx, {errors} errors of Redis",
                running.setup
            );
            let [envoy, redis, service] =
                std::array::from_fn(|it| (cpu_after[it] - cpu[it]) / (admitted + refused) as f64);
            (running.setup, Sample { envoy, redis, service, latency, ..Sample::default() })
        });
    samples.collect()
}
