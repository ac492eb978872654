//! Puts what the filter needs of a price file of pydantic/genai-prices in the place of `prices.file`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use indexmap::IndexSet;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::document::decoded;
use crate::config::{KINDS, OneOrMany, read_section};

const MAX_FILE_BYTES: u64 = 16 << 20;

#[derive(Deserialize)]
struct Provider {
    id: String,
    /// Set for one that makes its own models.
    model_match: Option<Value>,
    fallback_model_providers: Option<Vec<String>>,
    models: Vec<Model>,
}

#[derive(Deserialize)]
struct Model {
    id: String,
    #[serde(rename = "match")]
    condition: Value,
    /// Rates, or a list of them, each with a `constraint`.
    prices: Value,
}

/// Returns a line for each thing that could not be imported.
pub fn import(tree: &mut Value, policy: &Path) -> Result<Vec<String>> {
    let Some(section) = tree.get_mut("prices").and_then(Value::as_object_mut) else {
        return Ok(Vec::new());
    };
    let Some(file) = section.remove("file") else { return Ok(Vec::new()) };
    let path = policy.with_file_name(file.as_str().context("prices.file: expected a path")?);
    let all = read(&path).with_context(|| format!("prices.file: {}", path.display()))?;
    let providers = choose(&all, section.remove("providers")).context("prices.providers")?;

    let (mut imported, mut notes) = (Vec::new(), Vec::new());
    for provider in providers {
        for model in &provider.models {
            let mut gaps = IndexSet::new();
            imported.extend(model.entries(&mut gaps));
            let name = format!("{}/{}", provider.id, model.id);
            let note = |gap| format!("prices.file: {}: did not import {gap}", name.escape_debug());
            notes.extend(gaps.into_iter().map(note));
        }
    }
    ensure!(!imported.is_empty(), "prices.file: {} has no price to import", path.display());
    section.insert("imported".to_owned(), imported.into());
    Ok(notes)
}

fn read(path: &Path) -> Result<Vec<Provider>> {
    let mut bytes = Vec::new();
    decoded(File::open(path)?).take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "is larger than the limit of 16 MiB");
    serde_json::from_slice(&bytes).context("expected a price file of pydantic/genai-prices, v2")
}

/// In order, and then those whose models they resell.
fn choose(all: &[Provider], written: Option<Value>) -> Result<Vec<&Provider>> {
    let find = |id: &str| all.iter().find(|it| it.id == id);
    let makers = || all.iter().filter(|it| it.model_match.is_some()).map(|it| it.id.clone());
    let mut ids: IndexSet<_> = match written {
        Some(ids) => read_section::<OneOrMany<String>>(&ids)?.into_vec().into_iter().collect(),
        None if makers().next().is_some() => makers().collect(),
        None => all.iter().map(|it| it.id.clone()).collect(),
    };
    for id in ids.clone() {
        let known = || Vec::from_iter(all.iter().map(|it| it.id.as_str())).join(", ");
        let provider =
            find(&id).with_context(|| format!("the file has no {id:?}; it has {}", known()))?;
        ids.extend(provider.fallback_model_providers.iter().flatten().cloned());
    }
    Ok(ids.iter().filter_map(|id| find(id)).collect())
}

type Gaps = IndexSet<String>;

impl Model {
    /// Of the file's prices the last that holds wins, and else the first. Of these, the first that holds.
    fn entries(&self, gaps: &mut Gaps) -> Vec<Value> {
        let names = names(&self.condition, gaps);
        let lone = [json!({ "prices": self.prices })];
        let prices = self.prices.as_array().map_or(&lone[..], Vec::as_slice);
        let entry = |(index, price): (usize, &Value)| {
            let mut entry = match price.get("constraint").filter(|it| index > 0 && !it.is_null()) {
                Some(constraint) => times(constraint).or_else(|| {
                    gaps.insert(format!("the price with the constraint {constraint}"));
                    None
                })?,
                None => Map::new(),
            };
            entry.insert("names".to_owned(), names.clone().into());
            entry.insert("rates".to_owned(), rates(price.get("prices")?, gaps)?);
            (!names.is_empty()).then_some(entry.into())
        };
        prices.iter().enumerate().rev().filter_map(entry).collect()
    }
}

/// As `Imported::names` has them.
fn names(condition: &Value, gaps: &mut Gaps) -> Vec<String> {
    if let Some(alternatives) = condition.get("or").and_then(Value::as_array) {
        return alternatives.iter().flat_map(|it| names(it, gaps)).collect();
    }
    let name = condition.as_object().and_then(|it| it.iter().next()).and_then(|(kind, text)| {
        let text = text.as_str().filter(|it| !it.contains(['*', '#']))?;
        Some(match kind.as_str() {
            "equals" => text.to_lowercase(),
            "starts_with" => format!("{}*", text.to_lowercase()),
            "ends_with" => format!("*{}", text.to_lowercase()),
            "contains" => format!("*{}*", text.to_lowercase()),
            "regex" => name_of_regex(text)?,
            _ => return None,
        })
    });
    gaps.extend(name.is_none().then(|| format!("the names that fit {condition}")));
    Vec::from_iter(name)
}

/// The file's expressions are only text with digits in it, such as `^grok-4\.3-\d{8}$`.
fn name_of_regex(regex: &str) -> Option<String> {
    let (start, regex) = regex.strip_prefix('^').map_or(("*", regex), |rest| ("", rest));
    let (end, regex) = regex.strip_suffix('$').map_or(("*", regex), |rest| ("", rest));
    let (mut name, mut letters) = (String::new(), regex.chars());
    while let Some(letter) = letters.next() {
        match letter {
            '\\' => name.push(match letters.next()? {
                'd' => '#',
                escaped => Some(escaped).filter(char::is_ascii_punctuation)?,
            }),
            '{' => {
                let times: String = letters.by_ref().take_while(|it| *it != '}').collect();
                let repeated = name.pop()?;
                name.extend(std::iter::repeat_n(repeated, times.parse::<u8>().ok()?.into()));
            }
            _ if ".+?()[]|^$".contains(letter) => return None,
            _ => name.push(letter),
        }
    }
    Some([start, &name, end].concat())
}

fn times(constraint: &Value) -> Option<Map<String, Value>> {
    let field = |name| constraint.get(name)?.as_str();
    let seconds = |time: String| Some(time.parse::<jiff::Timestamp>().ok()?.as_second());
    let of_day = |name| Some(seconds(format!("1970-01-02T{}", field(name)?))? % 86_400);
    let (name, value) = match field("start_date") {
        Some(date) => ("since", json!(seconds(format!("{date}T00:00Z"))?.max(0))),
        None => ("daily", json!([of_day("start_time")?, of_day("end_time")?])),
    };
    Some(Map::from_iter([(name.to_owned(), value)]))
}

/// As a model's rates are written in a policy. Nothing if the model would only seem to be free.
fn rates(prices: &Value, gaps: &mut Gaps) -> Option<Value> {
    let (mut rates, mut above) = (Map::new(), BTreeMap::<u64, Map<_, _>>::new());
    let prices = Vec::from_iter(prices.as_object()?.iter().filter(|(_, it)| !it.is_null()));
    for (key, price) in &prices {
        let unit = |field: &str| match field {
            "web_searches" | "requests" => "_kcount",
            _ => "_mtok",
        };
        let Some((field, _)) = KINDS.iter().find(|(it, _)| key.strip_prefix(it) == Some(unit(it)))
        else {
            gaps.insert(format!("the rate {key:?}"));
            continue;
        };
        rates.insert(field.to_string(), price.get("base").unwrap_or(price).clone());
        for tier in price.get("tiers").and_then(Value::as_array).into_iter().flatten() {
            let Some((start, price)) =
                tier.get("start").and_then(Value::as_u64).zip(tier.get("price"))
            else {
                gaps.insert(format!("a price with the tier {tier}"));
                return None;
            };
            above.entry(start).or_default().insert(field.to_string(), price.clone());
        }
    }
    if rates.is_empty() && !prices.is_empty() {
        return None;
    }
    // In the file, tokens without a rate are free, such as the output of an embedding model.
    ["input", "output"].into_iter().for_each(|field| _ = rates.entry(field).or_insert(0.into()));
    rates.extend((!above.is_empty()).then(|| ("above".to_owned(), json!(above))));
    Some(rates.into())
}
