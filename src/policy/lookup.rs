//! A value wanted from Redis.

use std::rc::Rc;

use crate::config::AttributeId;
use crate::request::Attributes;
use crate::time::Millis;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lookup {
    pub attribute: AttributeId,
    pub key: Rc<str>,
    /// Set for a hash.
    pub field: Option<Rc<[u8]>>,
    /// How long the value may be cached.
    pub life: Millis,
}

impl Lookup {
    /// Longer fields and values count as absent, which bounds the cache.
    pub const MAX_BYTES: usize = 256;

    /// Nothing if the request lacks the attribute that names the field.
    pub fn new(attribute: AttributeId, attributes: &Attributes) -> Option<Self> {
        let source = attributes.config.attributes.redis_value(attribute)?;
        let field = match source.field_from {
            Some(_) => Some(
                attributes.field_of(attribute).filter(|it| it.len() <= Self::MAX_BYTES)?.into(),
            ),
            None => None,
        };
        Some(Self { attribute, key: source.key.clone(), field, life: source.cache })
    }

    pub fn command(&self) -> Vec<&[u8]> {
        let key = self.key.as_bytes();
        self.field.as_deref().map_or_else(|| vec![b"GET", key], |field| vec![b"HGET", key, field])
    }
}
