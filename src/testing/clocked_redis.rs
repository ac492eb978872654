//! A real Redis whose script takes the time from the test.

use super::Redis;
use crate::store::redis::Script;
use crate::store::redis::resp::{self, Reply};

/// The arguments of each command in a call's body.
pub fn commands(mut body: &[u8]) -> Vec<Vec<Vec<u8>>> {
    let word =
        |word| if let Reply::Bytes(word) = word { word.to_vec() } else { panic!("not a word") };
    let mut commands = Vec::new();
    while !body.is_empty() {
        let Ok((Reply::Array(words), rest)) = resp::parse(body) else { panic!("not a command") };
        commands.push(words.into_iter().map(word).collect());
        body = rest;
    }
    commands
}

pub struct ClockedRedis {
    pub server: Redis,
    pub connection: redis::Connection,
    pub script: Script,
}

impl ClockedRedis {
    pub fn start() -> Self {
        let server = Redis::start();
        let script = Script::with_clock("return tonumber(redis.call('GET', 'now'))");
        let mut connection = server.connect();
        redis::cmd("SCRIPT").arg("LOAD").arg(&script.source).exec(&mut connection).unwrap();
        Self { server, connection, script }
    }

    pub fn command(&mut self, words: &[impl AsRef<[u8]>]) {
        let words: Vec<_> = words.iter().map(AsRef::as_ref).collect();
        redis::Cmd::new().arg(words).exec(&mut self.connection).unwrap();
    }

    /// Runs an `EVAL` or `EVALSHA` at this time, and returns what the script does.
    pub fn run_script(&mut self, words: &[Vec<u8>], now: u64) -> Vec<u8> {
        self.command(&["SET", "now", &now.to_string()]);
        let mut command = redis::cmd("EVALSHA");
        command.arg(&self.script.sha1).arg(&words[2..]).query(&mut self.connection).unwrap()
    }
}
