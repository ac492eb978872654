//! `slidegate explain`.

mod data;
mod explanation;

use std::net::IpAddr;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Result, ensure};

use explanation::Explanation;

use super::given_values::{name_and_value, request_with};
use super::load::load;
use super::output::Format;
use crate::config::Config;
use crate::policy::Evaluator;
use crate::request::{Attributes, GivenRequest, Request};

#[derive(clap::Args)]
#[command(
    after_help = "Redis is not contacted. Give claims, properties, the route and values from Redis with --attr.

Examples:
  slidegate explain policy.yaml -H 'X-User-Id: alice' --attr tier=pro https://example.com/api/orders
  slidegate explain policy.yaml -X POST --ip 203.0.113.7 /login
  slidegate explain policy.yaml -d @request.json /v1/chat/completions"
)]
pub struct Args {
    /// The policy file
    file: PathBuf,
    /// A URL, or a path with its query
    url: String,
    /// The request's method [default: GET, or POST with a body]
    #[arg(short = 'X', long)]
    method: Option<String>,
    /// The request's body, as in curl: the text, @FILE, or @- for standard input
    #[arg(short, long, allow_hyphen_values = true)]
    data: Vec<String>,
    /// A header, as 'Name: value'
    #[arg(short = 'H', long = "header", value_name = "HEADER", value_parser = header)]
    headers: Vec<(String, String)>,
    /// The address from which the request reaches Envoy
    #[arg(long, default_value = "127.0.0.1")]
    ip: IpAddr,
    /// An attribute's value, in place of its sources. Repeat it for each item of a list
    #[arg(long = "attr", value_name = "NAME=VALUE", value_parser = name_and_value)]
    values: Vec<(String, String)>,
    #[command(flatten)]
    format: Format,
}

fn header(argument: &str) -> Result<(String, String), &'static str> {
    let (name, value) = argument.split_once(':').ok_or("expected 'Name: value'")?;
    Ok((name.trim().to_owned(), value.trim().to_owned()))
}

pub fn execute(args: &Args) -> Result<String> {
    let config = Rc::new(load(&args.file)?.config);
    let request = request(args, &config)?;
    let mut attributes = Attributes::new(&config, &request);
    if !args.data.is_empty() {
        attributes.give_body(Some(&data::read(&args.data, &request, &config)?));
    }
    let explanation = Explanation::new(&Evaluator::new(config.clone()), attributes);
    args.format.show(&explanation, Explanation::text)
}

fn request(args: &Args, config: &Config) -> Result<GivenRequest> {
    let url = args
        .url
        .split_once("://")
        .filter(|(scheme, _)| !scheme.contains('/'))
        .map_or(&*args.url, |it| it.1);
    let (authority, target) = url.split_at(url.find(['/', '?']).unwrap_or(url.len()));
    ensure!(!url.is_empty(), "expected a URL such as http://example.com/api, or a path");
    let host = args.headers.iter().find(|(name, _)| name.eq_ignore_ascii_case("host"));

    let mut request = GivenRequest {
        peer: Some(args.ip.to_string().into()),
        ..request_with(config, &args.values)?
    };
    let has_body = !args.data.is_empty();
    request.add_header(
        ":method",
        args.method.as_deref().unwrap_or(if has_body { "POST" } else { "GET" }),
    );
    request.add_header(":authority", host.map_or(authority, |(_, value)| value));
    request.add_header(":path", [if target.starts_with('/') { "" } else { "/" }, target].concat());
    args.headers.iter().for_each(|(name, value)| request.add_header(name, &**value));
    if has_body && request.header("content-type").is_none() {
        request.add_header("content-type", "application/x-www-form-urlencoded");
    }
    Ok(request)
}
