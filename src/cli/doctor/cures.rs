//! The advice that depends on who runs the Envoy.

use super::dump::Proxy;

const RENDER_AGAIN: &str = "Render the manifests again, and apply them";

pub fn no_limiter(proxy: Proxy) -> &'static str {
    match proxy {
        Proxy::Waypoint => {
            "Apply what `slidegate render --for istio` prints, with this waypoint's Gateway as \
             --target and its --namespace. A waypoint ignores manifests that select it by labels"
        }
        Proxy::Sidecar | Proxy::IstioGateway => {
            "Apply what `slidegate render --for istio` prints, with a --target and a \
             --namespace that select this pod. If this needs none, name the others with --listener"
        }
        Proxy::Other => {
            "Add what `slidegate render` prints: on Envoy Gateway, with a --listener for this one. If \
             it needs none, name the others with --listener"
        }
    }
}

pub fn switched_off(proxy: Proxy) -> &'static str {
    match proxy.is_istio() {
        true => "Take `disabled` out of the EnvoyFilter that sets it",
        false => "Take out `disabled`, or on Envoy Gateway, install with `slidegate render`",
    }
}

pub fn missing_path(proxy: Proxy) -> &'static str {
    match proxy.is_istio() {
        true => "the pod lacks a mount, or Istio's agent has deleted the module: restart the pod",
        false => {
            "the pod lacks a mount: on Envoy Gateway, the Gateway must name slidegate's EnvoyProxy"
        }
    }
}

pub fn no_bridge(proxy: Proxy) -> &'static str {
    match proxy.is_istio() {
        true => {
            "Run `slidegate render --for istio` again, and apply both of its EnvoyFilters; if you have, \
             the proxy's log says why it lacks this part"
        }
        false => {
            "Apply all that `slidegate render` prints; if you have, Envoy's log says why it lacks \
             this part"
        }
    }
}

pub fn tunnel(proxy: Proxy) -> &'static str {
    match proxy.is_istio() {
        true => RENDER_AGAIN,
        false => "Keep it only on the listener that the tunnels lead to",
    }
}

pub fn forged_ip(proxy: Proxy) -> &'static str {
    match proxy {
        Proxy::Sidecar | Proxy::Waypoint => RENDER_AGAIN,
        Proxy::IstioGateway | Proxy::Other => {
            "Add the network_filters of `slidegate render --for snippets`, or set use_remote_address \
             in the connection manager"
        }
    }
}

pub fn proxy_100_continue(proxy: Proxy) -> &'static str {
    match proxy.is_istio() {
        true => "Set ENABLE_100_CONTINUE_HEADERS=false on istiod",
        false => "Turn it off in the connection manager",
    }
}
