//! Reads a policy file.

use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result};
use serde_json::Value;

use super::document::{parse, read_text};
use super::output::tell;
use super::price_file;
use crate::config::{
    Config, Rule, RuleId, check_secret_patterns, check_size, warnings, without_secrets,
};

pub struct PolicyFile {
    pub tree: Value,
    pub config: Config,
    /// What could not be imported from its price file.
    pub notes: Vec<String>,
}

pub fn load(path: &Path) -> Result<PolicyFile> {
    let file = read_text(path).and_then(|text| PolicyFile::new(path, &text));
    file.with_context(|| path.display().to_string())
}

impl PolicyFile {
    pub fn new(path: &Path, text: &str) -> Result<Self> {
        let mut tree = parse(path, text)?;
        check_secret_patterns(&tree)?;
        let notes = price_file::import(&mut tree, path)?;
        // Anchors, digests and prices can make the document that Envoy gets larger than the file.
        check_size(without_secrets(&tree).to_string().len())?;
        Ok(Self { config: Config::from_tree(&tree)?, tree, notes })
    }

    /// The log of `--access-log` has fields that the filter sets only under `access_log`.
    pub fn with_access_log(mut self, is_on: bool) -> Self {
        if let (true, Some(fields)) = (is_on, self.tree.as_object_mut()) {
            fields.entry("access_log").or_insert(true.into());
        }
        self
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
    name.map(|name| named_rule(&config, name, path)).transpose()?;
    Ok(config)
}

pub fn named_rule<'a>(config: &'a Config, name: &str, path: &Path) -> Result<(RuleId, &'a Rule)> {
    let found = config.rule_named(name);
    found.with_context(|| format!("no such rule; `slidegate check {}` lists them", path.display()))
}
