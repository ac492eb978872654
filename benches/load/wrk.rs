//! The load generator.

use crate::support::{PolicyFile, Process, eventually, program};

pub const PATH: &str = "/api/s0/orders";

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Load {
    /// They take turns.
    pub clients: usize,
    connections: usize,
    pub is_over_limit: bool,
}

pub const EVEN: Load = Load { clients: 5000, connections: 64, is_over_limit: false };
pub const HOT: Load = Load { clients: 1, ..EVEN };
pub const FLOOD: Load = Load { clients: 10, is_over_limit: true, ..EVEN };
/// Each request is a call to Redis of its own.
pub const LONE: Load = Load { connections: 1, ..EVEN };
pub const HOT_AND_LONE: Load = Load { connections: 1, ..HOT };

pub struct Wrk {
    process: Process,
    _script: PolicyFile,
}

impl Wrk {
    pub fn start(port: u16, Load { clients, connections, .. }: Load, round: usize) -> Self {
        let script = PolicyFile::new(format!(
            r#"local client = {round} * 2003
            function request()
              client = client % {clients} + 1
              return "GET {PATH} HTTP/1.1\r\nHost: api\r\nx-user-id: user" .. client .. "\r\n\r\n"
            end
            function done(summary, latency)
              local errors = summary.errors
              assert(errors.connect + errors.read + errors.write + errors.timeout == 0, "requests were lost")
              print(latency:percentile(50))
            end"#
        ));
        let arguments = format!(
            "-t1 -c{connections} -d1m --timeout 10s -s {} http://127.0.0.1:{port}",
            script.path()
        );
        let process = Process::start(program("WRK", "wrk").args(arguments.split(' ')));
        Self { process, _script: script }
    }

    /// Its own durations are whole seconds, but it also stops and reports on SIGINT.
    pub fn stop(&self) {
        self.process.signal("INT");
    }

    /// In microseconds, once it has been stopped.
    pub fn median_latency(mut self) -> f64 {
        eventually("wrk ends", || !self.process.is_running());
        let output = self.process.log();
        output.lines().last().and_then(|it| it.parse().ok()).expect(&output)
    }
}
