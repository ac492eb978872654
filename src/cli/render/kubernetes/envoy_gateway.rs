//! Manifests for Envoy Gateway: the limiter's file in a ConfigMap, an EnvoyProxy with the bridge and
//! the mounts, and an EnvoyPatchPolicy that puts the limiter before the router.
//!
//! An EnvoyExtensionPolicy would not do: a route's own replaces it, and each of its filters has a VM
//! to itself.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexSet;
use serde_json::{Value, json};

use super::flags::Flags;
use super::install::{Component, Install, bridge_listeners, default_limiter, gateway};
use super::names;
use crate::cli::load::PolicyFile;
use crate::cli::render::ecds;
use crate::cli::render::filter::Code;
use crate::cli::render::names::Names;
use crate::cli::render::parts::{Hosting, Parts};
use crate::cli::render::resources::{http2_windows, merge, type_url};
use crate::cli::render::yaml::{note, to_yaml, without_notes};
use crate::config::{Config, Password};

const API: &str = "gateway.envoyproxy.io/v1alpha1";
/// The module's path when its image is mounted as a volume.
const MOUNTED_MODULE: &str = "/slidegate/plugin.wasm";
const POLICY_FOLDER: &str = "/etc/slidegate";
const POLICY_FILE: &str = "slidegate.json";

pub fn manifests(
    install: &Install,
    file: &PolicyFile,
    flags: &Flags,
    wasm: Option<&str>,
) -> Result<Vec<Value>> {
    let module = wasm.unwrap_or(MOUNTED_MODULE);
    let Install { name, namespace } = install;
    let target = names::object("--target", flags.target()?)?;
    let owner = format!("{namespace}/{target}");
    let listeners = flags.listeners.iter().map(|it| names::listener(&owner, it));
    let listeners: IndexSet<_> = listeners.collect::<Result<_>>()?;
    ensure!(
        !listeners.is_empty(),
        "name each listener to limit with --listener, such as --listener https, or under \
         XDSNameSchemeV2, --listener tcp-443"
    );
    let code = Code::File(module.to_owned());
    let parts =
        Parts::new(file, Hosting::Wasm { module: code.clone(), bridge: code }, Names::default())?;

    let config_map = format!("{name}-{namespace}");
    let proxy_namespace = names::short("--proxy-namespace", flags.proxy_namespace())?;
    let deployment = deployment(&file.config, flags, module, &config_map)?;
    let default = default_limiter(&file.config);
    let patches: Value = listeners.iter().flat_map(|it| patches(it, &parts, &default)).collect();
    Ok(vec![
        json!({
            note(""): "The policy. The proxies reload it without closing a connection.",
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": install.metadata(&config_map, proxy_namespace, Component::Bridge),
            "data": { POLICY_FILE: format!("{:#}\n", without_notes(parts.ecds_file())) },
        }),
        json!({
            note(""): "The bridge, Redis and the mounts. Name this in the Gateway's \
                       spec.infrastructure.parametersRef, and wait for the rollout.",
            "apiVersion": API,
            "kind": "EnvoyProxy",
            "metadata": install.metadata(name, namespace, Component::Bridge),
            "spec": {
                note("mergeType"): "Keeps the settings of the GatewayClass's EnvoyProxy.",
                "mergeType": "StrategicMerge",
                "bootstrap": { "type": "Merge", "value": bootstrap(&parts)? },
                "provider": { "type": "Kubernetes", "kubernetes": { "envoyDeployment": deployment } },
            },
        }),
        json!({
            note(""): "The limiter. Apply this last, and delete it first: a pod that starts with it and \
                       without the EnvoyProxy has no listener. Envoy Gateway needs \
                       extensionApis.enableEnvoyPatchPolicy for it.",
            "apiVersion": API,
            "kind": "EnvoyPatchPolicy",
            "metadata": install.metadata(name, namespace, Component::Limiter),
            "spec": { "targetRef": gateway(target), "type": "JSONPatch", "jsonPatches": patches },
        }),
    ])
}

fn bootstrap(parts: &Parts) -> Result<String> {
    let mut bootstrap = json!({});
    if parts.has_bridge() {
        let resources = json!({ "listeners": bridge_listeners(parts), "clusters": parts.clusters });
        merge(&mut bootstrap, json!({ "static_resources": resources }));
    }
    merge(&mut bootstrap, parts.bootstrap_fields());
    let text = to_yaml(&bootstrap);
    ensure!(
        !text.contains("$(") && !text.contains("$$"),
        "Envoy Gateway passes its bootstrap as a container's argument, in which Kubernetes replaces \
         `$(` and `$$`; take them out of --wasm and the `redis` section"
    );
    Ok(text)
}

fn deployment(config: &Config, flags: &Flags, module: &str, config_map: &str) -> Result<Value> {
    let path = Some(Path::new(module)).filter(|path| path.ends_with("plugin.wasm"));
    let folder = (path.and_then(|path| path.parent()?.to_str()))
        .context("the image is mounted as a volume, so --wasm must end in /plugin.wasm")?;
    ensure!(
        folder.starts_with('/') && !Path::new(POLICY_FOLDER).starts_with(folder),
        "--wasm must be absolute, and in a folder of its own, like /slidegate/plugin.wasm"
    );
    let mut container = json!({ "volumeMounts": [
        { "name": "slidegate", "mountPath": folder, "readOnly": true },
        { "name": "slidegate-policy", "mountPath": POLICY_FOLDER, "readOnly": true },
    ]});
    if let Some(secret) = &flags.secret {
        let password = config.redis.as_ref().and_then(|it| it.connection.password.as_ref());
        let Some(Password::Env(variable)) = password else {
            bail!(
                "--secret fills a variable, so it needs `password: {{ env: NAME }}` under `redis`"
            );
        };
        let key = json!({ "name": names::object("--secret", secret)?, "key": "password" });
        merge(
            &mut container,
            json!({ "env": [{ "name": variable, "valueFrom": { "secretKeyRef": key } }] }),
        );
    }
    let volumes = json!([
        {
            note("name"): "Kubernetes before 1.35 drops this, unless its ImageVolume gate is on.",
            "name": "slidegate",
            "image": { "reference": names::image(flags.image()?)? },
        },
        { "name": "slidegate-policy", "configMap": { "name": config_map } },
    ]);
    Ok(json!({ "pod": { "volumes": volumes }, "container": container }))
}

fn patches(listener: &str, parts: &Parts, default: &Value) -> Vec<Value> {
    let add = |place: Value, value: Value| {
        let mut operation = json!({ "op": "add" });
        [place, json!({ "value": value })].into_iter().for_each(|it| merge(&mut operation, it));
        let kind = type_url("envoy.config.listener.v3.Listener");
        json!({ "type": kind, "name": listener, "operation": operation })
    };
    let mut patches = Vec::new();
    // Envoy Gateway's own buffers are far smaller than a body.
    if parts.max_body.is_some() {
        let bytes = parts.buffer_bytes();
        patches.push(add(json!({ "path": "/per_connection_buffer_limit_bytes" }), bytes.into()));
        for (field, size) in http2_windows(bytes).as_object().into_iter().flatten() {
            let place =
                json!({ "jsonPath": "$..http2_protocol_options", "path": format!("/{field}") });
            patches.push(add(place, size.clone()));
        }
    }
    // The reader is not in the ConfigMap, so that it can be in place before a policy that needs it.
    let source = ecds::from_file(&Path::new(POLICY_FOLDER).join(POLICY_FILE));
    let limiter = ecds::subscription(&parts.limiter(), source, Some(default));
    let router = json!({ "jsonPath": "$..http_filters[?(@.name=='envoy.filters.http.router')]" });
    patches.extend(parts.reader().into_iter().chain([limiter]).map(|it| add(router.clone(), it)));
    patches
}
