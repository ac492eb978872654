//! Reads a policy file.

use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::document::{parse, read_text};
use super::output::tell;
use crate::config::{Config, check_secret_patterns, check_size, warnings, without_secrets};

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
        check_secret_patterns(&tree)?;
        // Anchors and digests can make the document that Envoy gets larger than the file.
        check_size(without_secrets(&tree).to_string().len())?;
        Ok(Self { config: Config::from_tree(&tree)?, tree })
    }

    pub fn print_warnings(&self) {
        warnings(&self.config, &self.tree).iter().for_each(|it| tell(&format!("warning: {it}")));
    }
}

/// For `replay` and `test`, which count in memory, and are given the values that Redis would have.
pub fn load_without_redis(path: &Path) -> Result<Rc<Config>> {
    let mut config = load(path)?.config;
    config.redis = None;
    Ok(Rc::new(config))
}

/// For commands with `--rule`, which must name one of the file's.
pub fn load_with_rule(path: &Path, name: Option<&str>) -> Result<Config> {
    let config = load(path)?.config;
    let is_known = |name| config.rules().any(|(_, rule)| rule.name == name);
    ensure!(
        name.is_none_or(is_known),
        "no such rule; `slidegate check {}` lists them",
        path.display()
    );
    Ok(config)
}
