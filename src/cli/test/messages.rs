//! The requests and the responses in a file of cases. Each level of the file adds to those above it.

use std::net::Ipv4Addr;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use serde_json::Value;

use crate::cli::described::Described;
use crate::cli::playback::Response;
use crate::config::{Named, OneOrMany, Text, duration, whole_number};
use crate::time::Millis;

/// Stands for a request's number within its step.
const NUMBER: &str = "${n}";

/// Of headers or attributes. A list repeats the name, and an empty one leaves it out.
type Fields = Option<Named<OneOrMany<Text>>>;

#[derive(Default, Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a map such as { url: /api, headers: { x-user-id: alice } }"
)]
pub struct RequestSection {
    #[serde(alias = "path")]
    url: Option<String>,
    method: Option<String>,
    headers: Fields,
    ip: Option<String>,
    attributes: Fields,
    body: Option<Value>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map such as { status: 401 }")]
pub struct ResponseSection {
    status: Option<Text>,
    headers: Fields,
    body: Option<Value>,
    duration: Option<Text>,
}

/// `levels` go from the whole file to the step.
fn innermost<'a, S, T>(levels: &[&'a S], field: impl Fn(&'a S) -> &'a Option<T>) -> Option<&'a T> {
    levels.iter().rev().find_map(|level| field(level).as_ref())
}

fn merged<'a>(
    levels: impl Iterator<Item = &'a Fields>,
    fold: fn(&str) -> String,
) -> Vec<(String, String)> {
    let mut pairs = Vec::<(String, String)>::new();
    for Named(fields) in levels.flatten() {
        let names: std::collections::BTreeSet<_> =
            fields.iter().map(|(name, _)| fold(name)).collect();
        pairs.retain(|(name, _)| !names.contains(name));
        for (name, values) in fields {
            pairs.extend(values.clone().into_vec().into_iter().map(|Text(it)| (fold(name), it)));
        }
    }
    pairs
}

/// Text is sent as it is, and anything else as JSON.
fn body_text(body: &Value) -> String {
    body.as_str().map_or_else(|| body.to_string(), str::to_owned)
}

pub fn request(levels: &[&RequestSection], number: u64) -> Result<Described> {
    let numbered = |text: &str| text.replace(NUMBER, itoa::Buffer::new().format(number));
    let all_numbered = |pairs: Vec<(String, String)>| -> Vec<_> {
        pairs.into_iter().map(|(name, value)| (name, numbered(&value))).collect()
    };
    let ip = innermost(levels, |it| &it.ip).map(|ip| {
        let ip = numbered(ip);
        ip.parse().with_context(|| format!("ip: expected an IP address, found {ip:?}"))
    });
    let url = numbered(innermost(levels, |it| &it.url).map_or("/", |it| it));
    // curl would take the start of `api/orders` for a host, and the case would test another path.
    ensure!(url.starts_with('/') || url.contains("://"), "url: must start with / or http://");
    let body = innermost(levels, |it| &it.body);
    let mut headers =
        all_numbered(merged(levels.iter().map(|it| &it.headers), str::to_ascii_lowercase));
    if body.is_some_and(|it| !it.is_string()) && headers.iter().all(|it| it.0 != "content-type") {
        headers.push(("content-type".to_owned(), "application/json".to_owned()));
    }
    let values = all_numbered(merged(levels.iter().map(|it| &it.attributes), str::to_owned));
    Ok(Described {
        url,
        method: innermost(levels, |it| &it.method).cloned(),
        headers,
        ip: ip.unwrap_or(Ok(Ipv4Addr::LOCALHOST.into()))?,
        values: values.into_iter().map(|(name, value)| (name, value.into())).collect(),
        body: body.map(|it| numbered(&body_text(it)).into()),
    })
}

pub fn response(levels: &[&ResponseSection]) -> Result<Response> {
    let open_for = innermost(levels, |it| &it.duration);
    Ok(Response {
        status: Some(innermost(levels, |it| &it.status).map_or(Ok(200), status).context("status")?),
        headers: merged(levels.iter().map(|it| &it.headers), str::to_ascii_lowercase),
        body: innermost(levels, |it| &it.body).map(body_text).unwrap_or_default().into(),
        duration: length(open_for, Millis::DAY).context("duration")?,
    })
}

pub fn status(Text(text): &Text) -> Result<u16> {
    Ok(whole_number(text, 100, 599).map_err(|problem| anyhow!(problem))? as u16)
}

/// Zero if there is none.
pub fn length(written: Option<&Text>, most: Millis) -> Result<Millis> {
    let length = written.map(|Text(text)| duration(text, Millis::ZERO, most));
    length.unwrap_or(Ok(Millis::ZERO)).map_err(|problem| anyhow!(problem))
}
