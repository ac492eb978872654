//! `NAME=VALUE` arguments.

use anyhow::{Result, anyhow, ensure};

use crate::canonical::address;
use crate::config::{AttributeId, Config};
use crate::request::GivenRequest;

pub fn name_and_value(argument: &str) -> Result<(String, String), &'static str> {
    let (name, value) =
        argument.split_once('=').ok_or("expected NAME=VALUE, such as user=alice")?;
    Ok((name.to_owned(), value.to_owned()))
}

/// A request of which only these attributes are known.
pub fn request_with(config: &Config, pairs: &[(String, String)]) -> Result<GivenRequest> {
    let mut request = GivenRequest::default();
    for (name, value) in pairs {
        let id = config.attributes.find(name).map_err(|problem| anyhow!(problem))?;
        let is_bad_ip = id == AttributeId::IP && address(value.as_bytes()).is_none();
        ensure!(!is_bad_ip, "expected an IP address, found {value:?}");
        ensure!(request.values.iter().all(|(earlier, _)| *earlier != id), "{name} is given twice");
        request.values.push((id, value.clone().into()));
    }
    Ok(request)
}
