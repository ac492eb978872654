//! Many requests at once. A request without an answer fails the test.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use super::{Client, Envoy};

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

/// Steady requests from 200 users, in the background.
pub struct Load {
    stop: Arc<AtomicBool>,
    thread: JoinHandle<Tally>,
}

impl Load {
    pub fn on(envoy: &Envoy) -> Self {
        let stop = Arc::new(AtomicBool::new(false));
        let (mut clients, stopped) = ([envoy.port; 20].map(Client::new), stop.clone());
        let thread = std::thread::spawn(move || {
            let (mut tally, mut users) = (Tally::new(), (0..200).cycle());
            while !stopped.load(Ordering::Relaxed) {
                clients
                    .iter_mut()
                    .zip(&mut users)
                    .for_each(|(it, user)| it.send_as(&format!("load{user}")));
                clients
                    .iter_mut()
                    .for_each(|it| *tally.entry(it.receive().status).or_default() += 1);
                super::sleep(5);
            }
            tally
        });
        super::sleep(200);
        Self { stop, thread }
    }

    /// Fails if any request went unanswered, or had a status that is not `allowed`.
    #[track_caller]
    pub fn finish(self, allowed: &[u16]) -> Tally {
        self.stop.store(true, Ordering::Relaxed);
        let tally = self.thread.join().unwrap();
        assert!(
            !tally.is_empty() && tally.keys().all(|status| allowed.contains(status)),
            "{tally:?}"
        );
        tally
    }
}
