//! One pass over all the keys, a page at a time, with a pause after each.

use std::time::Duration;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};

use super::servers::Servers;
use crate::config::Endpoint;
use crate::store::redis::resp::Reply;

/// Reading this many counters keeps Redis from other work for a millisecond or two.
const PAGE_KEYS: u32 = 200;

#[derive(clap::Args, Clone, Copy)]
pub struct Pace {
    /// The most keys to scan in a second
    #[arg(long, value_name = "KEYS", default_value = "20000", value_parser = clap::value_parser!(u32).range(1..))]
    rate: u32,
}

/// Gives `visit` each page of the keys that fit `pattern`, with the server that has them. The
/// spinner draws itself only on a terminal.
pub fn scan(
    servers: &mut Servers,
    pattern: &str,
    Pace { rate }: Pace,
    mut visit: impl FnMut(&[Vec<u8>], &mut Servers, &Endpoint) -> Result<()>,
) -> Result<()> {
    let style = ProgressStyle::with_template("{spinner} {human_pos} keys")?;
    let (progress, page) = (ProgressBar::new_spinner().with_style(style), PAGE_KEYS.min(rate));
    for server in servers.primaries()? {
        let (mut cursor, size) = (b"0".to_vec(), page.to_string());
        loop {
            let words =
                [b"SCAN", &*cursor, b"MATCH", pattern.as_bytes(), b"COUNT", size.as_bytes()];
            let keys;
            (cursor, keys) = servers.ask_one(&server, &words, read_page)?;
            visit(&keys, servers, &server)?;
            progress.inc(keys.len() as u64);
            if cursor == b"0" {
                break;
            }
            // Redis looks at a page of keys even if none of them matches, and can return more.
            std::thread::sleep(Duration::from_secs(keys.len().max(page as usize) as u64) / rate);
        }
    }
    progress.finish_and_clear();
    Ok(())
}

/// The next cursor, and the keys.
fn read_page(reply: Reply) -> Option<(Vec<u8>, Vec<Vec<u8>>)> {
    let bytes = |it: &Reply| if let Reply::Bytes(bytes) = it { Some(bytes.to_vec()) } else { None };
    let Reply::Array(parts) = reply else { return None };
    let [cursor, Reply::Array(keys)] = parts.as_slice() else { return None };
    Some((bytes(cursor)?, keys.iter().map(bytes).collect::<Option<_>>()?))
}
