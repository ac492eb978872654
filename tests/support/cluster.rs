//! A real Redis Cluster of three primaries.

use super::{Redis, eventually, free_port, section};

const SLOTS: [(u16, u16); 3] = [(0, 5460), (5461, 10922), (10923, 16383)];

pub struct Cluster {
    pub nodes: Vec<Redis>,
}

impl Cluster {
    pub fn start() -> Self {
        Self::with(|_| String::new())
    }

    /// `arguments` gets each node's number.
    pub fn with(arguments: impl Fn(usize) -> String) -> Self {
        let mut cluster = Self { nodes: Vec::new() };
        for (first, last) in SLOTS {
            let node = cluster.add_node(&arguments(cluster.nodes.len()));
            node.run(&format!("CLUSTER SET-CONFIG-EPOCH {}", first + 1));
            node.run(&format!("CLUSTER ADDSLOTSRANGE {first} {last}"));
        }
        cluster.meet();
        cluster
    }

    fn add_node(&mut self, arguments: &str) -> &Redis {
        self.nodes.push(Redis::with(&format!(
            "--cluster-enabled yes --cluster-port {} --cluster-node-timeout 2000 \
             --cluster-require-full-coverage no --repl-diskless-sync-delay 0 {arguments}",
            free_port(),
        )));
        self.nodes.last().unwrap()
    }

    fn meet(&self) {
        for node in &self.nodes {
            let (_, bus_port): (String, u16) = node.get("CONFIG GET cluster-port");
            for other in self.nodes.iter().filter(|other| other.port != node.port) {
                other.run(&format!("CLUSTER MEET 127.0.0.1 {} {bus_port}", node.port));
            }
        }
        let is_ready = |node: &Redis| {
            let (info, nodes): (String, String) =
                (node.get("CLUSTER INFO"), node.get("CLUSTER NODES"));
            let knows_all =
                nodes.lines().count() == self.nodes.len() && !nodes.contains("handshake");
            knows_all
                && info.contains("cluster_state:ok")
                && info.contains("cluster_slots_ok:16384")
        };
        eventually("the Cluster forms", || self.nodes.iter().all(is_ready));
    }

    pub fn add_replica_of(&mut self, primary: usize) {
        self.add_node("");
        self.meet();
        let replica = self.nodes.last().unwrap();
        replica.run(&format!("CLUSTER REPLICATE {}", self.id(primary)));
        eventually("the replica is in step", || {
            replica.get::<String>("INFO").contains("master_link_status:up")
        });
        eventually("all know it", || {
            self.nodes.iter().all(|it| it.get::<String>("CLUSTER NODES").contains("slave"))
        });
    }

    pub fn id(&self, node: usize) -> String {
        self.nodes[node].get("CLUSTER MYID")
    }

    pub fn section(&self, settings: &str) -> String {
        section(self.nodes.iter().map(|node| node.port), &format!("mode: cluster, {settings}"))
    }

    pub fn slot(&self, tag: &str) -> u16 {
        self.nodes[0].get(&format!("CLUSTER KEYSLOT {tag}"))
    }

    /// The node that had this tag's slot at the start.
    pub fn first_owner(&self, tag: &str) -> usize {
        let slot = self.slot(tag);
        SLOTS.iter().position(|(_, last)| slot <= *last).unwrap()
    }

    pub fn user_on(&self, node: usize) -> String {
        self.name_on("user", node)
    }

    /// A name that starts so, and whose slot this node had at the start.
    pub fn name_on(&self, start: &str, node: usize) -> String {
        (0..)
            .map(|number| format!("{start}{number}"))
            .find(|user| self.first_owner(user) == node)
            .unwrap()
    }

    /// Moves a slot key by key. `midway` runs before each key and after the last.
    pub fn move_slot(&self, slot: u16, from: usize, to: usize, mut midway: impl FnMut()) {
        let (source, target) = (&self.nodes[from], &self.nodes[to]);
        target.run(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", self.id(from)));
        source.run(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", self.id(to)));
        loop {
            midway();
            let keys: Vec<String> = source.get(&format!("CLUSTER GETKEYSINSLOT {slot} 1"));
            let Some(key) = keys.first() else { break };
            source.run(&format!("MIGRATE 127.0.0.1 {} {key} 0 5000", target.port));
        }
        for node in [target, source].into_iter().chain(&self.nodes) {
            node.run(&format!("CLUSTER SETSLOT {slot} NODE {}", self.id(to)));
        }
    }
}
