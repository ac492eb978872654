//! Reads a YAML or JSON file as people save it.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde_json::Value;
use serde_saphyr::Error;
use serde_saphyr::budget::BudgetBreach;

use crate::config::{MAX_DOCUMENT_BYTES, check_size, parse_json};

/// Reads UTF-8, or the encoding that a byte-order mark names.
pub fn decoded(input: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input)
}

pub fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    decoded(File::open(path)?).take(MAX_DOCUMENT_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    check_size(bytes.len())?;
    String::from_utf8(bytes).context("save the file as UTF-8")
}

/// The extension of `path` says which syntax `text` has.
pub fn parse(path: &Path, text: &str) -> Result<Value> {
    let is_json = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
    if is_json { Ok(parse_json(text.as_bytes())?) } else { parse_yaml(text) }
}

fn parse_yaml(text: &str) -> Result<Value> {
    // A document within the size limit has fewer nodes than that has bytes, and two events a node at
    // most. So only the size limits aliases.
    const NODES: usize = MAX_DOCUMENT_BYTES;
    let options = serde_saphyr::options! {
        // `no` and `007` are values that a header can have.
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        allow_numeric_underscores: true,
        // A quoted line might hold a secret.
        with_snippet: false,
        budget: serde_saphyr::budget! {
            enforce_alias_anchor_ratio: false,
            max_nodes: NODES,
            max_aliases: NODES,
            max_anchors: NODES,
            max_merge_keys: NODES,
            max_events: 2 * NODES,
            max_recorded_anchor_events: 2 * NODES,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: 2 * NODES },
    };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        // The key could be a secret, in `cases`.
        if let Error::DuplicateMappingKey { location: at, .. } = error {
            return anyhow!(
                "not valid YAML: duplicate key at line {}, column {}",
                at.line(),
                at.column()
            );
        }
        match limit_passed(&error) {
            Some(limit) => anyhow!("the document is {limit}"),
            None => anyhow!(error).context("not valid YAML"),
        }
    })
}

fn limit_passed(error: &Error) -> Option<&'static str> {
    match error {
        Error::AliasError { error, .. } => limit_passed(error),
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => {
            Some("nested more than 32 levels deep")
        }
        Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. } => {
            Some("larger than the limit of 1 MiB once its aliases are expanded")
        }
        _ => None,
    }
}
