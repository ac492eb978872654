//! An upstream whose responses a test writes, chunk by chunk.

use std::io::{BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use super::Response;

pub struct Reply<'a>(&'a TcpStream);

impl Reply<'_> {
    /// `headers` are lines that each end in CRLF.
    pub fn head(&mut self, status: u16, headers: &str) {
        let head = format!("HTTP/1.1 {status} X\r\n{headers}transfer-encoding: chunked\r\n\r\n");
        let _ = self.0.write_all(head.as_bytes());
    }

    pub fn chunk(&mut self, text: &str) {
        if !text.is_empty() {
            let _ = self.0.write_all(format!("{:x}\r\n{text}\r\n", text.len()).as_bytes());
        }
    }
}

/// Returns its port. A response ends when `script` returns.
pub fn scripted_upstream(script: impl Fn(&Response, &mut Reply) + Send + Sync + 'static) -> u16 {
    let (listener, script) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(script));
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let script = script.clone();
            std::thread::spawn(move || {
                stream.set_nodelay(true).unwrap();
                let mut input = BufReader::new(&stream);
                while let Some(request) = Response::read_whole(&mut input) {
                    script(&request, &mut Reply(&stream));
                    let _ = (&stream).write_all(b"0\r\n\r\n");
                }
            });
        }
    });
    port
}

/// Answers with the request's own body, and with the status and header that `Upstream` would.
pub fn echo(request: &Response, reply: &mut Reply) {
    let header = request.header("x-reply").map(|line| format!("{line}\r\n")).unwrap_or_default();
    reply.head(request.header("x-status").map_or(200, |it| it.parse().unwrap()), &header);
    reply.chunk(&request.body);
}
