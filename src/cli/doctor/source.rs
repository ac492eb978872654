//! Gets a config dump from a file, a pipe or a live Envoy, within a time and a size.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use http::Uri;

use super::health::{self, Stats};
use crate::cli::document::decoded;
use crate::cli::stats::Sample;
use crate::config::Endpoint;

const MAX_BYTES: u64 = 256 << 20;
/// Long enough for a failing Envoy to count another error.
const BETWEEN_SAMPLES: Duration = Duration::from_millis(500);

pub struct Input {
    pub dump: Vec<u8>,
    /// Only a live Envoy has them.
    pub stats: Option<Result<Stats>>,
}

pub fn read(source: &str, timeout: Duration) -> Result<Input> {
    // A pipe has no timeout of its own, so this thread is left behind if it is late.
    let (source, (sender, receiver)) = (source.to_owned(), mpsc::channel());
    thread::spawn(move || sender.send(read_patiently(&source)).ok());
    receiver.recv_timeout(timeout).map_err(|_| {
        let timeout = humantime::format_duration(timeout);
        anyhow!("the dump timed out after {timeout}; check the source, or raise --timeout")
    })?
}

fn read_patiently(source: &str) -> Result<Input> {
    if source.contains("://") {
        return Admin::at(source)?.read();
    }
    let dump = if source == "-" {
        ensure!(!io::stdin().is_terminal(), "`-` needs a config_dump piped to standard input");
        bounded(io::stdin())?
    } else {
        let file = File::open(source).map_err(anyhow::Error::from);
        file.and_then(from_file).with_context(|| shown_path(source))?
    };
    Ok(Input { dump, stats: None })
}

/// It may be a URL without its scheme, and then with a password.
fn shown_path(source: &str) -> String {
    let host = source.rsplit('@').next().and_then(|it| it.split('/').next());
    match host.filter(|it| it.contains(':') && it.parse::<Endpoint>().is_ok()) {
        Some(address) => format!("{address} (an admin interface's URL starts with http://)"),
        None => source.to_owned(),
    }
}

fn from_file(file: File) -> Result<Vec<u8>> {
    check_size(file.metadata()?.len())?;
    bounded(file)
}

fn bounded(input: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    decoded(input).take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    check_size(bytes.len() as u64).map(|()| bytes)
}

fn check_size(bytes: u64) -> Result<()> {
    ensure!(bytes <= MAX_BYTES, "the dump is larger than the limit of 256 MiB");
    Ok(())
}

struct Admin {
    agent: ureq::Agent,
    base: String,
    /// For messages, since the URL can hold a password.
    address: String,
}

impl Admin {
    fn at(url: &str) -> Result<Self> {
        let uri = url.parse::<Uri>().ok().filter(|it| it.scheme_str() == Some("http"));
        let Some((authority, path)) =
            uri.as_ref().and_then(|it| Some((it.authority()?, it.path())))
        else {
            bail!(
                "expected a URL such as http://127.0.0.1:9901; for https, pipe the config_dump from \
                 curl to `slidegate doctor -`"
            );
        };
        let path = path.trim_end_matches('/').trim_end_matches("/config_dump");
        // An admin interface is local or forwarded, so it is asked directly and not through a proxy.
        let settings = ureq::Agent::config_builder().proxy(None).max_redirects(0);
        Ok(Self {
            agent: settings.http_status_as_error(false).build().new_agent(),
            base: format!("http://{authority}{path}"),
            address: format!("{}:{}", authority.host(), authority.port_u16().unwrap_or(80)),
        })
    }

    fn read(&self) -> Result<Input> {
        // The gauge does not stay up for long, and a large dump can take longer.
        let earlier = self.sample();
        let dump = self.get("/config_dump", "")?;
        let stats = earlier.and_then(|earlier| {
            if health::is_degraded(&earlier) || health::failed_reloads(&earlier) > 0 {
                thread::sleep(BETWEEN_SAMPLES);
            }
            Ok(Stats { earlier, later: self.sample()? })
        });
        Ok(Input { dump, stats: Some(stats) })
    }

    fn sample(&self) -> Result<Sample> {
        let text = self.get("/stats", health::QUERY)?;
        Ok(Sample::parse(&String::from_utf8_lossy(&text)))
    }

    fn get(&self, path: &str, query: &str) -> Result<Vec<u8>> {
        let fetch = || {
            let response = self.agent.get(format!("{}{path}{query}", self.base)).call()?;
            let status = response.status();
            ensure!(status == 200, "it answered {status}; is this Envoy's admin interface?");
            check_size(response.body().content_length().unwrap_or(0))?;
            bounded(response.into_body().into_reader())
        };
        fetch().with_context(|| format!("cannot get {path} from {}", self.address))
    }
}
