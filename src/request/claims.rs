//! The claims that Envoy's `jwt_authn` filter has verified.

use super::view::Request;
use crate::order::sort;

/// Each provider keeps its token's payload under a key of this filter's metadata.
pub const JWT_FILTER: &str = "envoy.filters.http.jwt_authn";

/// The claim's items, from the provider with this `metadata_key`, or else from each provider.
pub fn claims(
    request: &dyn Request,
    metadata_key: Option<&str>,
    names: &[String],
) -> Vec<Vec<Vec<u8>>> {
    let claim = |key: &str| {
        let path = ["metadata", "filter_metadata", JWT_FILTER, key].into_iter();
        request.property(&path.chain(names.iter().map(String::as_str)).collect::<Vec<_>>())
    };
    let mut keys =
        metadata_key.map_or_else(|| request.metadata_keys(JWT_FILTER), |key| vec![key.into()]);
    sort(&mut keys);
    keys.iter().filter_map(|key| str::from_utf8(key).ok()).map(claim).collect()
}
