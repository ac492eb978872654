//! The servers under test. The statuses are checked, so that none can win by failing open.

use std::collections::BTreeMap;
use std::time::Duration;

use tempfile::TempDir;

use crate::cases::{Case, Clients, Load, Setup};
use crate::samples::{Sample, Spread};
use crate::support::*;
use crate::{llm_server, peers, wrk};

const SETTINGS: &str = "timeout: 2s, on_error: deny";
const HIGH: u64 = 1_000_000_000;
const LOW: u64 = 5;

struct Running {
    envoy: Envoy,
    redis: Vec<Redis>,
    service: Option<Process>,
}

pub struct Stage {
    load: Load,
    running: BTreeMap<&'static str, Running>,
    relays: Vec<Relay>,
    upstream_port: u16,
    _upstream: Process,
    folder: TempDir,
}

pub fn policies(setup: Setup, limit: u64) -> String {
    let rule = |limit| format!("{{ segment: [user], limit: {limit}, period: 1m }}");
    let matching = |number| {
        format!(
            "{{ id: p{number}, match: {{ path: '/api/s{number}/*' }}, rules: [{}] }},",
            rule(HIGH)
        )
    };
    let plain = |rules| format!("{{ id: api, rules: [{rules}] }}");
    let policies = match setup {
        Setup::NoMatch => matching(1),
        Setup::Policies(count) => (0..count).rev().map(matching).collect(),
        Setup::Prefetch => plain(rule(limit).replace(" }", ", prefetch: true }")),
        Setup::Fallback => plain(rule(100).replace("1m", "2s")),
        Setup::ThreeRules => plain(format!(
            "{}, {{ id: hour, segment: [user], limit: {HIGH}, period: 1h }}, {{ segment: [ip], limit: {HIGH}, period: 1m }}",
            rule(HIGH)
        )),
        Setup::Streamed { settles: true, .. } => {
            plain(rule(HIGH).replace(" }", ", settle: { from: tokens } }"))
        }
        _ => plain(rule(limit)),
    };
    let tokens = if policies.contains("settle") { ", tokens: { llm: total }" } else { "" };
    format!("attributes: {{ user: {{ header: x-user-id }}{tokens} }}\npolicies: [{policies}]")
}

impl Stage {
    pub fn new(load: Load) -> Self {
        let (folder, port) = (TempDir::new().unwrap(), free_port());
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|it| format!("{it}_temp_path {it};"))
            .concat();
        let configuration = format!(
            "daemon off; master_process off; user root; pid pid; events {{ worker_connections 4096; }}
             http {{ {temporary} access_log off; keepalive_requests 100000000; keepalive_timeout 1h;
                     server {{ listen 127.0.0.1:{port}; return 200 ok; }} }}"
        );
        std::fs::write(folder.path().join("nginx.conf"), configuration).unwrap();
        let mut nginx = program("NGINX", "nginx");
        nginx.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder.path());
        let _upstream = Process::listening(&mut nginx, port);
        let (running, relays) = Default::default();
        Self { load, running, relays, upstream_port: port, _upstream, folder }
    }

    /// False if the set-up cannot run here.
    pub fn prepare(&mut self, &Case { name, build, setup, .. }: &Case) -> bool {
        if matches!(setup, Setup::Limitador | Setup::LimitadorCached) && !peers::has_limitador() {
            println!("limitador-server is not on PATH, so the case \"{name}\" is left out.");
            return false;
        }
        let running = self.start(build, setup);
        self.running.insert(name, running);
        true
    }

    fn start(&mut self, build: Build, setup: Setup) -> Running {
        let redis =
            if setup == Setup::Cluster { Cluster::start().nodes } else { vec![Redis::start()] };
        let mut port = redis[0].port;
        if self.load.is_redis_distant {
            // Waking the relay's threads adds the rest of 2 ms.
            port = self.relays.push_mut(Relay::to(port, Duration::from_micros(1800))).port;
        }
        let store = match setup {
            Setup::NoFilter | Setup::Memory | Setup::LocalRateLimit => String::new(),
            Setup::Limitador | Setup::LimitadorCached => String::new(),
            Setup::Cluster => section([port], &format!("mode: cluster, {SETTINGS}")),
            Setup::Fallback => section([port], &SETTINGS.replace("deny", "local")),
            _ => section([port], SETTINGS),
        };
        let (limit, service_port) = (if self.load.is_over_limit { LOW } else { HIGH }, free_port());
        let storage = match setup {
            Setup::Limitador => Some("redis"),
            Setup::LimitadorCached => Some("redis_cached"),
            _ => None,
        };
        let service = storage.map(|storage| {
            let storage = format!("{storage} redis://127.0.0.1:{port}");
            peers::start_limitador(self.folder.path(), service_port, limit, &storage)
        });
        let upstream = match setup {
            Setup::Streamed { pause, .. } => llm_server::start(pause),
            _ => self.upstream_port,
        };
        let policy = store + &policies(setup, limit);
        let builder = EnvoyBuilder::mixed(build, build, &policy).edit(|bootstrap| {
            send_to(bootstrap, upstream);
            match setup {
                Setup::NoFilter => _ = http_filters(bootstrap).remove(0),
                Setup::LocalRateLimit => peers::use_local_rate_limit(bootstrap, limit),
                _ if service.is_some() => peers::use_rate_limit_service(bootstrap, service_port),
                _ => {}
            }
        });
        let envoy =
            if setup == Setup::Cluster { builder.start().await_redis() } else { builder.start() };
        let reply = envoy.curl(wrk::PATH, &["-H", "X-User-Id: first"]);
        let should_count = !matches!(setup, Setup::NoFilter | Setup::NoMatch);
        assert_eq!((reply.status, reply.is_counted()), (200, should_count), "{setup:?}");
        if let Setup::Streamed { settles: true, .. } = setup {
            let settled = || envoy.metric(&["slidegate_settled_cost_total"]);
            eventually("the usage is settled", || settled() == llm_server::TOTAL_TOKENS);
        }
        Running { envoy, redis, service }
    }

    pub fn measure(&self, case: &Case, seed: usize) -> Sample {
        let load = case.load.unwrap_or(self.load);
        let Running { envoy, redis, service } = &self.running[case.name];
        let read = || {
            let statuses = envoy.admin("/stats?filter=^http.ingress.downstream_rq_[245]xx");
            let statuses: Vec<f64> = statuses
                .lines()
                .map(|it| it.rsplit(' ').next().unwrap().parse().unwrap())
                .collect();
            let calls = redis.iter().map(|it| it.calls("evalsha") as f64).sum();
            let redis_cpu = redis.iter().map(|it| it.process.cpu_micros()).sum();
            let service_cpu = service.as_ref().map_or(0.0, Process::cpu_micros);
            [
                statuses[0],
                statuses[1],
                statuses[2],
                calls,
                envoy.process.cpu_micros(),
                redis_cpu,
                service_cpu,
            ]
        };
        let before = read();
        let [per_second, p50, p99] = wrk::run(envoy.port, &load, seed);
        let after = read();
        let [admitted, refused, failed, calls, envoy, redis, service] =
            std::array::from_fn(|it| after[it] - before[it]);

        let (Clients::Even(clients) | Clients::Zipf(clients)) = load.clients;
        let most_admitted = (2 * LOW as usize * clients) as f64;
        let is_right = if load.is_over_limit { admitted <= most_admitted } else { refused == 0.0 };
        assert!(
            is_right && failed == 0.0,
            "{}: {admitted} 2xx, {refused} 4xx, {failed} 5xx",
            case.name
        );
        let [calls, envoy, redis, service] =
            [calls, envoy, redis, service].map(|it| it / (admitted + refused));
        Sample { per_second, p50, p99, envoy, redis, service, calls }
    }

    pub fn round_trip_micros(&self) -> Option<f64> {
        let mut round_trip = self.relays.first()?.round_trip();
        Some(Spread::of((0..201).map(|_| round_trip().as_secs_f64() * 1e6)).median)
    }
}
