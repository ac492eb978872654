//! The load generator.

use crate::cases::Traffic;
use crate::support::{Output, PolicyFile, program};

pub const PATH: &str = "/api/s0/orders";

/// Requests a second, and the median and 99th percentile of their latency in microseconds.
pub fn run(port: u16, traffic: &Traffic, seconds: usize) -> [f64; 3] {
    let Traffic { clients, connections, pause_millis, .. } = traffic;
    // Pauses vary, or the connections would fall into step and arrive as one batch.
    let pause = format!("function delay() return math.random(0, 2 * {pause_millis}) end");
    let script = PolicyFile::new(format!(
        r#"local requests, last = {{}}, math.random({clients})
        function init()
          for client = 1, {clients} do
            requests[client] = wrk.format("GET", "{PATH}", {{ ["x-user-id"] = "user" .. client }})
          end
        end
        function request()
          last = last % {clients} + 1
          return requests[last]
        end
        function done(summary, latency)
          local errors = summary.errors
          assert(errors.connect + errors.read + errors.write + errors.timeout == 0, "requests were lost")
          print(summary.requests / summary.duration * 1e6, latency:percentile(50), latency:percentile(99))
        end
        {}"#,
        if *pause_millis > 0 { &pause } else { "" }
    ));
    let arguments =
        format!("-t1 -c{connections} -d{seconds}s -s {} http://127.0.0.1:{port}", script.path());
    let output = Output::of(program("WRK", "wrk").args(arguments.split(' '))).ok();
    let figures = output.lines().last().unwrap().split('\t').map(|it| it.parse().expect(&output));
    figures.collect::<Vec<_>>().try_into().unwrap()
}
