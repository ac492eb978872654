//! HTTP clients: curl, and a plain one for load and for bytes that curl will not send.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use super::Output;

/// A request or a response.
#[derive(Debug)]
pub struct Response {
    pub first_line: String,
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: String,
}

impl Response {
    /// Nothing if the peer has closed the connection.
    pub fn read(input: &mut impl BufRead) -> Option<Self> {
        let mut line = || {
            let mut bytes = Vec::new();
            input.read_until(b'\n', &mut bytes).ok().filter(|length| *length > 0)?;
            Some(String::from_utf8_lossy(&bytes).trim_end().to_owned())
        };
        let first_line = line()?;
        let status = first_line.split(' ').nth(1)?.parse().unwrap_or(0);
        let mut message = Self { first_line, status, headers: Vec::new(), body: String::new() };
        while let Some((name, value)) = line()?.split_once(':') {
            message.headers.push((name.to_lowercase(), value.trim().to_owned()));
        }
        Some(message)
    }

    pub fn read_whole(input: &mut impl BufRead) -> Option<Self> {
        let (mut message, mut body) = (Self::read(input)?, Vec::new());
        let is_chunked = message.header("transfer-encoding").is_some();
        if let Some(length) = message.header("content-length") {
            input.take(length.parse().ok()?).read_to_end(&mut body).ok()?;
        }
        while is_chunked && read_chunk(input, &mut body)? > 0 {}
        message.body = String::from_utf8_lossy(&body).into_owned();
        Some(message)
    }

    /// Fails if the header is repeated.
    #[track_caller]
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut values =
            self.headers.iter().filter(|(it, _)| it == name).map(|(_, value)| value.as_str());
        values.next().inspect(|_| assert_eq!(values.next(), None, "{name} is repeated"))
    }

    #[track_caller]
    pub fn number(&self, name: &str) -> u64 {
        self.header(name).unwrap_or_else(|| panic!("no {name} in {self:?}")).parse().unwrap()
    }

    #[track_caller]
    pub fn remaining(&self) -> u64 {
        self.number("x-ratelimit-remaining")
    }

    #[track_caller]
    pub fn limit(&self) -> u64 {
        self.number("x-ratelimit-limit")
    }

    pub fn is_counted(&self) -> bool {
        self.header("x-ratelimit-limit").is_some()
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

/// Returns its size, which is 0 at the body's end.
fn read_chunk(input: &mut impl BufRead, body: &mut Vec<u8>) -> Option<u64> {
    let size = u64::from_str_radix(&input.lines().next()?.ok()?, 16).ok()?;
    input.take(size).read_to_end(body).ok()?;
    input.skip_until(b'\n').ok().map(|_| size)
}

pub fn curl(url: &str, arguments: &[&str]) -> Response {
    let mut command = Command::new("curl");
    command.args([
        "-sSi",
        "--path-as-is",
        "--globoff",
        "--noproxy",
        "*",
        "--max-time",
        "60",
        "-H",
        "Expect:",
    ]);
    let text = Output::of(command.args(arguments).arg(url)).ok();
    let mut rest = text.as_bytes();
    let mut heads = std::iter::from_fn(|| Response::read(&mut rest));
    let head = heads.find(|head| head.status != 100).unwrap();
    Response { body: String::from_utf8_lossy(rest).into_owned(), ..head }
}

/// One HTTP/1.1 connection, opened again when the server closes it.
pub struct Client {
    port: u16,
    stream: Option<BufReader<TcpStream>>,
}

impl Client {
    pub fn new(port: u16) -> Self {
        Self { port, stream: None }
    }

    /// `headers` are lines that each end in CRLF.
    pub fn send(&mut self, method_and_path: &str, headers: &[u8]) {
        let stream = self.stream.get_or_insert_with(|| {
            let stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
            stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
            BufReader::with_capacity(1024, stream)
        });
        let head = format!("{method_and_path} HTTP/1.1\r\nhost: test\r\n");
        stream.get_mut().write_all(&[head.as_bytes(), headers, b"\r\n"].concat()).unwrap();
    }

    pub fn write(&mut self, body: &str) {
        self.stream.as_mut().unwrap().get_mut().write_all(body.as_bytes()).unwrap();
    }

    pub fn post(&mut self, path: &str, headers: &str, body: &str) {
        let headers = format!("{headers}content-length: {}\r\n", body.len());
        self.send(&format!("POST {path}"), headers.as_bytes());
        // Or the body waits 40 ms for the head to be acknowledged.
        self.stream.as_ref().unwrap().get_ref().set_nodelay(true).unwrap();
        self.write(body);
    }

    /// Its body is left for [`Client::receive_chunk`].
    pub fn receive_head(&mut self) -> Response {
        Response::read(self.stream.as_mut().unwrap()).expect("the request got no answer")
    }

    /// Empty at the body's end.
    pub fn receive_chunk(&mut self) -> Vec<u8> {
        let mut chunk = Vec::new();
        read_chunk(self.stream.as_mut().unwrap(), &mut chunk).expect("the body was cut off");
        chunk
    }

    pub fn send_as(&mut self, user: &str) {
        self.send("GET /", format!("x-user-id: {user}\r\n").as_bytes());
    }

    pub fn receive(&mut self) -> Response {
        let response =
            Response::read_whole(self.stream.as_mut().unwrap()).expect("the request got no answer");
        self.stream.take_if(|_| response.header("connection") == Some("close"));
        response
    }

    pub fn request(&mut self, method_and_path: &str, headers: &[u8]) -> Response {
        self.send(method_and_path, headers);
        self.receive()
    }

    pub fn user(&mut self, user: &str) -> Response {
        self.send_as(user);
        self.receive()
    }
}
