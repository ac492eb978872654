//! Envoy's configuration changes, with requests in flight.

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::*;
use crate::{LIMIT, RULES, assert_recovers, used};

/// Gives Envoy one resource through file-based discovery.
struct Discovery(TempDir, Value);

impl Discovery {
    fn source(&self) -> Value {
        json!({ "path_config_source": { "path": self.0.path().join("resources.json") } })
    }

    fn publish(&self, limit: u64) {
        let resources = json!({ "version_info": limit.to_string(), "resources": [self.1] });
        let draft = self.0.path().join("draft");
        std::fs::write(
            &draft,
            resources.to_string().replace(&LIMIT.to_string(), &limit.to_string()),
        )
        .unwrap();
        std::fs::rename(draft, self.0.path().join("resources.json")).unwrap();
    }
}

/// `extract` takes a resource out of the bootstrap, and makes it come from the given source.
fn survives_replacement(kind: &str, extract: impl FnOnce(&mut Value, Value) -> Value) {
    let redis = Redis::start();
    let mut discovery = Discovery(TempDir::new().unwrap(), Value::Null);
    let builder = EnvoyBuilder::new(&(redis.section(EXACT) + RULES)).workers(2).edit(|bootstrap| {
        bootstrap["node"] = json!({ "id": "test", "cluster": "test" });
        discovery.1 = extract(bootstrap, discovery.source());
        discovery.1["@type"] = format!("type.googleapis.com/envoy.config.{kind}").into();
    });
    discovery.publish(LIMIT);
    let envoy = builder.start();
    let load = Load::on(&envoy);
    for round in 1..=4 {
        redis.process.signal("STOP");
        let mut paused = [envoy.port; 50].map(Client::new);
        paused.iter_mut().for_each(|client| client.send_as("alice"));
        sleep(100);
        discovery.publish(LIMIT + round);
        sleep(500);
        redis.process.signal("CONT");
        assert!(paused.iter_mut().all(|client| client.receive().status == 200));
        eventually("the new limit applies", || envoy.user("bob").limit() == LIMIT + round);
    }
    assert_eq!(used(&envoy, "alice"), 200);
    assert_recovers(&envoy, "bob");
    load.finish(&[200]);
}

#[test]
fn the_filters_configuration_is_replaced() {
    survives_replacement("core.v3.TypedExtensionConfig", |bootstrap, source| {
        let filter = &mut http_filters(bootstrap)[0];
        let discovery =
            json!({ "config_source": source, "type_urls": [filter["typed_config"]["@type"]] });
        std::mem::replace(filter, json!({ "name": "slidegate", "config_discovery": discovery }))
    });
}

#[test]
fn the_listener_is_replaced() {
    survives_replacement("listener.v3.Listener", |bootstrap, source| {
        bootstrap["dynamic_resources"] = json!({ "lds_config": source });
        bootstrap["static_resources"]["listeners"].as_array_mut().unwrap().remove(0)
    });
}

#[test]
fn listeners_are_drained() {
    let redis = Redis::start();
    let envoy = EnvoyBuilder::new(&(redis.section(EXACT) + RULES)).workers(2).start();
    let load = Load::on(&envoy);
    envoy.admin("/drain_listeners?graceful&skip_exit");
    sleep(2000);
    assert_eq!(envoy.user("alice").header("connection"), Some("close"));
    load.finish(&[200]);
    assert_eq!(envoy.metric(&["slidegate_redis_errors_total"]), 0);
}
