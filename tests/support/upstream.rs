//! The application behind Envoy. It answers with the size of the request's body.
//!
//! `X-Status` picks the status, `X-Reply` is a header line to add, and `X-Delay` takes that many
//! milliseconds. A path that starts with `/old` is redirected to the rest of it.

use std::io::{BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::Response;

pub struct Upstream {
    pub port: u16,
    arrivals: Mutex<Vec<Instant>>,
}

impl Upstream {
    pub fn start() -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let upstream = Arc::new(Self {
            port: listener.local_addr().unwrap().port(),
            arrivals: Mutex::default(),
        });
        let shared = upstream.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let shared = shared.clone();
                std::thread::spawn(move || shared.serve(stream));
            }
        });
        upstream
    }

    fn serve(&self, stream: TcpStream) {
        let mut stream = BufReader::new(stream);
        while let Some(request) = Response::read_whole(&mut stream) {
            self.arrivals.lock().unwrap().push(super::now());
            let status = request.header("x-status").unwrap_or("200");
            let extra =
                request.header("x-reply").map(|line| format!("{line}\r\n")).unwrap_or_default();
            let path = request.first_line.split(' ').nth(1).unwrap();
            let (status, extra) = match path.strip_prefix("/old") {
                Some(rest) => ("302", format!("location: http://test{rest}\r\n")),
                None => (status, extra),
            };
            super::sleep(request.header("x-delay").map_or(0, |it| it.parse().unwrap()));
            let body = request.body.len().to_string();
            let reply = format!(
                "HTTP/1.1 {status} X\r\n{extra}content-length: {}\r\n\r\n{body}",
                body.len()
            );
            let _ = stream.get_mut().write_all(reply.as_bytes());
        }
    }

    pub fn arrivals(&self) -> Vec<Instant> {
        self.arrivals.lock().unwrap().clone()
    }
}
