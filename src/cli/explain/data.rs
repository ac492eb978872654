//! The body that `-d` gives.

use std::fs::File;
use std::io::{BufRead, BufReader, stdin};

use anyhow::{Context, Result};

/// As curl does, joins the parts with `&`, and leaves out a file's line breaks.
pub fn read(parts: &[String], max_size: u64) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    for part in parts {
        body.extend((!body.is_empty()).then_some(b'&'));
        match part.strip_prefix('@') {
            Some(path) => add_file(&mut body, path, max_size)
                .with_context(|| format!("cannot read {path}"))?,
            None => body.extend(part.bytes()),
        }
    }
    Ok(body)
}

/// Stops once the body is larger than `max_size`.
fn add_file(body: &mut Vec<u8>, path: &str, max_size: u64) -> std::io::Result<()> {
    let mut input: Box<dyn BufRead> = match path {
        "-" => Box::new(stdin().lock()),
        _ => Box::new(BufReader::new(File::open(path)?)),
    };
    while body.len() as u64 <= max_size
        && let chunk @ [_, ..] = input.fill_buf()?
    {
        body.extend(chunk.iter().filter(|byte| !b"\r\n".contains(byte)));
        let length = chunk.len();
        input.consume(length);
    }
    Ok(())
}
