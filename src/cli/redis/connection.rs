//! One connection to one Redis server, with the credentials and TLS settings that Envoy gets.
//!
//! The `redis` crate's connection verifies a certificate only against the address that it dials, so it
//! fails under `tls.server_name`, and on every Cluster that names its nodes by IP. Only its async client
//! can be made to dial another address, and that adds 46 crates to the command's 123.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::cli::password;
use crate::config::{Endpoint, Redis, Tls};
use crate::store::redis::Failure;
use crate::store::redis::resp::{self, ParseError, Reply};

const TIMEOUT: Duration = Duration::from_secs(5);
const NO_REPLY: &str = "no reply; check that this is Redis, and the redis.tls setting";

trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}

pub struct Connection {
    stream: Box<dyn Stream>,
    /// What has come after the last whole reply.
    unread: Vec<u8>,
}

impl Connection {
    pub fn open(redis: &Redis, server: &Endpoint) -> Result<Self> {
        let mut connection = Self::without_login(redis, server, TIMEOUT)?;
        connection.log_in(redis).map(|_| connection)
    }

    /// Returns the password that Redis has accepted, if the policy has credentials.
    pub fn log_in(&mut self, redis: &Redis) -> Result<Option<Vec<u8>>> {
        let settings = &redis.connection;
        let candidates = match &settings.password {
            Some(password) => password::candidates(password)?,
            None if settings.has_credentials() => vec![Vec::new()],
            None => return Ok(None),
        };
        let user = settings.username.as_deref().unwrap_or("default");
        first_success(candidates.into_iter().map(|password| {
            let replies = self.send(&[command(&[b"AUTH", user.as_bytes(), &password])])?;
            if let (Reply::Error(text), _) = resp::parse(&replies.concat())? {
                bail!(Failure::of_error(text, redis.mode));
            }
            Ok(Some(password))
        }))
    }

    pub fn without_login(redis: &Redis, server: &Endpoint, timeout: Duration) -> Result<Self> {
        let stream = match &redis.connection.tls {
            None => Box::new(dial(server, timeout)?),
            Some(tls) => secure(server, tls, &tls.names(&redis.connection.servers), timeout)?,
        };
        Ok(Self { stream, unread: Vec::new() })
    }

    /// Sends the commands in one go, and returns the bytes of each one's reply.
    pub fn send(&mut self, commands: &[Vec<u8>]) -> Result<Vec<Vec<u8>>> {
        self.stream.write_all(&commands.concat()).context(NO_REPLY)?;
        commands.iter().map(|_| self.receive()).collect()
    }

    fn receive(&mut self) -> Result<Vec<u8>> {
        loop {
            match resp::parse(&self.unread).map(|(_, rest)| rest.len()) {
                Ok(rest) => return Ok(self.unread.drain(..self.unread.len() - rest).collect()),
                Err(ParseError::Incomplete) => {}
                Err(error) => return Err(error).context(NO_REPLY),
            }
            let mut piece = [0; 16 << 10];
            let length = self.stream.read(&mut piece).context(NO_REPLY)?;
            ensure!(length > 0, NO_REPLY);
            self.unread.extend_from_slice(piece.get(..length).unwrap_or_default());
        }
    }
}

pub fn command(arguments: &[&[u8]]) -> Vec<u8> {
    let mut bytes = Vec::new();
    resp::write_command(&mut bytes, arguments);
    bytes
}

/// The first attempt that succeeds, or the last error.
pub fn first_success<T>(attempts: impl Iterator<Item = Result<T>>) -> Result<T> {
    let mut last = anyhow!("nothing to try");
    for attempt in attempts {
        match attempt {
            Ok(success) => return Ok(success),
            Err(error) => last = error,
        }
    }
    Err(last)
}

fn dial(server: &Endpoint, timeout: Duration) -> Result<TcpStream> {
    const ADVICE: &str = "cannot connect; check redis.servers, and that Redis is up";
    let addresses = (server.host.as_str(), server.port).to_socket_addrs().context(ADVICE)?;
    let stream = first_success(
        addresses.map(|it| TcpStream::connect_timeout(&it, timeout).context(ADVICE)),
    )?;
    stream.set_read_timeout(Some(timeout))?;
    stream.set_write_timeout(Some(timeout))?;
    Ok(stream)
}

/// As in Envoy, the certificate must have one of `names`.
fn secure(
    server: &Endpoint,
    tls: &Tls,
    names: &[&str],
    timeout: Duration,
) -> Result<Box<dyn Stream>> {
    let (config, mut problem) = (Arc::new(client_config(tls)?), anyhow!("no name to verify"));
    for name in names {
        let mut session =
            ClientConnection::new(config.clone(), ServerName::try_from(name.to_string())?)?;
        let mut stream = dial(server, timeout)?;
        let Err(error) = session.complete_io(&mut stream) else {
            return Ok(Box::new(StreamOwned::new(session, stream)));
        };
        // A server that is silent would be so for every name.
        let is_refused = error.kind() == ErrorKind::InvalidData;
        problem = error.into();
        if !is_refused {
            break;
        }
    }
    Err(problem.context("TLS failed; check redis.tls"))
}

fn client_config(tls: &Tls) -> Result<ClientConfig> {
    let certificates = |path: &String| {
        let all =
            CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        all.with_context(|| format!("redis.tls: {path}"))
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match &tls.ca {
        Some(path) => certificates(path)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds in seconds")]
    let builder =
        ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions()?.with_root_certificates(roots);
    let (Some(cert), Some(key)) = (&tls.cert, &tls.key) else {
        return Ok(builder.with_no_client_auth());
    };
    let key = PrivateKeyDer::from_pem_file(key).with_context(|| format!("redis.tls: {key}"))?;
    Ok(builder.with_client_auth_cert(certificates(cert)?, key)?)
}
