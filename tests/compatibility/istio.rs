//! The release's manifests for Istio: what they get wrong, and the way from them to today's.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::per_user;
use crate::support::*;

const BY_KEY: &str = "attributes: { key: { header: x-key } }
policies: [{ id: api, rules: [{ segment: [key], on_missing: unauthorized, limit: 9, period: 1h }] }]";
const BY_ADDRESS: &str =
    "policies: [{ id: api, rules: [{ segment: [ip], limit: 4, period: 1h }] }]";

/// The statuses of six requests with a right key, whether TCP then passes, and `doctor`'s codes.
fn through_tunnels(
    build: Build,
    mesh: Mesh,
    policies: &str,
) -> ([Option<u16>; 6], bool, Vec<String>) {
    let (redis, pod) = (Redis::start(), Pod::with_module_of(build, mesh));
    let envoy = pod.proxy(&mesh.render_by(build, &(redis.section(EXACT) + policies), "")).start();
    let [alice, _] = pod.callers();
    let statuses = [(); 6].map(|()| alice.status("/", "x-key: k\r\n"));
    let findings = envoy.doctor("--json").findings();
    let codes = findings.iter().map(|it| it.split(' ').next().unwrap().to_owned());
    // Those two depend on the time since the last request, and on the policy.
    let codes = codes.filter(|code| code != "redis" && code != "forged_ip").collect();
    (statuses, alice.is_echoed(), codes)
}

/// It shows that the tunnels of the end-to-end tests can tell right manifests from wrong ones.
#[test]
fn the_releases_fail_in_a_tunnel_where_todays_hold() {
    let [ok, refused] = [200, 429].map(Some);
    for mesh in Mesh::AMBIENT {
        let right = ([ok, ok, ok, ok, refused, refused], true, Vec::new());
        assert_eq!(through_tunnels(Build::Current, mesh, BY_ADDRESS), right);
    }
    for (mesh, policies, statuses, codes) in [
        (Mesh::IstioAmbientSidecar, BY_ADDRESS, [ok, ok, None, None, None, None], &["tunnel"][..]),
        (Mesh::IstioAmbientSidecar, BY_KEY, [None; 6], &["tunnel"]),
        (Mesh::IstioWaypoint, BY_ADDRESS, [None; 6], &["no_bridge", "tunnel"]),
    ] {
        let (got, is_echoed, found) = through_tunnels(Build::Release, mesh, policies);
        assert_eq!((got, is_echoed), (statuses, false), "{mesh:?}: {policies}");
        assert_eq!(found, codes);
    }
}

#[test]
fn an_upgrade_under_load_and_deny_fails_no_request_and_keeps_the_counts_and_the_names_of_the_metrics()
 {
    let (redis, mesh) = (Redis::start(), Mesh::IstioGateway);
    let policy = redis.section(EXACT) + &per_user(3);
    let [old, new] = [Build::Release, Build::Current].map(|it| mesh.render_by(it, &policy, ""));
    let identities =
        |all: &[serde_json::Value]| Vec::from_iter(all.iter().map(|it| it["metadata"].clone()));
    assert_eq!(identities(&old), identities(&new), "the new ones must replace the old");
    let metrics = |envoy: &Envoy| {
        let stats = envoy.admin("/stats?filter=^wasm(custom)?[.]slidegate");
        Vec::from_iter(stats.lines().map(|line| line.split(':').next().unwrap().to_owned()))
    };

    let pod = Pod::new(mesh);
    let (istiod, envoy) = Istiod::start(&pod, pod.proxy(&[]), &old);
    assert_eq!(envoy.statuses("alice"), [200; 2]);
    let before = metrics(&envoy);
    let (old_bridge, is_done) = (&old[..1], AtomicBool::new(false));
    let served = std::thread::scope(|scope| {
        let load = scope.spawn(|| {
            let mut client = Client::new(envoy.port);
            let users = (0..).take_while(|_| !is_done.load(Ordering::Relaxed)).take(100_000);
            Vec::from_iter(users.map(|it| client.user(&format!("load{it}")).status))
        });
        let await_requests = || {
            let so_far = envoy.forwarded();
            eventually("more are served", || envoy.forwarded() > so_far + 50);
        };
        // The changelog's steps, with a copy of the old bridge.
        for manifests in
            [[old_bridge, &new[..1], &old[1..]].concat(), [old_bridge, &new].concat(), new.clone()]
        {
            istiod.push(&envoy, &manifests);
            await_requests();
        }
        is_done.store(true, Ordering::Relaxed);
        load.join().unwrap()
    });
    assert!(served.iter().all(|status| *status == 200), "{served:?}");
    assert_eq!(usage([&redis]).values().sum::<u64>(), 2 + served.len() as u64);
    assert_eq!(envoy.statuses("alice"), [200, 429]);

    let restarted = Istiod::start(&pod, pod.proxy(&[]), &new).1;
    assert_eq!(restarted.statuses("alice"), [429]);
    assert_eq!(metrics(&restarted), before);
    assert!(before.contains(&"wasm.slidegate_bridge.vm_reload".to_owned()), "{before:?}");
}
