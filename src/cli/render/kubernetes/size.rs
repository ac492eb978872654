//! How large a manifest can be.

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::cli::render::yaml::without_notes;

/// `kubectl apply` keeps a copy of each manifest in an annotation, and those may hold this much.
const MAX_APPLIED: usize = 256 << 10;
/// The annotation's key, and what kubectl adds to the copy.
const ANNOTATION_OVERHEAD: usize = 128;
/// A ConfigMap's limit. Any other object's is half as much again, less the record of its fields.
const MAX_STORED: usize = 1 << 20;

pub fn check(manifest: &Value, is_server_side: bool) -> Result<()> {
    let json = without_notes(manifest.clone()).to_string();
    // Go writes each of these as `\uXXXX`.
    let escaped = json.matches(['<', '>', '&', '\u{2028}', '\u{2029}']).map(|it| 6 - it.len());
    let size = json.len() + escaped.sum::<usize>() + ANNOTATION_OVERHEAD;
    let kind = manifest.get("kind").and_then(Value::as_str).unwrap_or_default();
    let found = format!("the policy makes the {kind} {} KiB", size.div_ceil(1024));
    let shrink = "move long lists of `cases` into Redis (docs/attributes.md)";
    ensure!(size <= MAX_STORED, "{found}, too large for Kubernetes, which stores 1 MiB; {shrink}");
    ensure!(
        is_server_side || size <= MAX_APPLIED,
        "{found}, too large for `kubectl apply`, which takes 256 KiB; pass --server-side to this \
         command and to that one, or {shrink}"
    );
    Ok(())
}
