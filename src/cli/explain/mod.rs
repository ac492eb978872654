//! `slidegate explain`.

mod data;
mod explanation;

use std::net::IpAddr;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::Result;

pub use explanation::Explanation;

use super::described::Described;
use super::given_values::{NamedValue, name_and_value};
use super::load::load;
use super::output::Format;
use crate::config::Config;
use crate::policy::Evaluator;
use crate::time::Timestamp;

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
    #[arg(long = "attr", value_name = "NAME=VALUE", value_parser = name_and_value())]
    values: Vec<NamedValue>,
    #[command(flatten)]
    format: Format,
}

fn header(argument: &str) -> Result<(String, String), &'static str> {
    let (name, value) = argument.split_once(':').ok_or("expected 'Name: value'")?;
    Ok((name.trim().to_owned(), value.trim().to_owned()))
}

pub fn execute(args: &Args) -> Result<String> {
    let config = Rc::new(load(&args.file)?.config);
    let body = (!args.data.is_empty()).then(|| data::read(&args.data, config.body.max_size));
    let described = Described {
        url: args.url.clone(),
        method: args.method.clone(),
        headers: args.headers.clone(),
        ip: args.ip,
        values: args.values.clone(),
        body: body.transpose()?,
    };
    let now = Timestamp(jiff::Timestamp::now().as_millisecond().unsigned_abs());
    args.format.show(&explain(&config, &described, now)?, Explanation::text)
}

/// A price can depend on the time.
pub fn explain(config: &Rc<Config>, described: &Described, time: Timestamp) -> Result<Explanation> {
    let request = described.request(config)?;
    let mut attributes = described.attributes(&request, config);
    attributes.time = time;
    Ok(Explanation::new(&Evaluator::new(config.clone()), attributes))
}
