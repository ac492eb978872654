//! The manual's examples and links.

use regex::Regex;

use crate::support::*;

fn pages() -> impl Iterator<Item = (std::path::PathBuf, String)> {
    let paths = [files("", "md"), files("docs", "md")].concat();
    paths.into_iter().map(|path| (path.clone(), std::fs::read_to_string(path).unwrap()))
}

/// The manual's other YAML is Envoy's own configuration or a file of cases, and its first line says so.
#[test]
fn every_policy_example_passes_check_and_the_schema() {
    let schema = jsonschema::validator_for(
        &serde_json::from_str(&read("envoy/policy.schema.json")).unwrap(),
    )
    .unwrap();
    let (block, mut checked) = (Regex::new("(?s)```yaml\n(.*?)```").unwrap(), 0);
    for (_, text) in pages() {
        for (_, [example]) in block.captures_iter(&text).map(|it| it.extract()) {
            if let Some(rest) = example.strip_prefix("# Cases for ") {
                let (policy, cases) = (rest.lines().next().unwrap(), PolicyFile::new(example));
                let shown = Output::of(slidegate().args(["test", policy, cases.path()])).ok();
                assert_contains(&text, &shown);
            } else if !example.starts_with("# Envoy") {
                let whole = if example.contains("policies:") {
                    example.to_owned()
                } else {
                    format!("{example}policies: []")
                };
                PolicyFile::new(&whole).run("check").ok();
                schema.validate(&yaml(&whole)).unwrap();
                checked += 1;
            }
        }
    }
    assert!(checked >= 6, "only {checked} examples");
}

#[test]
fn every_link_within_the_project_leads_somewhere() {
    let link = Regex::new(r"\]\(([^):#]+)(?:#([^)]+))?\)").unwrap();
    for (page, text) in pages() {
        for found in link.captures_iter(&text) {
            let target = page.parent().unwrap().join(&found[1]);
            assert!(target.exists(), "{page:?} links to {}", &found[1]);
            if let Some(anchor) = found.get(2) {
                let headings = std::fs::read_to_string(target)
                    .unwrap()
                    .to_lowercase()
                    .replace(' ', "-")
                    .replace('\'', "");
                assert!(
                    headings.contains(&format!("#-{}\n", anchor.as_str())),
                    "{page:?} links to {}",
                    &found[0]
                );
            }
        }
    }
}

#[test]
fn every_source_file_that_the_manual_names_exists() {
    let (name, mut found) = (Regex::new(r"`([a-z_/]+\.(?:rs|lua))`").unwrap(), 0);
    for (page, text) in pages() {
        for (_, [path]) in name.captures_iter(&text).map(|it| it.extract()) {
            let exists = project(path).exists() || project("src").join(path).exists();
            assert!(exists, "{page:?} names {path}");
            found += 1;
        }
    }
    assert!(found > 30, "only {found} names");
}
