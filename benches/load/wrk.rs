//! The load generator.

use crate::cases::{Clients, Load};
use crate::support::{PolicyFile, Process, eventually, program, sleep};

pub const PATH: &str = "/api/s0/orders";

/// How often wrk looks whether it should stop.
const STOP_MILLIS: u64 = 100;

const EVEN: &str = "
local last = math.random(clients)
local function pick()
  last = last % clients + 1
  return last
end";

const ZIPF: &str = "
local sums = { [0] = 0 }
for client = 1, clients do
  sums[client] = sums[client - 1] + 1 / client
end
local function pick()
  local low, high, point = 1, clients, math.random() * sums[clients]
  while low < high do
    local middle = math.floor((low + high) / 2)
    if sums[middle] < point then low = middle + 1 else high = middle end
  end
  return low
end";

/// Requests a second, and the median and 99th percentile of their latency in microseconds.
pub fn run(port: u16, load: &Load, seed: usize) -> [f64; 3] {
    let Load { connections, pause_millis, .. } = load;
    let (clients, pick) = match load.clients {
        Clients::Even(clients) => (clients, EVEN),
        Clients::Zipf(clients) => (clients, ZIPF),
    };
    // Pauses vary, or the connections would fall into step and arrive as one batch.
    let pause = format!("function delay() return math.random(0, 2 * {pause_millis}) end");
    let script = PolicyFile::new(format!(
        r#"math.randomseed({seed})
        local clients = {clients}
        {pick}
        function request()
          return "GET {PATH} HTTP/1.1\r\nHost: api\r\nx-user-id: user" .. pick() .. "\r\n\r\n"
        end
        function done(summary, latency)
          local errors = summary.errors
          assert(errors.connect + errors.read + errors.write + errors.timeout == 0, "requests were lost")
          print(summary.requests / summary.duration * 1e6, latency:percentile(50), latency:percentile(99))
        end
        {}"#,
        if *pause_millis > 0 { &pause } else { "" }
    ));
    // Its own durations are whole seconds, but it also stops and reports on SIGINT.
    let arguments =
        format!("-t1 -c{connections} -d1m -s {} http://127.0.0.1:{port}", script.path());
    let mut wrk = Process::start(program("WRK", "wrk").args(arguments.split(' ')));
    sleep(load.millis - STOP_MILLIS / 2);
    wrk.signal("INT");
    eventually("wrk ends", || !wrk.is_running());
    let output = wrk.log();
    let figures = output.lines().last().unwrap().split('\t').map(|it| it.parse().expect(&output));
    figures.collect::<Vec<_>>().try_into().unwrap()
}
