//! Manifests for Istio: one EnvoyFilter for the bridge, and one for the limiter.
//!
//! Every filter is an extension configuration, since Istio's agent fetches the module for those.

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::flags::Flags;
use super::install::{Component, Install, bridge_listeners, default_limiter, gateway, idle_filter};
use super::{istio_identity, names};
use crate::cli::load::PolicyFile;
use crate::cli::module::Module;
use crate::cli::render::ecds;
use crate::cli::render::filter::{Code, peer_filter};
use crate::cli::render::names::Names;
use crate::cli::render::parts::{Hosting, Parts};
use crate::cli::render::resources::{http2_windows, merge, type_url};
use crate::cli::render::yaml::note;

/// The context of a sidecar's incoming requests, and of all that a waypoint has.
const INBOUND: &str = "SIDECAR_INBOUND";
/// Where requests come in. A sidecar's outgoing calls have a context of their own.
const INCOMING: [&str; 2] = ["GATEWAY", INBOUND];
/// In ambient mode, the listener that ends tunnels. To it a caller's whole connection is one
/// `CONNECT` request, whose bytes it hands to the listener that sees the real ones.
const TUNNELS: &str = "connect_terminate";
const MANAGER: &str = "envoy.filters.network.http_connection_manager";
/// What Istio leaves a connection with. Its other filters may need that much.
const USUAL_BUFFER_BYTES: u64 = 1 << 20;

pub fn code(flags: &Flags, wasm: Option<&str>, own: Module) -> Result<Code> {
    let Some(place) = wasm else {
        let uri = format!("oci://{}", names::image(flags.image()?)?);
        return Ok(Code::Remote { uri, sha256: None });
    };
    ensure!(!flags.has_image(), "for Istio, --wasm takes the place of --image; pass only one");
    match place.split_once("://") {
        Some(("http" | "https", _)) => {
            let sha256 = Some(hex::encode(Sha256::digest(own.code)));
            Ok(Code::Remote { uri: place.to_owned(), sha256 })
        }
        None if place.starts_with('/') => Ok(Code::File(place.to_owned())),
        _ => bail!(
            "--wasm: expected an absolute path, or an http or https URL; use --image for an image"
        ),
    }
}

pub fn manifests(
    install: &Install,
    file: &PolicyFile,
    flags: &Flags,
    code: &Code,
) -> Result<Vec<Value>> {
    let names = Names::of_install(install.namespace, install.name);
    let mut parts =
        Parts::new(file, Hosting::Wasm { module: code.clone(), bridge: code.clone() }, names)?;
    if let Some(identity) = &flags.redis_identity {
        istio_identity::apply(&mut parts, &file.config, identity)?;
    }
    let selector = match flags.target()? {
        labels if labels.contains('=') => {
            json!({ "workloadSelector": { "labels": names::labels(labels)? } })
        }
        name => json!({ "targetRefs": [gateway(names::object("--target", name)?)] }),
    };
    let envoy_filter = |name: &str, component: Component, why: String, patches: Vec<Value>| {
        let mut spec = selector.clone();
        merge(&mut spec, json!({ "configPatches": patches }));
        json!({
            note(""): why,
            "apiVersion": "networking.istio.io/v1alpha3",
            "kind": "EnvoyFilter",
            "metadata": install.metadata(name, install.namespace, component),
            "spec": spec,
        })
    };
    let source = source_advice(code);
    let bridge = parts.has_bridge().then(|| {
        let why = format!("The bridge and Redis. Apply this first, and delete it last. {source}");
        envoy_filter(install.name, Component::Bridge, why, bridge_patches(&parts))
    });
    let limiter = envoy_filter(
        &format!("{}-limiter", install.name),
        Component::Limiter,
        format!("The limiter. {source}"),
        limiter_patches(&parts, &default_limiter(&file.config)),
    );
    let mut manifests: Vec<_> = bridge.into_iter().chain([limiter]).collect();
    // The bridge's if there is one, since a priority also moves a limiter among the filters.
    if let Some(first) = manifests.first_mut().filter(|_| parts.max_body.is_some()) {
        raise_buffers(first, parts.buffer_bytes().max(USUAL_BUFFER_BYTES));
    }
    Ok(manifests)
}

fn source_advice(code: &Code) -> String {
    match code {
        Code::File(path) => format!("Mount the module at {path:?} in the proxy's container first."),
        Code::Remote { sha256: Some(_), .. } => {
            "The URL must need no credentials, and serve what `slidegate module` writes.".into()
        }
        _ => "The image must need no credentials, since an EnvoyFilter gets no pull secret.".into(),
    }
}

fn patch(kind: &str, matching: Value, operation: &str, value: Value) -> Value {
    let mut patch = json!({ "applyTo": kind });
    if !matching.is_null() {
        merge(&mut patch, json!({ "match": matching }));
    }
    merge(&mut patch, json!({ "patch": { "operation": operation, "value": value } }));
    patch
}

fn extension(filter: Value) -> Value {
    patch("EXTENSION_CONFIG", Value::Null, "ADD", ecds::resource(filter))
}

fn subscription(filter: &Value, default: Option<&Value>) -> Value {
    // Without a timeout, a listener waits for its filters however long the pull takes.
    ecds::subscription(filter, json!({ "ads": {}, "initial_fetch_timeout": "0s" }), default)
}

fn bridge_patches(parts: &Parts) -> Vec<Value> {
    let add = |kind, context, value| patch(kind, json!({ "context": context }), "ADD", value);
    let mut listeners = bridge_listeners(parts);
    let filters =
        listeners.iter_mut().filter_map(|it| it.pointer_mut("/filter_chains/0/filters/0"));
    let discovered = |filter: &mut Value| {
        let subscription = subscription(filter, None);
        extension(std::mem::replace(filter, subscription))
    };
    let mut patches: Vec<_> = filters.map(discovered).collect();
    // A waypoint gets a listener whose context is ANY, but no such cluster.
    for context in INCOMING {
        patches.extend(parts.clusters.iter().map(|it| add("CLUSTER", context, it.clone())));
    }
    patches.extend(listeners.into_iter().map(|listener| add("LISTENER", "ANY", listener)));
    patches
}

fn limiter_patches(parts: &Parts, default: &Value) -> Vec<Value> {
    let idle = idle_filter();
    let reader = parts.reader().map(|reader| (reader, &idle));
    let filters: Vec<_> = reader.into_iter().chain([(parts.limiter(), default)]).collect();
    let mut patches: Vec<_> = filters.iter().map(|(it, _)| extension(it.clone())).collect();
    patches.push(peer_patch());
    for context in INCOMING {
        let router = in_manager(&json!("envoy.filters.http.router"));
        patches.extend(filters.iter().map(|(filter, default)| {
            let value = subscription(filter, Some(default));
            patch("HTTP_FILTER", at_filter(context, &router), "INSERT_BEFORE", value)
        }));
    }
    let name = |filter: &Value| filter.get("name").cloned().unwrap_or_default();
    patches.push(out_of_tunnels("NETWORK_FILTER", &json!({ "name": name(&peer_filter()) })));
    patches.extend(
        filters.iter().map(|(it, _)| out_of_tunnels("HTTP_FILTER", &in_manager(&name(it)))),
    );
    patches
}

/// A sidecar or a waypoint takes the last entry of `X-Forwarded-For` for the client. A gateway knows
/// its own.
fn peer_patch() -> Value {
    let place = at_filter(INBOUND, &json!({ "name": MANAGER }));
    patch("NETWORK_FILTER", place, "INSERT_BEFORE", peer_filter())
}

/// Istio cannot match all listeners but one, so this undoes an earlier patch there.
fn out_of_tunnels(kind: &str, filter: &Value) -> Value {
    let listener = json!({ "name": TUNNELS, "filterChain": { "filter": filter } });
    json!({
        note("applyTo"): "Leaves ambient mode's tunnels alone. Keep this after the patch that it undoes.",
        "applyTo": kind,
        "match": { "context": INBOUND, "listener": listener },
        "patch": { "operation": "REMOVE" },
    })
}

fn at_filter(context: &str, filter: &Value) -> Value {
    json!({ "context": context, "listener": { "filterChain": { "filter": filter } } })
}

fn in_manager(http_filter: &Value) -> Value {
    json!({ "name": MANAGER, "subFilter": { "name": http_filter } })
}

/// Istio applies the highest priority last, so of several installs the one that needs most wins.
fn raise_buffers(envoy_filter: &mut Value, bytes: u64) {
    let Some(spec) = envoy_filter.get_mut("spec") else { return };
    let patches = spec.get_mut("configPatches").and_then(Value::as_array_mut).into_iter();
    patches.for_each(|it| it.extend(INCOMING.iter().flat_map(|it| buffer_patches(it, bytes))));
    let why = "The buffers' size, so that no other install on a proxy makes them smaller.";
    merge(spec, json!({ note("priority"): why, "priority": bytes }));
}

fn buffer_patches(context: &str, bytes: u64) -> [Value; 2] {
    let kind = "envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager";
    let listener = json!({
        note("per_connection_buffer_limit_bytes"): "Room for the bodies that the policy reads.",
        "per_connection_buffer_limit_bytes": bytes,
    });
    let manager = json!({
        "name": MANAGER,
        "typed_config": { "@type": type_url(kind), "http2_protocol_options": http2_windows(bytes) },
    });
    [
        patch("LISTENER", json!({ "context": context }), "MERGE", listener),
        patch("NETWORK_FILTER", at_filter(context, &json!({ "name": MANAGER })), "MERGE", manager),
    ]
}
