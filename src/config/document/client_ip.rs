//! The `client_ip` section.

use schemars::JsonSchema;
use serde::Deserialize;

use super::shapes::{OneOrMany, Text, parse_or};
use super::values::{header_name, network};
use crate::config::error::{Result, Within, ensure};
use crate::config::ids::EntryId;
use crate::config::patterns::NetworksBuilder;
use crate::config::validated::amounts::whole_number;
use crate::config::validated::client_ip::{AddressSyntax, ClientIp, FORWARDED_FOR, Trust};

/// How the client's address is found.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map")]
#[schemars(rename = "ClientIp")]
pub struct ClientIpSection {
    /// CIDRs of the proxies in front of Envoy.
    trusted_proxies: Option<OneOrMany<String>>,
    /// The number of proxies in front of Envoy, in place of trusted_proxies.
    trusted_hops: Option<Text>,
    /// The header to which those proxies add, such as forwarded or cloudfront-viewer-address.
    /// Default: x-forwarded-for.
    header: Option<String>,
    /// Set this if Envoy's connection manager has skip_xff_append.
    #[serde(default)]
    skip_xff_append: bool,
    /// IPv4 clients that share this many bits share a counter. Default: 32.
    ipv4_prefix: Option<Text>,
    /// IPv6 clients that share this many bits share a counter. Default: 64.
    ipv6_prefix: Option<Text>,
}

impl ClientIpSection {
    pub fn validate(self) -> Result<ClientIp> {
        let proxies = self.trusted_proxies.unwrap_or_default();
        let mut networks = NetworksBuilder::default();
        let add =
            |text: String| network(&text).map(|it| networks.add(it, EntryId::FIRST)).within("");
        let proxies = proxies.convert(add).within("trusted_proxies")?;
        let hops = parse_or(self.trusted_hops, 0, |text| whole_number(text, 0, 64));
        let trust = match hops.within("trusted_hops")? {
            0 if proxies.is_empty() => Trust::Nobody,
            0 => Trust::Proxies(networks.build()),
            hops => {
                ensure(proxies.is_empty(), "", "has trusted_proxies or trusted_hops, not both")?;
                Trust::Hops(hops as usize)
            }
        };
        let header =
            header_name(self.header.as_deref().unwrap_or(FORWARDED_FOR)).within("header")?;
        let ipv4_prefix = parse_or(self.ipv4_prefix, 32, |text| whole_number(text, 1, 32));
        let ipv6_prefix = parse_or(self.ipv6_prefix, 64, |text| whole_number(text, 1, 128));
        Ok(ClientIp {
            trust,
            envoy_appends: header == FORWARDED_FOR && !self.skip_xff_append,
            syntax: match header.as_str() {
                "forwarded" => AddressSyntax::Forwarded,
                "cloudfront-viewer-address" => AddressSyntax::AlwaysWithPort,
                _ => AddressSyntax::List,
            },
            header,
            ipv4_prefix: ipv4_prefix.within("ipv4_prefix")? as u8,
            ipv6_prefix: ipv6_prefix.within("ipv6_prefix")? as u8,
        })
    }
}
