//! The document as it is written, and its schema.
//!
//! Each part has a `…Section` as serde reads it, which validates itself into a type of `validated/`.
//! The doc comments on the sections are the descriptions in the JSON Schema.

pub mod attributes;
mod body;
mod choice;
mod client_ip;
mod matcher;
pub mod node;
mod plan;
mod policy;
pub mod prices;
mod redis;
#[cfg(any(test, in_envoy))]
mod remnant;
mod response;
mod rule;
mod rule_section;
pub mod secrets;
mod server;
pub mod shapes;
pub mod tree;
pub mod values;

use bytesize::{GIB, KIB, MIB};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Deserialize;
use serde_json::Value;

use self::attributes::{AttributeSection, attribute_table};
use self::body::BodySection;
use self::client_ip::ClientIpSection;
use self::matcher::{MatcherSection, for_except};
use self::node::read_section;
use self::policy::{Earlier, Inherited, PolicySection};
use self::prices::PricesSection;
use self::redis::RedisSection;
use self::response::ResponseSection;
use self::rule::check_constants;
use self::secrets::hide_secrets;
use self::shapes::{Named, Text, parse_or};
use self::tree::check_nodes;
use self::values::size;
use super::error::{Result, Within, ensure};
use super::patterns::paths::plain_path;
use super::validated::Config;
use super::validated::response::Response;

const MAX_RULES: usize = 2000;

/// Rate limits for the slidegate Envoy filter.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map with `policies`")]
#[schemars(title = "slidegate policy file")]
struct Document {
    /// For editors.
    #[serde(rename = "$schema")]
    _schema: Option<String>,
    redis: Option<RedisSection>,
    memory: Option<MemorySection>,
    client_ip: Option<ClientIpSection>,
    /// The filter answers a GET on this path with the caller's quotas, and spends nothing.
    quota_path: Option<String>,
    /// Gives access logs each request's client, usage, final cost and shadow verdict. `--access-log`
    /// turns it on.
    #[serde(default)]
    access_log: bool,
    body: Option<BodySection>,
    prices: Option<PricesSection>,
    /// Named values, beside the built-in ip, method, host, path, route and status.
    attributes: Option<Named<AttributeSection>>,
    /// Requests that are exempt from every policy.
    except: Option<MatcherSection>,
    policies: Vec<PolicySection>,
    response: Option<ResponseSection>,
}

/// The store that counts without Redis, and while Redis fails.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map such as { size: 32MiB }")]
#[schemars(rename = "Memory")]
struct MemorySection {
    /// 64KiB to 4GiB. Default: 32MiB. A change takes effect when Envoy restarts.
    size: Option<Text>,
}

impl Config {
    /// For the command, which shows listed values in warnings and explanations.
    pub fn from_tree(tree: &Value) -> Result<Self> {
        Self::load(tree.clone(), true)
    }

    /// The same policies in less memory: listed values are kept only in the form that is looked up, and
    /// the tree is gone before they are.
    #[cfg(any(test, in_envoy))]
    pub fn for_filter(tree: Value) -> Result<Self> {
        Self::load(tree, false)
    }

    /// The one loader, for Envoy and the command line alike.
    fn load(mut tree: Value, keeps_written: bool) -> Result<Self> {
        hide_secrets(&mut tree);
        check_nodes(&tree, 0)?;
        ensure(tree.is_object(), "", "expected a map with `policies`")?;
        // Serde's own message would quote it, and a URL can hold a password.
        let is_map = tree.get("redis").is_none_or(Value::is_object);
        ensure(is_map, "redis", "expected a map such as { servers: [\"127.0.0.1:6379\"] }")?;
        check_constants(&tree)?;
        let document: Document = read_section(&tree)?;
        drop(tree);
        let rules: usize = document.policies.iter().map(|policy| policy.rules.len()).sum();
        let too_many = format_args!("{rules} rules are more than the limit of {MAX_RULES}");
        ensure(rules <= MAX_RULES, "policies", too_many)?;

        let attributes = document.attributes.map(|Named(it)| it).unwrap_or_default();
        let mut attributes = attribute_table(attributes, keeps_written).within("attributes")?;
        let prices = document.prices.map(|it| it.validate(&mut attributes));
        let prices = prices.transpose().within("prices")?;
        let memory = document.memory.and_then(|memory| memory.size);
        let response = document.response.unwrap_or_default();
        let response = response.validate(&Response::default()).within("response")?;
        let redis = document.redis.map(RedisSection::validate).transpose().within("redis")?;
        let memory_size = |text: &str| size(text, 64 * KIB..=4 * GIB, "64KiB to 4GiB");
        let memory_bytes = parse_or(memory, 32 * MIB, memory_size).within("memory.size")?;
        let body = document.body.unwrap_or_default().validate().within("body")?;
        let client_ip = document.client_ip.unwrap_or_default().validate().within("client_ip")?;
        let quota_path = document.quota_path.as_deref().map(plain_path);
        let quota_path = quota_path.transpose().within("quota_path")?;
        let except = for_except(document.except, &attributes).within("except")?;

        let top = Inherited {
            attributes: &attributes,
            except: &except,
            prices: prices.as_ref(),
            redis: redis.as_ref(),
            response: &response,
        };
        let (mut policies, mut earlier) = (Vec::new(), Earlier::default());
        for (index, section) in document.policies.into_iter().enumerate() {
            let policy = section.validate(&top, &mut earlier);
            policies.push(policy.within(format_args!("policies[{index}]"))?);
        }
        attributes.finish();
        Ok(Self {
            redis,
            memory_bytes,
            client_ip,
            quota_path,
            access_log: document.access_log,
            has_overage: earlier.rules.iter().any(|rule| rule.overage.is_some()),
            body,
            prices,
            attributes,
            except,
            policies,
            rules: earlier.rules,
            rule_ids: None,
        })
    }
}

/// The document's JSON Schema, in draft 7, which editors know best.
pub fn schema() -> Value {
    let mut schema =
        SchemaSettings::draft07().into_generator().into_root_schema_for::<Document>().to_value();
    forbid_nulls(&mut schema);
    schema
}

/// A field may be left out, but the loader refuses `null`.
fn forbid_nulls(node: &mut Value) {
    match node {
        Value::Array(items) => {
            items.retain(|item| {
                item != "null" && item.get("type").is_none_or(|kind| kind != "null")
            });
            items.iter_mut().for_each(forbid_nulls);
        }
        Value::Object(fields) => fields.values_mut().for_each(forbid_nulls),
        _ => {}
    }
}
