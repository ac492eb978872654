//! A relay that puts Redis about 2 ms away.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use crate::samples::Spread;
use crate::support::now;

/// Waking the relay's threads adds the rest.
const DELAY: Duration = Duration::from_micros(1800);

pub struct Distance {
    pub port: u16,
}

impl Distance {
    pub fn to(redis_port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let far = TcpStream::connect(("127.0.0.1", redis_port)).unwrap();
                relay(near.try_clone().unwrap(), far.try_clone().unwrap(), DELAY);
                relay(far, near, Duration::ZERO);
            }
        });
        Self { port }
    }

    pub fn round_trip_micros(&self) -> f64 {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        let ping = |_| {
            let sent = now();
            stream.write_all(b"PING\r\n").unwrap();
            stream.read_exact(&mut [0; 7]).unwrap();
            sent.elapsed().as_secs_f64() * 1e6
        };
        Spread::of((0..201).map(ping)).median
    }
}

/// Each piece is delayed by itself, as on a long wire.
fn relay(mut from: TcpStream, mut to: TcpStream, delay: Duration) {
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
            let _ = to.write_all(&piece);
        }
    });
}
