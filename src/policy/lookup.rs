//! A value wanted from Redis.

use crate::algorithm::Millis;
use crate::config::{AttributeId, Config};
use crate::request::Attributes;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Lookup {
    pub attribute: AttributeId,
    /// Set for a hash.
    pub field: Option<Vec<u8>>,
}

impl Lookup {
    /// Longer fields and values count as absent, which bounds the cache.
    pub const MAX_BYTES: usize = 256;

    /// Nothing if the request lacks the attribute that names the field.
    pub fn new(attribute: AttributeId, attributes: &Attributes) -> Option<Self> {
        let field = match attributes.config.attributes.redis_value(attribute)?.field_from {
            Some(from) => {
                let field = attributes.public_value(from)?;
                Some((field.len() <= Self::MAX_BYTES).then(|| field.into_owned())?)
            }
            None => None,
        };
        Some(Self { attribute, field })
    }

    pub fn key<'a>(&self, config: &'a Config) -> &'a str {
        config.attributes.redis_value(self.attribute).map_or("", |value| &value.key)
    }

    pub fn command<'a>(&'a self, config: &'a Config) -> Vec<&'a [u8]> {
        let key = self.key(config).as_bytes();
        self.field.as_deref().map_or_else(|| vec![b"GET", key], |field| vec![b"HGET", key, field])
    }

    /// How long the value may be cached.
    pub fn life(&self, config: &Config) -> Millis {
        config.attributes.redis_value(self.attribute).map_or(0, |value| value.cache)
    }
}
