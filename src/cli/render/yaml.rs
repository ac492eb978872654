//! YAML with comments, from a JSON tree. A string stays a string whatever it holds.
//!
//! People copy parts of this output by its comments. `serde-saphyr` can write comments too, but only
//! between a key and its value and on one unwrapped line, so it is used just for reading.

use serde_json::Value;

const WIDTH: usize = 100;
/// Starts the key of a comment. No key of a valid policy holds NUL.
const NOTE: char = '\0';

/// A key whose value is a comment on the field `name`, which comes next.
pub fn note(name: &str) -> String {
    format!("{NOTE}{name}")
}

pub fn without_notes(node: Value) -> Value {
    match node {
        Value::Array(items) => items.into_iter().map(without_notes).collect(),
        Value::Object(fields) => (fields.into_iter().filter(|(key, _)| !key.starts_with(NOTE)))
            .map(|(key, value)| (key, without_notes(value)))
            .collect(),
        scalar => scalar,
    }
}

pub fn to_yaml(document: &Value) -> String {
    block(document, 0).into_iter().map(|line| line + "\n").collect()
}

/// The lines of a list or a map that will be indented by `depth` columns.
fn block(node: &Value, depth: usize) -> Vec<String> {
    let indented = |lines: Vec<String>| lines.into_iter().map(|line| format!("  {line}"));
    let mut lines = Vec::new();
    for item in node.as_array().into_iter().flatten() {
        let mut inner =
            flow(item, depth + 2).map_or_else(|| block(item, depth + 2), |line| vec![line]);
        lines.extend(inner.drain(..inner.iter().take_while(|line| line.starts_with('#')).count()));
        lines.extend(inner.drain(..1).map(|first| format!("- {first}")));
        lines.extend(indented(inner));
    }
    for (key, value) in node.as_object().into_iter().flatten() {
        let (name, text) = (scalar(key), value.as_str().unwrap_or_default());
        if key.starts_with(NOTE) {
            lines.extend(wrapped(text, WIDTH - depth - 2).map(|line| format!("# {line}")));
        } else if is_block_text(text) {
            lines.push(format!("{name}: |"));
            lines.extend(indented(text.lines().map(str::to_owned).collect()));
        } else if let Some(line) = flow(value, depth + name.len() + 2) {
            lines.push(format!("{name}: {line}"));
        } else {
            lines.push(format!("{name}:"));
            lines.extend(indented(block(value, depth + 2)));
        }
    }
    lines
}

/// The node on one line, if it fits or cannot be broken.
fn flow(node: &Value, column: usize) -> Option<String> {
    let joined = |parts: Option<Vec<String>>| parts.map(|parts| parts.join(", "));
    let line = match node {
        Value::String(text) => return Some(scalar(text)),
        Value::Array(items) if items.is_empty() => return Some("[]".to_owned()),
        Value::Object(fields) if fields.is_empty() => return Some("{}".to_owned()),
        Value::Array(items) => {
            format!("[{}]", joined(items.iter().map(|it| flow(it, column)).collect())?)
        }
        Value::Object(fields) => {
            let field = |(key, value): (&String, &Value)| {
                let is_inline =
                    !key.starts_with(NOTE) && !value.as_str().is_some_and(is_block_text);
                Some(format!("{}: {}", scalar(key), flow(value, column).filter(|_| is_inline)?))
            };
            format!("{{ {} }}", joined(fields.iter().map(field).collect())?)
        }
        other => return Some(other.to_string()),
    };
    (column + line.len() <= WIDTH).then_some(line)
}

fn is_block_text(text: &str) -> bool {
    let is_plain_line =
        |line: &str| !line.is_empty() && line.bytes().all(|byte| (b' '..=b'~').contains(&byte));
    !text.starts_with(' ')
        && text.strip_suffix('\n').is_some_and(|text| text.split('\n').all(is_plain_line))
}

fn scalar(text: &str) -> String {
    const RESERVED: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    let is_plain = text.starts_with(|first: char| first.is_ascii_alphabetic() || first == '/')
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._/-".contains(&byte))
        && !RESERVED.iter().any(|word| text.eq_ignore_ascii_case(word));
    if is_plain {
        return text.to_owned();
    }
    let escaped = text.chars().map(|letter| match letter {
        '"' | '\\' => format!("\\{letter}"),
        ' '..='~' => letter.to_string(),
        _ => format!("\\U{:08x}", u32::from(letter)),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

fn wrapped(text: &str, width: usize) -> impl Iterator<Item = String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < width => line.extend([" ", word]),
            _ => lines.push(word.to_owned()),
        }
    }
    lines.into_iter()
}
