//! `NAME=VALUE` arguments.

use anyhow::{Result, anyhow, ensure};

use crate::canonical::address;
use crate::config::{Attribute, AttributeId, Config};
use crate::request::GivenRequest;

pub fn name_and_value(argument: &str) -> Result<(String, String), &'static str> {
    let (name, value) =
        argument.split_once('=').ok_or("expected NAME=VALUE, such as user=alice")?;
    Ok((name.to_owned(), value.to_owned()))
}

/// A request of which only these attributes are known. The items of a list are given one by one.
pub fn request_with(config: &Config, pairs: &[(String, String)]) -> Result<GivenRequest> {
    let mut request = GivenRequest::default();
    for (name, value) in pairs {
        let id = config.attributes.find(name).map_err(|problem| anyhow!(problem))?;
        let is_bad_ip = id == AttributeId::IP && address(value.as_bytes()).is_none();
        ensure!(!is_bad_ip, "expected an IP address, found {value:?}");
        let is_new = request.values.iter().all(|(earlier, _)| *earlier != id);
        let can_be_list = config.attributes.get(id).is_some_and(Attribute::can_be_list);
        ensure!(is_new || can_be_list, "{name} is given twice, and cannot be a list");
        request.add_value(id, value.clone().into());
    }
    Ok(request)
}
