//! The alert rules and the dashboard, against promtool and what Envoy really exposes.

use regex::Regex;
use serde_json::{Value, json};

use crate::per_user;
use crate::support::*;

fn promtool(arguments: &[&str]) {
    Output::of(program("PROMTOOL", "promtool").args(arguments).current_dir(project("monitoring")))
        .ok();
}

fn queries(node: &Value) -> Vec<String> {
    match node {
        Value::Array(items) => items.iter().flat_map(queries).collect(),
        Value::Object(fields) if fields.contains_key("expr") => {
            vec![node["expr"].as_str().unwrap().to_owned()]
        }
        Value::Object(fields) => fields.values().flat_map(queries).collect(),
        _ => Vec::new(),
    }
}

#[test]
fn the_alerts_fire_when_they_should() {
    promtool(&["test", "rules", "alerts.test.yaml"]);
}

#[test]
fn every_query_is_valid_and_names_only_metrics_and_labels_that_exist() {
    let dashboard = queries(&serde_json::from_str(&read("monitoring/dashboard.json")).unwrap());
    assert!(dashboard.len() >= 6);
    let all = [dashboard, queries(&yaml(&read("monitoring/alerts.yaml")))].concat();
    let rules: Vec<_> = all
        .iter()
        .map(|it| json!({ "record": "q", "expr": it.replace("$__rate_interval", "1m") }))
        .collect();
    promtool(&[
        "check",
        "rules",
        PolicyFile::new(json!({ "groups": [{ "name": "all", "rules": rules }] }).to_string())
            .path(),
    ]);

    // One of each outcome that the queries select.
    let mut redis = Redis::start();
    let shadow =
        "}, { id: trial, shadow: true, rules: [{ segment: [], limit: 0, ban: 1m, settle: 1 },
        { segment: [ip], algorithm: in_flight, limit: 9 }] }]";
    let envoy = Envoy::start(
        &(redis.section("timeout: 5s")
            + &per_user(1, "1m").replace("] }]", &format!("] {shadow}"))),
    );
    envoy.statuses::<2>("alice");
    redis.process.kill();
    envoy.statuses::<2>("bob");
    let exposed = envoy.admin("/stats/prometheus");

    let metric = Regex::new(r"slidegate_\w+").unwrap();
    let labels = Regex::new(r#"by \(([\w, ]+)\)|(\w+)=~?"([^"]*)""#).unwrap();
    for query in &all {
        let names: Vec<_> =
            metric.find_iter(query).map(|name| format!("{}{{", name.as_str())).collect();
        let series: Vec<_> =
            exposed.lines().filter(|line| names.iter().any(|it| line.starts_with(it))).collect();
        let series = series.join("\n");
        assert!(!names.is_empty(), "{query}");
        names.iter().for_each(|name| assert_contains(&series, name));
        for found in labels.captures_iter(query) {
            let grouped = found.get(1).into_iter().flat_map(|it| it.as_str().split(", "));
            grouped
                .filter(|label| *label != "instance")
                .for_each(|it| assert_contains(&series, &format!("{it}=\"")));
            if let (Some(label), Some(values)) = (found.get(2), found.get(3)) {
                values.as_str().split('|').for_each(|it| {
                    assert_contains(&series, &format!("{}=\"{it}\"", label.as_str()))
                });
            }
        }
    }
}
