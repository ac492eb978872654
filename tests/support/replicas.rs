//! A real primary with two replicas, and a real Sentinel.

use tempfile::TempDir;

use super::{Process, Redis, eventually, free_port, program};

pub struct Replicas {
    /// The first begins as the primary, and starts as one again if it is restarted.
    pub nodes: Vec<Redis>,
}

pub struct Sentinel {
    pub port: u16,
    _process: Process,
    _folder: TempDir,
}

impl Replicas {
    /// `arguments` gets each node's number.
    pub fn start(arguments: impl Fn(usize) -> String) -> Self {
        let node =
            |number| Redis::with(&format!("--repl-diskless-sync-delay 0 {}", arguments(number)));
        let replicas = Self { nodes: (0..3).map(node).collect() };
        replicas.follow(0, &[1, 2]);
        replicas
    }

    /// Returns once the followers are in step.
    pub fn follow(&self, primary: usize, followers: &[usize]) {
        for follower in followers {
            self.nodes[*follower].run(&format!("REPLICAOF 127.0.0.1 {}", self.nodes[primary].port));
        }
        eventually("the replicas are in step", || {
            let has_link = |it: &usize| self.replication(*it).contains("master_link_status:up");
            let online = self.replication(primary).matches("state=online").count();
            followers.iter().all(has_link) && online >= followers.len()
        });
    }

    fn replication(&self, node: usize) -> String {
        // Sentinel closes the connections of a server whose role it changes.
        self.nodes[node].try_run("INFO replication").unwrap_or_default()
    }

    pub fn is_primary(&self, node: usize) -> bool {
        self.replication(node).contains("role:master")
    }

    pub fn is_replica(&self, node: usize) -> bool {
        self.replication(node).contains("role:slave")
    }

    /// `settings` are more lines of its configuration. It calls the group `limits`.
    pub fn sentinel(&self, settings: &str) -> Sentinel {
        let (port, folder) = (free_port(), TempDir::new().unwrap());
        let configuration = format!(
            "bind 127.0.0.1\nport {port}\nsentinel monitor limits 127.0.0.1 {} 1\n\
             sentinel down-after-milliseconds limits 3000\nsentinel failover-timeout limits 5000\n{settings}\n",
            self.nodes[0].port
        );
        std::fs::write(folder.path().join("sentinel.conf"), configuration).unwrap();
        let mut command = program("REDIS_SERVER", "redis-server");
        command.args(["./sentinel.conf", "--sentinel"]).current_dir(&folder);
        let sentinel =
            Sentinel { port, _process: Process::listening(&mut command, port), _folder: folder };
        eventually("Sentinel knows both replicas", || {
            let replicas: Vec<Vec<String>> = sentinel.get("SENTINEL REPLICAS limits");
            replicas.iter().filter(|fields| fields.contains(&"ok".to_owned())).count() == 2
        });
        sentinel
    }
}

impl Sentinel {
    pub fn get<T: ::redis::FromRedisValue>(&self, command: &str) -> T {
        let client = ::redis::Client::open(("127.0.0.1", self.port)).unwrap();
        let mut connection = client.get_connection().unwrap();
        ::redis::Cmd::new().arg(Vec::from_iter(command.split(' '))).query(&mut connection).unwrap()
    }
}
