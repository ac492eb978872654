//! Many requests at once. A request without an answer fails the test.

use std::collections::BTreeMap;

use super::{Client, Envoy, PolicyFile, Process, eventually, program};

/// How many answers had each status.
pub type Tally = BTreeMap<u16, usize>;

/// Sends `requests` on `connections` at once, spread over the Envoys. `headers` gets each number.
pub fn flood_each(
    envoys: &[&Envoy],
    connections: usize,
    requests: usize,
    headers: impl Fn(usize) -> String,
) -> Tally {
    let ports = envoys.iter().map(|envoy| envoy.port).cycle();
    let mut clients: Vec<_> = ports.take(connections).map(Client::new).collect();
    let mut tally = Tally::new();
    for number in 0..requests + connections {
        let client = &mut clients[number % connections];
        if number >= connections {
            *tally.entry(client.receive().status).or_default() += 1;
        }
        if number < requests {
            client.send("GET /", headers(number).as_bytes());
        }
    }
    tally
}

pub fn flood(envoys: &[&Envoy], connections: usize, requests: usize, user: &str) -> Tally {
    flood_each(envoys, connections, requests, |_| format!("x-user-id: {user}\r\n"))
}

/// Sends requests over HTTP/2, `streams` at once on each of the connections, to `paths` in turn.
pub struct Burst(Process, PolicyFile);

impl Burst {
    pub fn start(envoy: &Envoy, connections: usize, streams: usize, paths: &[String]) -> Self {
        let url = |path| format!("http://127.0.0.1:{}{path}\n", envoy.port);
        let urls = PolicyFile::new(paths.iter().map(url).collect::<String>());
        let mut h2load = program("H2LOAD", "h2load");
        h2load.args(
            [("n", connections * streams), ("c", connections), ("m", streams)]
                .map(|(flag, count)| format!("-{flag}{count}")),
        );
        Self(Process::start(h2load.args(["-i", urls.path()])), urls)
    }

    /// How many were admitted, refused and answered 5xx.
    pub fn finish(mut self) -> [usize; 3] {
        eventually("all are answered", || !self.0.is_running());
        let log = self.0.log();
        let counts = log.split_once("status codes: ").expect(&log).1.split([' ', '\n']).step_by(2);
        let counts: Vec<usize> = counts.take(4).map(|count| count.parse().unwrap()).collect();
        [counts[0], counts[2], counts[3]]
    }
}
