//! Reads a policy file.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

use super::document::{parse, read_text};
use super::output::tell;
use crate::config::{Config, check_size, warnings, without_secrets};

pub struct PolicyFile {
    pub tree: Value,
    pub config: Config,
}

pub fn load(path: &Path) -> Result<PolicyFile> {
    let file = read_text(path).and_then(|text| PolicyFile::new(path, &text));
    file.with_context(|| path.display().to_string())
}

impl PolicyFile {
    pub fn new(path: &Path, text: &str) -> Result<Self> {
        let tree = parse(path, text)?;
        // Anchors and digests can make the document that Envoy gets larger than the file.
        check_size(without_secrets(&tree).to_string().len())?;
        Ok(Self { config: Config::from_tree(&tree)?, tree })
    }

    pub fn print_warnings(&self) {
        warnings(&self.config, &self.tree).iter().for_each(|it| tell(&format!("warning: {it}")));
    }
}
