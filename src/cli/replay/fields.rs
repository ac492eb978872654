//! The named fields of an access log's line, in any of the known formats.

use regex::bytes::Regex;
use serde_json::{Map, Value};

// Groups are named as the fields of a JSON line are. The last line is Istio's addition.
const ENVOY: &str = r#"(?x-u) ^\[(?<time>[^\]]+)\]
    \ "(?<method>[^\ ]+)\ (?<path>.+?)\ [^\ ]+"\ (?<status>\d+)\ .*?\d+\ \d+\ (?<duration>\d+|-)\ (?:\d+|-)
    \ "(?<x_forwarded_for>[^"]*)"\ "(?<user_agent>.*?)"\ "(?<x_request_id>[^"]*)"\ "(?<authority>[^"]*)"\ "[^"]*"
    (?:\ [^\ ]+\ [^\ ]+\ [^\ ]+\ (?<downstream_remote_address>[^\ ]+:\d+|-)\ [^\ ]+\ (?<route_name>[^\ ]+)$)?"#;
const COMBINED: &str = r#"(?x-u) ^(?:(?<authority>[^\ ]+)\ )??(?<remote_addr>[^\ ]+)\ [^\ ]+\ (?<remote_user>[^\ ]+)
    \ \[(?<time>[^\]]+)\]\ "(?<method>[A-Za-z]+)\ (?<path>[^\ ]+)(?:\ [^"]*)?"\ (?<status>\d+)\ [\d-]+
    (?:\ "(?<referer>(?:[^"\\]|\\.)*)"\ "(?<user_agent>(?:[^"\\]|\\.)*)"(?:\ "(?<x_forwarded_for>[^"]*)")?)?"#;

type Fields = Vec<(String, Vec<u8>)>;

pub struct Formats([Regex; 2]);

impl Formats {
    pub fn new() -> Result<Self, regex::Error> {
        Ok(Self([Regex::new(ENVOY)?, Regex::new(COMBINED)?]))
    }

    /// Fails with what is wrong with the line.
    pub fn fields(&self, line: &[u8]) -> Result<Fields, &'static str> {
        match line.first() {
            Some(b'{') => json_fields(line).ok_or("is not valid JSON"),
            _ => self.0.iter().find_map(|it| captured(it, line)).ok_or("is in no known format"),
        }
    }
}

fn captured(format: &Regex, line: &[u8]) -> Option<Fields> {
    let captures = format.captures(line)?;
    let field = |name: &str| Some((name.to_owned(), captures.name(name)?.as_bytes().to_vec()));
    Some(format.capture_names().flatten().filter_map(field).collect())
}

/// A list gives a field for each item. Nested objects are passed over.
fn json_fields(line: &[u8]) -> Option<Fields> {
    let object: Map<String, Value> = serde_json::from_slice(line).ok()?;
    let mut fields = Fields::new();
    for (name, value) in object {
        let items = if let Value::Array(items) = value { items } else { vec![value] };
        fields.extend(items.into_iter().filter_map(|item| match item {
            Value::String(text) => Some((name.clone(), text.into_bytes())),
            Value::Number(_) | Value::Bool(_) => {
                Some((name.clone(), item.to_string().into_bytes()))
            }
            // As in the text formats.
            Value::Null => Some((name.clone(), b"-".to_vec())),
            _ => None,
        }));
    }
    Some(fields)
}
