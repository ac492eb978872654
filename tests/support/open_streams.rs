//! An upstream that counts the streams that it has open, and clients that end theirs in every way.

use std::io::{BufReader, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::{Response, manager, send_to, sleep};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    /// The headers come at once, and the rest of the response at the end.
    Streamed,
    HangUp,
    /// The upstream closes its connection with no response.
    Reset,
    /// The route's timeout fires.
    Timeout,
    WebSocket,
}

impl Ending {
    pub const ALL: [Self; 5] =
        [Self::Streamed, Self::HangUp, Self::Reset, Self::Timeout, Self::WebSocket];
}

#[derive(Default)]
pub struct OpenStreams {
    pub port: u16,
    open: Mutex<Vec<Arc<TcpStream>>>,
    most: AtomicUsize,
    endings: Mutex<Vec<String>>,
}

/// Envoy closes a connection before it frees the slot, so a stream that takes that slot finds it so.
fn is_closed(stream: &TcpStream) -> bool {
    !stream
        .peek(&mut [0])
        .map_or_else(|error| error.kind() == ErrorKind::WouldBlock, |read| read > 0)
}

impl OpenStreams {
    pub fn start() -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let upstream =
            Arc::new(Self { port: listener.local_addr().unwrap().port(), ..Self::default() });
        let shared = upstream.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let shared = shared.clone();
                std::thread::spawn(move || shared.serve(stream.into()));
            }
        });
        upstream
    }

    /// Makes it Envoy's upstream, with a timeout only for the path that wants one.
    pub fn behind(&self, bootstrap: &mut Value) {
        send_to(bootstrap, self.port);
        let route = |path, timeout| json!({ "match": { "prefix": path }, "route": { "cluster": "upstream", "timeout": timeout } });
        manager(bootstrap)["route_config"]["virtual_hosts"][0]["routes"] =
            json!([route("/Timeout", "0.1s"), route("/", "0s")]);
    }

    fn serve(&self, stream: Arc<TcpStream>) {
        let Some(request) = Response::read(&mut BufReader::new(&*stream)) else { return };
        let ending = request.header("x-ending").unwrap();
        stream.set_nonblocking(true).unwrap();
        {
            let mut open = self.open.lock().unwrap();
            open.push(stream.clone());
            open.retain(|it| !is_closed(it));
            self.most.fetch_max(open.len(), SeqCst);
        }
        self.endings.lock().unwrap().push(ending.to_owned());
        let send = |text: &str| _ = (&*stream).write_all(text.as_bytes());
        match ending {
            "Streamed" => send("HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 1\r\n\r\n"),
            "WebSocket" => {
                send("HTTP/1.1 101 X\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n")
            }
            _ => {}
        }
        let ends = super::unix_millis() + request.number("x-lasts");
        let is_ended_here = ["Streamed", "Reset"].contains(&ending);
        while !(is_closed(&stream) || (is_ended_here && super::unix_millis() >= ends)) {
            sleep(10);
        }
        self.open.lock().unwrap().retain(|it| !Arc::ptr_eq(it, &stream));
        if ending == "Streamed" {
            send(".");
        }
    }

    pub fn open(&self) -> usize {
        self.open.lock().unwrap().len()
    }

    /// The most that were ever open at once.
    pub fn most(&self) -> usize {
        self.most.load(SeqCst)
    }

    /// Whether at least this many streams of each ending have come.
    pub fn has_seen_each(&self, least: usize) -> bool {
        let endings = self.endings.lock().unwrap();
        Ending::ALL
            .iter()
            .all(|kind| endings.iter().filter(|it| **it == format!("{kind:?}")).count() >= least)
    }

    /// 200 clients keep trying to have a stream open at the Envoys on these ports, `meanwhile`.
    pub fn crowd(ports: &[u16], meanwhile: impl FnOnce()) {
        struct Stop<'a>(&'a AtomicBool);
        impl Drop for Stop<'_> {
            fn drop(&mut self) {
                self.0.store(true, SeqCst);
            }
        }
        let is_over = &AtomicBool::new(false);
        std::thread::scope(|scope| {
            let _stop = Stop(is_over);
            for client in 0..200 {
                let (mut rng, port) =
                    (fastrand::Rng::with_seed(client), ports[client as usize % ports.len()]);
                scope.spawn(move || {
                    while !is_over.load(SeqCst) {
                        let (ending, lasts) = (rng.choice(Ending::ALL).unwrap(), rng.u64(..200));
                        let mut stream = hold(port, ending, lasts);
                        if !matches!(ending, Ending::HangUp | Ending::WebSocket) {
                            let _ = stream.read_to_end(&mut Vec::new());
                        }
                        sleep(lasts);
                        drop(stream);
                        sleep(rng.u64(..300));
                    }
                });
            }
            meanwhile();
        });
    }
}

/// Opens a stream. If the upstream is the one to end it, that takes `lasts` milliseconds.
pub fn hold(port: u16, ending: Ending, lasts: u64) -> TcpStream {
    let connection =
        if ending == Ending::WebSocket { "upgrade\r\nupgrade: websocket" } else { "close" };
    let head = format!(
        "GET /{ending:?} HTTP/1.1\r\nhost: test\r\nconnection: {connection}\r\n\
         x-user-id: alice\r\nx-ending: {ending:?}\r\nx-lasts: {lasts}\r\n\r\n"
    );
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.write_all(head.as_bytes()).unwrap();
    stream
}
