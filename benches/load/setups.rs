//! The servers under test.

use std::path::Path;

use crate::peers;
use crate::support::*;

pub const LOW_LIMIT: u64 = 5;
pub const HIGH_LIMIT: u64 = 1_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Setup {
    NoFilter,
    /// Envoy's own filter, which counts in each Envoy.
    LocalRateLimit,
    /// With the name of its storage.
    Limitador(&'static str),
    Native(Policy),
    Wasm(Policy),
    Release(Policy),
    TwoWorkers(&'static Setup),
}

pub const LIMITADOR: Setup = Setup::Limitador("redis");
pub const LIMITADOR_CACHED: Setup = Setup::Limitador("redis_cached");

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Policy {
    OneRule,
    NoMatch,
    Prefetch,
    ThreeRules,
    OneOf500,
    OnCluster,
    InMemory,
}

impl Policy {
    fn text(self, limit: u64, redis: &[Redis]) -> String {
        let rule = |more| format!("{{ segment: [user], limit: {limit}, {more} }}");
        let usual = rule("period: 1m");
        let on_path =
            |it| format!("{{ id: p{it}, match: {{ path: '/api/s{it}/*' }}, rules: [{usual}] }},");
        let plain = |rules: &str| format!("{{ id: api, rules: [{rules}] }}");
        let policies = match self {
            Self::NoMatch => on_path(1),
            Self::OneOf500 => (0..500).rev().map(on_path).collect(),
            Self::Prefetch => plain(&rule("period: 1m, prefetch: true")),
            Self::ThreeRules => {
                let (hourly, by_ip) = (rule("id: hour, period: 1h"), usual.replace("user", "ip"));
                plain(&format!("{usual}, {hourly}, {by_ip}"))
            }
            Self::OneRule | Self::OnCluster | Self::InMemory => plain(&usual),
        };
        // A process that shares its core can wait for longer than the default timeout.
        let store = match self {
            Self::InMemory => String::new(),
            Self::OnCluster => section([redis[0].port], "mode: cluster, timeout: 5s"),
            _ => section([redis[0].port], "timeout: 5s"),
        };
        format!("{store}attributes: {{ user: {{ header: x-user-id }} }}\npolicies: [{policies}]")
    }
}

/// All that a set-up needs, but for its Envoy.
pub struct Backend {
    pub redis: Vec<Redis>,
    pub service: Option<Process>,
}

impl Setup {
    pub fn is_installed(self) -> bool {
        match self {
            Self::Limitador(_) => peers::has_limitador(),
            Self::Native(_) => project("dist/libslidegate.so").exists(),
            Self::TwoWorkers(setup) => setup.is_installed(),
            _ => true,
        }
    }

    fn policy(self) -> Option<Policy> {
        match self {
            Self::Native(policy) | Self::Wasm(policy) | Self::Release(policy) => Some(policy),
            Self::TwoWorkers(setup) => setup.policy(),
            _ => None,
        }
    }

    pub fn prepare(self, limit: u64, upstream: u16, folder: &Path) -> (EnvoyBuilder, Backend) {
        if let Self::TwoWorkers(setup) = self {
            let (builder, backend) = setup.prepare(limit, upstream, folder);
            return (builder.workers(2), backend);
        }
        let redis = match (self, self.policy()) {
            (_, Some(Policy::OnCluster)) => Cluster::start().nodes,
            (Self::NoFilter | Self::LocalRateLimit, _) | (_, Some(Policy::InMemory)) => Vec::new(),
            _ => vec![Redis::start()],
        };
        let policy = self.policy().unwrap_or(Policy::InMemory).text(limit, &redis);
        let builder = match self {
            Self::Native(_) => EnvoyBuilder::on(Host::Native, &policy),
            Self::Release(_) => EnvoyBuilder::mixed(Build::Release, Build::Release, &policy),
            _ => EnvoyBuilder::on(Host::Wasm, &policy),
        };
        let mut service = None;
        let builder = builder.edit(|bootstrap| {
            send_to(bootstrap, upstream);
            match self {
                Self::NoFilter => _ = http_filters(bootstrap).remove(0),
                Self::LocalRateLimit => peers::use_local_rate_limit(bootstrap, limit),
                Self::Limitador(storage) => {
                    let port = free_port();
                    let storage = format!("{storage} redis://127.0.0.1:{}", redis[0].port);
                    service = Some(peers::start_limitador(folder, port, limit, &storage));
                    peers::use_rate_limit_service(bootstrap, port);
                }
                _ => {}
            }
        });
        (builder, Backend { redis, service })
    }

    /// Fails unless the limiter counts a request where it should.
    pub fn start(self, builder: EnvoyBuilder) -> Envoy {
        let envoy = match self.policy() {
            Some(Policy::OnCluster) => builder.start().await_redis(),
            _ => builder.start(),
        };
        let is_idle = matches!(self, Self::NoFilter | Self::TwoWorkers(Self::NoFilter))
            || self.policy() == Some(Policy::NoMatch);
        let reply = envoy.curl(crate::wrk::PATH, &["-H", "X-User-Id: first"]);
        assert_eq!((reply.status, reply.is_counted()), (200, !is_idle), "{self:?}");
        envoy
    }
}

pub fn start_upstream(folder: &Path, port: u16) -> Process {
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|it| format!("{it}_temp_path {it};"))
        .concat();
    let configuration = format!(
        "daemon off; master_process off; user root; pid pid; events {{ worker_connections 4096; }}
         http {{ {temporary} access_log off; keepalive_requests 100000000; keepalive_timeout 1h;
                 server {{ listen 127.0.0.1:{port}; return 200 ok; }} }}"
    );
    std::fs::write(folder.join("nginx.conf"), configuration).unwrap();
    let mut nginx = program("NGINX", "nginx");
    Process::listening(nginx.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder), port)
}
