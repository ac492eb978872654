//! A network between Envoy and Redis, which is slow or drops connections.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use super::now;

pub struct Relay {
    pub port: u16,
    /// A connection is dead once this has changed.
    generation: Arc<AtomicU64>,
}

impl Relay {
    /// `delay` is added to each round trip.
    pub fn to(redis_port: u16, delay: Duration) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (port, generation) =
            (listener.local_addr().unwrap().port(), Arc::new(AtomicU64::new(0)));
        let current = generation.clone();
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let far = TcpStream::connect(("127.0.0.1", redis_port)).unwrap();
                let (current, own) = (current.clone(), current.load(Ordering::Relaxed));
                let is_alive = move || current.load(Ordering::Relaxed) == own;
                relay(near.try_clone().unwrap(), far.try_clone().unwrap(), delay, is_alive.clone());
                relay(far, near, Duration::ZERO, is_alive);
            }
        });
        Self { port, generation }
    }

    /// As a firewall does to idle ones: nothing more gets through, and neither end is told.
    pub fn drop_connections(&self) {
        self.generation.fetch_add(1, Ordering::Relaxed);
    }

    pub fn round_trip(&self) -> impl FnMut() -> Duration {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        move || {
            let sent = now();
            stream.write_all(b"PING\r\n").unwrap();
            stream.read_exact(&mut [0; 7]).unwrap();
            sent.elapsed()
        }
    }
}

/// Each piece is delayed by itself, as on a long wire.
fn relay(
    mut from: TcpStream,
    mut to: TcpStream,
    delay: Duration,
    is_alive: impl Fn() -> bool + Send + 'static,
) {
    to.set_nodelay(true).unwrap();
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = [0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let _ = sender.send((now() + delay, buffer[..length].to_vec()));
        }
    });
    thread::spawn(move || {
        for (due, piece) in receiver {
            thread::sleep(due.saturating_duration_since(now()));
            if is_alive() {
                let _ = to.write_all(&piece);
            }
        }
    });
}
