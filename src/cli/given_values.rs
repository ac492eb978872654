//! `NAME=VALUE` arguments.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use anyhow::{Result, anyhow, ensure};
use clap::builder::{OsStringValueParser, TypedValueParser};

use crate::canonical::{address, split_once};
use crate::config::{Attribute, AttributeId, Config};
use crate::request::GivenRequest;

/// A client can send a value that is not UTF-8.
pub type NamedValue = (String, Vec<u8>);

pub fn name_and_value() -> impl TypedValueParser<Value = NamedValue> {
    OsStringValueParser::new().try_map(|argument: OsString| {
        match split_once(&argument.into_vec(), b'=') {
            (name, Some(value)) => Ok((String::from_utf8_lossy(name).into_owned(), value.to_vec())),
            (_, None) => Err("expected NAME=VALUE, such as user=alice"),
        }
    })
}

/// A request of which only these attributes are known. The items of a list are given one by one.
pub fn request_with(config: &Config, pairs: &[NamedValue]) -> Result<GivenRequest> {
    let mut request = GivenRequest::default();
    for (name, value) in pairs {
        let id = config.attributes.find(name).map_err(|problem| anyhow!(problem))?;
        // `top` shows the network that a counter is for, and any of its addresses picks that counter.
        let value = if id == AttributeId::IP { split_once(value, b'/').0 } else { value };
        let is_bad_ip = id == AttributeId::IP && address(value).is_none();
        ensure!(!is_bad_ip, "expected an IP address, found \"{}\"", value.escape_ascii());
        let is_new = request.values.iter().all(|(earlier, _)| *earlier != id);
        let can_be_list = config.attributes.get(id).is_some_and(Attribute::can_be_list);
        ensure!(is_new || can_be_list, "{name} is given twice, and cannot be a list");
        request.add_value(id, value.into());
    }
    Ok(request)
}
