//! Reads a policy file.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde_json::Value;

use crate::config::{Config, MAX_DOCUMENT_BYTES, check_size, parse_json, without_secrets};

pub struct PolicyFile {
    pub tree: Value,
    pub config: Config,
}

/// Reads UTF-8, or the encoding that a byte-order mark names.
pub fn decoded(input: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input)
}

pub fn load(path: &Path) -> Result<PolicyFile> {
    read(path).with_context(|| path.display().to_string())
}

fn read(path: &Path) -> Result<PolicyFile> {
    let mut bytes = Vec::new();
    decoded(File::open(path)?).take(MAX_DOCUMENT_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    check_size(bytes.len())?;
    let text = String::from_utf8(bytes).context("save the file as UTF-8")?;
    let is_json = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
    let tree = if is_json { parse_json(text.as_bytes())? } else { parse_yaml(&text)? };
    // Anchors and digests can make the document that Envoy gets larger than the file.
    check_size(without_secrets(&tree).to_string().len())?;
    Ok(PolicyFile { config: Config::from_tree(&tree)?, tree })
}

fn parse_yaml(text: &str) -> Result<Value> {
    let options = serde_saphyr::options! {
        // `no` and `007` are values that a header can have.
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        allow_numeric_underscores: true,
        // A quoted line might hold a secret.
        with_snippet: false,
    };
    serde_saphyr::from_str_with_options(text, options).with_context(|| {
        // Text from a web page has these, and no editor shows them.
        match text.lines().position(|line| line.contains('\u{a0}')) {
            Some(index) => format!("not valid YAML (line {} has a no-break space)", index + 1),
            None => "not valid YAML".to_owned(),
        }
    })
}
