//! What an attribute's value is, whatever the policy calls it.

use serde_json::Value;

use crate::cli::load::PolicyFile;
use crate::config::{Attribute, AttributeId, LlmValue, Origin, Source};

/// The attribute's own derivation, and then those of the attributes that name its field in Redis.
#[derive(Clone, PartialEq)]
pub struct Meaning(Vec<Derivation>);

#[derive(Clone, PartialEq)]
struct Derivation {
    /// In the order in which they are tried.
    sources: Vec<String>,
    strip_prefix: Option<String>,
    split: Option<String>,
    lowercase: bool,
}

pub fn meaning(PolicyFile { tree, config, .. }: &PolicyFile, id: AttributeId) -> Meaning {
    let chain = config.attributes.chain(id).filter_map(|id| config.attributes.get(id));
    let derivation = |attribute: &Attribute| Derivation {
        sources: sources(attribute, tree),
        strip_prefix: attribute.strip_prefix.clone(),
        split: attribute.split.clone(),
        lowercase: attribute.lowercase,
    };
    Meaning(chain.map(derivation).collect())
}

fn sources(attribute: &Attribute, tree: &Value) -> Vec<String> {
    let describe = |source: &Source| match source {
        // Naming the provider changes no claim.
        Source::Claim { path, .. } => vec![format!("claim {path:?}")],
        Source::Path(_) => {
            let written =
                tree.get("attributes").and_then(|all| all.get(&attribute.name)?.get("path"));
            let templates = written
                .into_iter()
                .flat_map(|it| it.as_array().map_or(std::slice::from_ref(it), Vec::as_slice));
            let capture = format!("{{{}}}", attribute.name);
            templates.map(|template| template.to_string().replace(&capture, "{}")).collect()
        }
        // It gives what `body: model` does, and more.
        Source::Llm(LlmValue::Model) => {
            let field = Source::Body(vec![LlmValue::MODEL_FIELD.to_owned()]);
            vec![format!("{field:?}"), format!("{source:?}")]
        }
        other => vec![format!("{other:?}")],
    };
    match &attribute.origin {
        Origin::Request(all) | Origin::Response(all) => all.iter().flat_map(describe).collect(),
        Origin::Redis(value) => vec![format!("redis {}", value.key)],
        built_in => vec![format!("{built_in:?}")],
    }
}

impl Meaning {
    /// Whether every request that had a value has the same one under `new`. A source that is added
    /// at the end is tried only for those that had none.
    pub fn is_kept_by(&self, new: &Self) -> bool {
        let is_kept = |(old, new): (&Derivation, &Derivation)| {
            new.sources.starts_with(&old.sources)
                && (&old.strip_prefix, &old.split, old.lowercase)
                    == (&new.strip_prefix, &new.split, new.lowercase)
        };
        self.0.len() == new.0.len() && self.0.iter().zip(&new.0).all(is_kept)
    }
}
