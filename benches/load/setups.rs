//! The servers under test. Every limiter fails closed, so none can win by failing open.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::cases::{Case, Setup};
use crate::samples::{Sample, Spread};
use crate::support::*;
use crate::{llm_server, wrk};

const SETTINGS: &str = "timeout: 2s, on_error: deny";
const HIGH: u64 = 1_000_000_000;
const LOW: u64 = 5;

struct Running {
    envoy: Envoy,
    redis: Vec<Redis>,
    service: Option<Process>,
}

pub struct Stage {
    running: BTreeMap<(Build, Setup), Running>,
    distance: Option<Relay>,
    upstream_port: u16,
    _upstream: Process,
    folder: TempDir,
}

fn policies(setup: Setup) -> String {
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
        Setup::LowLimit => plain(rule(LOW)),
        Setup::Fallback => plain(rule(100).replace("1m", "2s")),
        Setup::ThreeRules => plain(format!(
            "{}, {{ id: hour, segment: [user], limit: {HIGH}, period: 1h }}, {{ segment: [ip], limit: {HIGH}, period: 1m }}",
            rule(HIGH)
        )),
        Setup::Streamed { settles: true, .. } => {
            plain(rule(HIGH).replace(" }", ", settle: { from: tokens } }"))
        }
        _ => plain(rule(HIGH)),
    };
    let tokens = if policies.contains("settle") { ", tokens: { llm: total }" } else { "" };
    format!("attributes: {{ user: {{ header: x-user-id }}{tokens} }}\npolicies: [{policies}]")
}

fn endpoint_port(cluster: &mut Value) -> &mut Value {
    &mut cluster["load_assignment"]["endpoints"][0]["lb_endpoints"][0]["endpoint"]["address"]["socket_address"]
        ["port_value"]
}

fn use_rate_limit_service(bootstrap: &mut Value, port: u16) {
    let mut cluster = bootstrap["static_resources"]["clusters"][0].clone();
    *endpoint_port(&mut cluster) = port.into();
    cluster["name"] = "limitador".into();
    cluster["typed_extension_protocol_options"] = json!({ "envoy.extensions.upstreams.http.v3.HttpProtocolOptions": {
        "@type": "type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions",
        "explicit_http_config": { "http2_protocol_options": {} },
    }});
    bootstrap["static_resources"]["clusters"].as_array_mut().unwrap().push(cluster);
    http_filters(bootstrap)[0] = json!({ "name": "envoy.filters.http.ratelimit", "typed_config": {
        "@type": "type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit",
        "domain": "api",
        "timeout": "2s",
        "failure_mode_deny": true,
        "rate_limit_service": { "transport_api_version": "V3", "grpc_service": { "envoy_grpc": { "cluster_name": "limitador" } } },
    }});
    manager(bootstrap)["route_config"]["virtual_hosts"][0]["rate_limits"] = json!([{ "actions": [{ "request_headers": { "header_name": "x-user-id", "descriptor_key": "user" } }] }]);
}

impl Stage {
    pub fn new() -> Self {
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
        Self { running: BTreeMap::new(), distance: None, upstream_port: port, _upstream, folder }
    }

    /// False if the set-up cannot run here.
    pub fn prepare(&mut self, &Case { build, setup, .. }: &Case) -> bool {
        let is_limitador = matches!(setup, Setup::Limitador | Setup::LimitadorLowLimit);
        if is_limitador && Command::new("limitador-server").arg("--version").output().is_err() {
            println!("limitador-server is not on PATH, so a case with {setup:?} is left out.");
            return false;
        }
        if !self.running.contains_key(&(build, setup)) {
            let running = self.start(build, setup, is_limitador);
            self.running.insert((build, setup), running);
        }
        true
    }

    fn start(&mut self, build: Build, setup: Setup, is_limitador: bool) -> Running {
        let redis =
            if setup == Setup::Cluster { Cluster::start().nodes } else { vec![Redis::start()] };
        let store = match setup {
            Setup::NoFilter | Setup::Memory | Setup::Limitador | Setup::LimitadorLowLimit => {
                String::new()
            }
            Setup::Cluster => section([redis[0].port], &format!("mode: cluster, {SETTINGS}")),
            Setup::DistantRedis => {
                // Waking the relay's threads adds the rest of 2 ms.
                let relay = Relay::to(redis[0].port, std::time::Duration::from_micros(1800));
                section([self.distance.insert(relay).port], SETTINGS)
            }
            Setup::Fallback => redis[0].section(&SETTINGS.replace("deny", "local")),
            _ => redis[0].section(SETTINGS),
        };
        let service_port = free_port();
        let service = is_limitador.then(|| self.limitador(setup, service_port, redis[0].port));
        let builder =
            EnvoyBuilder::mixed(build, build, &(store + &policies(setup))).edit(|bootstrap| {
                send_to(
                    bootstrap,
                    match setup {
                        Setup::Streamed { pause, .. } => llm_server::start(pause),
                        _ => self.upstream_port,
                    },
                );
                if setup == Setup::NoFilter {
                    http_filters(bootstrap).remove(0);
                } else if is_limitador {
                    use_rate_limit_service(bootstrap, service_port);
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

    fn limitador(&self, setup: Setup, port: u16, redis_port: u16) -> Process {
        let limit = if setup == Setup::Limitador { HIGH } else { LOW };
        let limits = json!([{ "namespace": "api", "max_value": limit, "seconds": 60, "conditions": [], "variables": ["descriptors[0].user"] }]);
        // It watches the file's folder, so nothing else may change there.
        let folder = self.folder.path().join(port.to_string());
        std::fs::create_dir(&folder).unwrap();
        std::fs::write(folder.join("limits.yaml"), limits.to_string()).unwrap();
        let arguments = format!(
            "-b 127.0.0.1 -p {port} -B 127.0.0.1 -P {} -H DRAFT_VERSION_03 {}/limits.yaml redis redis://127.0.0.1:{redis_port}",
            free_port(),
            folder.display()
        );
        Process::listening(Command::new("limitador-server").args(arguments.split(' ')), port)
    }

    pub fn measure(&self, case: &Case, seconds: usize) -> Sample {
        let Running { envoy, redis, service } = &self.running[&(case.build, case.setup)];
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
        let [per_second, p50, p99] = wrk::run(envoy.port, &case.traffic, seconds);
        let after = read();
        let [admitted, refused, failed, calls, envoy, redis, service] =
            std::array::from_fn(|it| after[it] - before[it]);

        let most_admitted = (LOW as usize * case.traffic.clients * (2 + seconds / 60)) as f64;
        let is_right =
            if case.traffic.is_over_limit { admitted <= most_admitted } else { refused == 0.0 };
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
        let mut round_trip = self.distance.as_ref()?.round_trip();
        Some(Spread::of((0..201).map(|_| round_trip().as_secs_f64() * 1e6)).median)
    }
}

pub fn print_start_cost(rounds: usize) {
    let redis = Redis::start();
    let start = |with_module: bool| {
        let store = if with_module { redis.section("") } else { String::new() };
        let builder = EnvoyBuilder::new(&(store + &policies(Setup::OneRule)));
        let builder =
            if with_module { builder } else { builder.edit(|it| _ = http_filters(it).remove(0)) };
        let began = now();
        let envoy = builder.start();
        (began.elapsed().as_secs_f64(), envoy.process.resident_kib() as f64 / 1024.0)
    };
    let samples: Vec<_> = (0..rounds).map(|_| [false, true].map(start)).collect();
    println!("\n| Envoy | Start, s | Resident memory, MiB |\n| --- | --- | --- |");
    for (index, name) in ["without slidegate", "with it"].into_iter().enumerate() {
        let (times, sizes): (Vec<_>, Vec<_>) = samples.iter().map(|it| it[index]).unzip();
        println!("| {name} | {:.2} | {:.0} |", Spread::of(times), Spread::of(sizes));
    }
    println!(
        "\nThe module has {} bytes.",
        project("dist/slidegate.wasm").metadata().unwrap().len()
    );
}
