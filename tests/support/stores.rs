//! Each kind of place in which counters can be.

use super::{Cluster, EXACT, Envoy, EnvoyBuilder, Redis, Replicas, section};

pub struct Store {
    pub nodes: Vec<Redis>,
    /// The policy's `redis` section.
    pub section: String,
}

impl Store {
    pub fn standalone() -> Self {
        let redis = Redis::start();
        Self { section: redis.section(EXACT), nodes: vec![redis] }
    }

    pub fn cluster() -> Self {
        let cluster = Cluster::start();
        Self { section: cluster.section(EXACT), nodes: cluster.nodes }
    }

    pub fn ring() -> Self {
        let nodes = Vec::from([(); 3].map(|()| Redis::start()));
        Self {
            section: section(nodes.iter().map(|it| it.port), &format!("mode: ring, {EXACT}")),
            nodes,
        }
    }

    pub fn failover() -> Self {
        let nodes = Replicas::start(|_| String::new()).nodes;
        let ports = nodes.iter().map(|it| it.port);
        Self { section: section(ports, &format!("mode: failover, {EXACT}")), nodes }
    }

    pub fn memory() -> Self {
        Self { nodes: Vec::new(), section: String::new() }
    }

    pub fn is_redis(&self) -> bool {
        !self.nodes.is_empty()
    }

    pub fn envoy(&self, document: &str) -> Envoy {
        Envoy::start(&(self.section.clone() + document)).await_redis()
    }

    /// Two that share the counters. In memory, those are the workers of one.
    pub fn envoys(&self, document: &str, edit: impl Fn(&mut serde_json::Value)) -> Vec<Envoy> {
        let builder = || EnvoyBuilder::new(&(self.section.clone() + document)).edit(&edit);
        match self.is_redis() {
            true if self.section.contains("failover") => {
                [(); 2].map(|()| builder().start().await_primaries(1)).into()
            }
            true => [(); 2].map(|()| builder().start().await_redis()).into(),
            false => vec![builder().workers(2).start()],
        }
    }

    pub fn keys(&self) -> Vec<String> {
        self.nodes.iter().flat_map(Redis::keys).collect()
    }

    pub fn scripts_run(&self) -> u64 {
        self.nodes.iter().map(|node| node.calls("evalsha")).sum()
    }
}
