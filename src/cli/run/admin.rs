//! Asks the Envoy that `run` started for its stats, on a port or on a Unix socket.

use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::cli::stats::Sample;
use crate::config::Endpoint;

/// Envoy answers on the thread that also compiles the module.
const TIMEOUT: Duration = Duration::from_secs(2);

pub enum Admin {
    /// That of `--admin`.
    Port(Endpoint),
    Socket(PathBuf),
}

impl Admin {
    /// `filter` is a regular expression, encoded for a URL.
    pub fn stats(&self, filter: &str) -> Result<Sample> {
        let response = match self {
            Self::Port(address) => {
                let stream = TcpStream::connect((local_ip(address), address.port))?;
                stream.set_read_timeout(Some(TIMEOUT))?;
                exchange(stream, filter)?
            }
            Self::Socket(path) => {
                let stream = UnixStream::connect(path)?;
                stream.set_read_timeout(Some(TIMEOUT))?;
                exchange(stream, filter)?
            }
        };
        Ok(Sample::parse(response.split_once("\r\n\r\n").context("no response")?.1))
    }
}

/// Where a listener that is bound to `address` is reached. The only name that it can be is localhost.
fn local_ip(address: &Endpoint) -> IpAddr {
    match address.host.parse::<IpAddr>() {
        Ok(ip) if !ip.is_unspecified() => ip,
        Ok(IpAddr::V6(_)) => Ipv6Addr::LOCALHOST.into(),
        _ => Ipv4Addr::LOCALHOST.into(),
    }
}

/// `ureq` has no Unix sockets. Envoy ends each chunk with a whole line, so the chunks' sizes are only
/// more lines that name no stat.
fn exchange(mut stream: impl Read + Write, filter: &str) -> Result<String> {
    let head = format!("GET /stats?filter={filter} HTTP/1.1\r\nhost: localhost\r\n");
    stream.write_all([&head, "connection: close\r\n\r\n"].concat().as_bytes())?;
    let mut response = String::new();
    stream.read_to_string(&mut response)?;
    let status = response.lines().next().unwrap_or_default();
    ensure!(status.starts_with("HTTP/1.1 200"), "it answered {status:?}");
    Ok(response)
}
