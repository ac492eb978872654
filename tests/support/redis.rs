//! A real Redis.

use ::redis::{Connection, FromRedisValue, RedisResult};
use tempfile::TempDir;

use super::{Process, eventually, free_port, program};

/// For tests that count: on a busy machine no request times out, and a failure cannot pass as 200.
pub const EXACT: &str = "timeout: 20s, on_error: deny";

/// The policy's `redis` section.
pub fn section(ports: impl IntoIterator<Item = u16>, settings: &str) -> String {
    let servers: Vec<_> = ports.into_iter().map(|port| format!("127.0.0.1:{port}")).collect();
    format!("redis: {{ servers: {servers:?}, {settings} }}\n")
}

/// The manual's command that makes this user, with `PASSWORD` as its password if it has one.
pub fn documented_user(name: &str) -> String {
    let (manual, start) = (super::project::read("docs/redis.md"), format!("ACL SETUSER {name} "));
    manual.lines().find(|line| line.starts_with(&start)).unwrap().to_owned()
}

pub struct Redis {
    pub port: u16,
    pub process: Process,
    arguments: String,
    folder: TempDir,
}

fn launch(port: u16, arguments: &str, folder: &TempDir) -> Process {
    let mut command = program("REDIS_SERVER", "redis-server");
    command.args(["--bind", "127.0.0.1", "--save", "", "--port", &port.to_string()]);
    let process =
        Process::listening(command.args(arguments.split_whitespace()).current_dir(folder), port);
    // A Redis that waits for a core behind Envoy's workers really is late, and a test that needs a
    // healthy one would get `on_error`. The benchmark gives no process an advantage.
    if !cfg!(feature = "benchmark") {
        process.prioritize();
    }
    process
}

impl Redis {
    pub fn start() -> Self {
        Self::with("")
    }

    pub fn with(arguments: &str) -> Self {
        let (port, folder) = (free_port(), TempDir::new().unwrap());
        Self {
            port,
            process: launch(port, arguments, &folder),
            arguments: arguments.to_owned(),
            folder,
        }
    }

    pub fn restart(&mut self) {
        self.process.kill();
        self.process = launch(self.port, &self.arguments, &self.folder);
        eventually("Redis has loaded", || self.try_run::<String>("PING").is_ok());
    }

    /// A file of `envoy/policies`, with this server in place of its own.
    pub fn example(&self, name: &str) -> String {
        let text = super::project::read(&format!("envoy/policies/{name}.yaml"));
        let section = text.lines().find(|line| line.starts_with("redis:")).unwrap();
        text.replace(section, &self.section(EXACT))
    }

    pub fn section(&self, settings: &str) -> String {
        section([self.port], settings)
    }

    pub fn connect(&self) -> Connection {
        self.try_connect().unwrap()
    }

    fn try_connect(&self) -> RedisResult<Connection> {
        let mut words = self.arguments.split_whitespace().skip_while(|it| *it != "--requirepass");
        let login = words.nth(1).map(|password| format!(":{password}@")).unwrap_or_default();
        let client = ::redis::Client::open(format!("redis://{login}127.0.0.1:{}", self.port));
        client?.get_connection()
    }

    /// The command's words are separated by spaces. A connection that is refused, or closed during
    /// the login, is an error like any other.
    pub fn try_run<T: FromRedisValue>(&self, command: &str) -> RedisResult<T> {
        let words: Vec<_> = command.split(' ').collect();
        ::redis::Cmd::new().arg(words).query(&mut self.try_connect()?)
    }

    #[track_caller]
    pub fn get<T: FromRedisValue>(&self, command: &str) -> T {
        self.try_run(command).unwrap()
    }

    #[track_caller]
    pub fn run(&self, command: &str) {
        self.get::<::redis::Value>(command);
    }

    /// All but that of the heartbeats.
    pub fn keys(&self) -> Vec<String> {
        let mut keys: Vec<String> = self.get("KEYS *");
        keys.retain(|key| !key.ends_with(":envoys"));
        keys.sort();
        keys
    }

    /// How often a command has run, from scripts too.
    pub fn calls(&self, command: &str) -> u64 {
        let stats: String = self.get("INFO commandstats");
        let after = stats.split_once(&format!("cmdstat_{command}:calls="));
        after.map_or(0, |(_, rest)| rest.split(',').next().unwrap().parse().unwrap())
    }
}

/// The field under which a secret is looked up.
pub fn sha256(secret: &str) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, secret.as_bytes()))
}
