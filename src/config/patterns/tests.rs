//! Each lookup against a plain scan of the same values.

use std::cell::RefCell;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use proptest::collection::{btree_map, btree_set, vec};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::Listed;
use super::paths::{add_path, with_parent};
use super::template::Template;
use crate::config::{AttributeId, Config, EntryId, PathValue, Source, Subject};
use crate::testing::seeded;

const PATH_PATTERN: &str = "[*]?(/(a|b|ab|[*]|a[*]|[*]b|[*]a[*]|[{]x[}]|[{]y[}])){1,4}";
const PATH: &str = "(/(a|b|ab|ba|[*]|[*]p|)){1,5}";

fn subject(text: &str) -> Subject {
    Subject::new(text.into())
}

/// By the definition: `*` is any text, and in a path `{name}` is one segment.
fn fits(pattern: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> bool {
    match (pattern.as_ref(), value.as_ref()) {
        ([b'*', rest @ ..], value) => {
            (0..=value.len()).any(|skipped| fits(rest, &value[skipped..]))
        }
        ([b'{', _, b'}', rest @ ..], value) => {
            let length = value.iter().take_while(|byte| **byte != b'/').count();
            length > 0 && fits(rest, &value[length..])
        }
        ([one, pattern @ ..], [other, value @ ..]) => one == other && fits(pattern, value),
        (pattern, value) => pattern == value,
    }
}

/// All entries that a search finds, as numbers.
fn found(seek: impl Fn(EntryId) -> Option<EntryId>) -> Vec<usize> {
    let entries = std::iter::successors(seek(EntryId::FIRST), |entry| seek(entry.plus(1)));
    entries.map(|entry| entry.offset_from(EntryId::FIRST)).collect()
}

fn scanned<T>(entries: &[Vec<T>], holds: impl Fn(&T) -> bool) -> Vec<usize> {
    (0..entries.len()).filter(|index| entries[*index].iter().any(&holds)).collect()
}

fn listed<T>(entries: &[Vec<T>], add: impl Fn(&Listed, &T, EntryId)) -> Listed {
    let listed = Listed::new(false);
    for (index, values) in entries.iter().enumerate() {
        values.iter().for_each(|value| add(&listed, value, EntryId::FIRST.plus(index)));
    }
    listed.finish();
    listed
}

/// Few bits vary, so that many lie inside each other. The two families start with the same bytes.
fn network() -> impl Strategy<Value = IpNet> {
    (any::<bool>(), any::<u128>(), 0..=128_u8).prop_map(|(is_ipv4, bits, length)| {
        let bits = bits & 0x8100_4001_0000_0001_0000_0000_0000_0001;
        match is_ipv4 {
            true => IpNet::new(Ipv4Addr::from((bits >> 96) as u32).into(), length / 4).unwrap(),
            false => IpNet::new(Ipv6Addr::from(bits).into(), length).unwrap(),
        }
    })
}

fn limit_by(attribute: &str, keys: impl IntoIterator<Item = String>) -> Config {
    let cases: Value = keys.into_iter().map(|key| (key, 1)).collect();
    let limit = json!({ "by": attribute, "cases": cases, "default": 1 });
    let policy = json!({ "id": "p", "rules": [{ "segment": [], "limit": limit, "period": 1 }] });
    Config::from_tree(&json!({ "policies": [policy] })).unwrap()
}

fn case_of(config: &Config, value: &str, ip: Option<IpAddr>) -> Option<String> {
    let cases = config.rules[0].cases()[0];
    cases.find(&subject(value), ip).map(|case| String::from_utf8(cases.keys[case].clone()).unwrap())
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn wildcards(entries in vec(vec("[ab]{0,3}([*]([ab]{0,3}|a{4,5}b?)){1,4}", 1..4), 1..12), values in vec("[ab*t]{0,2}(a|b|aaaa){0,8}", 6)) {
        let listed = listed(&entries, |listed, it, entry| listed.add_pattern(it.as_bytes(), false, entry));
        for value in &values {
            let item = subject(value);
            assert_eq!(found(|from| listed.seek(&item, from)), scanned(&entries, |it| fits(it, value)), "{value}");
        }
    }

    #[test]
    fn paths(entries in vec(vec(PATH_PATTERN, 1..4), 1..12), paths in vec(PATH, 6)) {
        let listed = listed(&entries, |listed, it, entry| add_path(listed, it.as_bytes(), entry));
        for path in &paths {
            let item = subject(path);
            assert_eq!(found(|from| listed.seek(&item, from)), scanned(&entries, |it| fits(it, path)), "{path}");
        }
    }

    #[test]
    fn networks(entries in vec(vec(network(), 1..4), 1..12), asked in vec(network(), 6)) {
        let listed = listed(&entries, |listed, it, entry| listed.add_network(*it, entry));
        for asked in asked.into_iter().flat_map(|it| [it, it.addr().into()]) {
            assert_eq!(found(|from| listed.seek_network(asked, from)), scanned(&entries, |it| it.contains(&asked)), "{asked}");
        }
    }

    #[test]
    fn the_first_template_that_fits_wins(mut templates in vec(PATH_PATTERN, 1..8), paths in vec(PATH, 6)) {
        templates.iter_mut().for_each(|it| *it = it.replacen("{x}", "{own}", 1));
        let attributes = json!({ "earlier": { "path": "/*" }, "own": { "path": templates } });
        let config = Config::from_tree(&json!({ "attributes": attributes, "except": { "path": "*" }, "policies": [] })).unwrap();
        let attribute = config.attributes.get(config.attributes.find("own").unwrap()).unwrap();
        let [Source::Path(own)] = attribute.sources() else { panic!() };
        for path in paths.iter().map(|path| subject(path)) {
            let expected = templates.iter().find_map(|written| {
                let fit = with_parent(written.as_bytes()).find_map(|it| Template::new(it).fit(&path, "own"))?;
                Some(fit.ok_or(written.as_bytes()))
            });
            let found = own.values(&path, "own").next().map(|value| match value {
                PathValue::Segment(index) => Ok(index),
                PathValue::Template(written) => Err(written),
            });
            assert_eq!(found, expected);
        }
    }

    #[test]
    fn an_exact_case_wins_then_the_longest_then_the_first(keys in btree_set("[ab*]{1,4}", 1..12), values in vec("[ab]{1,4}", 6)) {
        let config = limit_by("route", keys.clone());
        for value in &values {
            let fitting = keys.iter().rev().filter(|key| fits(key, value));
            let expected = fitting.max_by_key(|key| (*key == value, key.len()));
            assert_eq!(case_of(&config, value, None).as_ref(), expected);
        }
    }

    #[test]
    fn the_smallest_network_wins_then_the_first(networks in vec(network(), 1..12), asked in vec(network(), 6)) {
        let config = limit_by("ip", networks.iter().map(IpNet::to_string));
        for ip in asked.iter().map(IpNet::addr) {
            let fitting = networks.iter().filter(|it| it.contains(&ip));
            let expected = fitting.map(|it| (u8::MAX - it.prefix_len(), it.to_string())).min();
            assert_eq!(case_of(&config, &ip.to_string(), Some(ip)), expected.map(|it| it.1));
        }
    }

    /// An attribute that is asked about needlessly could get a request refused as ambiguous.
    #[test]
    fn a_matcher_finds_the_first_alternative_and_asks_what_a_scan_does(
        alternatives in vec(btree_map("[abc]", vec("[0-4]", 1..3), 1..4), 1..20),
        values in ["[0-5]", "[0-5]", "[0-5]"],
    ) {
        let attributes = json!({ "a": { "header": "a" }, "b": { "header": "b" }, "c": { "header": "c" } });
        let config = Config::from_tree(&json!({ "attributes": attributes, "except": alternatives, "policies": [] })).unwrap();
        let (table, asked) = (&config.attributes, RefCell::new(Vec::new()));
        let ask = |id: AttributeId| {
            AttributeId::add_new(&mut asked.borrow_mut(), &[id]);
            &values[usize::from(table.name(id).as_bytes()[0] - b'a')]
        };
        let found = config.except.find(&|id, from| table.listed(id).seek(&subject(ask(id)), from));
        let found = (found.map(|it| it.id.offset_from(EntryId::FIRST)), asked.take());
        let expected = alternatives.iter().position(|conditions| {
            conditions.iter().all(|(name, listed)| listed.contains(ask(table.find(name).unwrap())))
        });
        assert_eq!(found, (expected, asked.take()));
    }
}
