//! The bodies of requests and responses. No result may depend on the chunks, and serde_json must agree.

use std::rc::Rc;

use fastrand::Rng;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::mutator::pieces;
use crate::body::{
    BodyProblem, BodyValues, Fields, RequestScan, ResponseScan, UnknownUsage, Usage,
};
use crate::canonical::case_folded;
use crate::config::Config;
use crate::testing::config;

/// The attributes that read `key`, and `id` in `user`.
pub const FIELD: &str = "key";
pub const NESTED: &str = "user_id";
/// The guess at a response's prompt.
pub const PROMPT: u64 = 1000;

pub const REQUESTS: &[&[u8]] = &[
    br#"{"key":"a\u00e9\ud83d\ude00\n","user":{"id":-1.5e3,"x":[true,null,{}]},"max_tokens":9}"#,
    br#"[{"user":[{"ID":0}]}, "key", false]"#,
    b"\xef\xbb\xbf {\"n\" : 2 ,\r\n\"messages\":[{\"images\":[\"AA==\"]}]}",
    b"key=a+b%21&user%5Bid%5D=7;x=1&key_again=c",
];
pub const RESPONSES: &[&[u8]] = &[
    b": ping\r\n\r\nevent: x\r\ndata: {\"delta\":\"a\\\"b\"}\r\n\r\ndata:{\"usage\":\ndata:{\"output_tokens\":3},\"cost\":2}\n\ndata: [DONE]\n\n",
    b"{\"response\":\"hi\",\"cost\":null}\n{\"prompt_eval_count\":7,\"eval_count\":1,\"cost\":\"4\"}\n",
    br#"{"choices":[{"message":{"content":"x"}}],"cost":1.5,"usage":{"total_tokens":9},"error":null}"#,
    br#"{"usageMetadata":{"promptTokensDetails":[{"tokenCount":2,"modality":"AUDIO"}]},"usage":{"iterations":[{"input_tokens":1}]}}"#,
    b"\0\0\0\x3a\0\0\0\x02....ab{\"bytes\":\"eyJldmFsX2NvdW50Ijo1fQ==\"}    ....\0\0\0\x1a\0\0\0\0....{\"cost\":1}....",
];

thread_local! {
    static CONFIG: Rc<Config> = config(
        "body: { max_size: 32KiB }
attributes:
  key: { body: key }
  user_id: { body: [user, id] }
  estimate: { llm: estimate }
  prompt: { llm: prompt }
  cost: { response_body: cost }
  tokens: { llm: total }
policies: []",
    );
    static FIELDS: [Rc<Fields>; 2] = CONFIG.with(|it| [Fields::of_requests(it), Fields::of_responses(it)].map(Rc::new));
}

pub type Found = Result<Option<Vec<u8>>, BodyProblem>;

/// Gives each attribute's value by its name.
pub fn scan_request(headers: &[(&str, &str)], chunks: &[&[u8]]) -> impl Fn(&str) -> Found + use<> {
    let (config, fields) = (CONFIG.with(Rc::clone), FIELDS.with(|it| it[0].clone()));
    let lines =
        |name: &str| headers.iter().filter(|it| it.0 == name).map(|it| it.1.into()).collect();
    let values = RequestScan::new(fields, config.body.max_size, &lines).and_then(|mut scan| {
        chunks.iter().try_for_each(|chunk| scan.feed(chunk))?;
        Ok(scan.finish())
    });
    let values = values.unwrap_or_else(BodyValues::from);
    move |name| Ok(values.get(config.attributes.find(name).unwrap())?.map(<[u8]>::to_vec))
}

/// Its usage, and its field `cost`.
pub fn scan_response(
    status: Option<u16>,
    chunks: &[&[u8]],
) -> (Result<Usage, UnknownUsage>, Option<String>) {
    let mut scan = ResponseScan::new(FIELDS.with(|it| it[1].clone()));
    chunks.iter().for_each(|chunk| scan.feed(chunk));
    let cost = scan.fields().next().map(|(_, text)| String::from_utf8_lossy(text).into_owned());
    (scan.usage(status, PROMPT), cost)
}

/// The values at a path, but for nulls.
fn values_at<'a>(node: &'a Value, path: &[&str]) -> Vec<&'a Value> {
    match (node, path) {
        (Value::Array(items), _) => items.iter().flat_map(|item| values_at(item, path)).collect(),
        (Value::Null, _) => Vec::new(),
        (_, []) => vec![node],
        (_, [first, rest @ ..]) => (node.as_object().into_iter().flatten())
            .filter(|(name, _)| case_folded(name.as_bytes()) == first.as_bytes())
            .flat_map(|(_, value)| values_at(value, rest))
            .collect(),
    }
}

/// Unless the body is refused, the limiter must see just what the upstream does.
pub fn assert_agrees(document: &Value, name: &str, found: &Found) {
    match (found, &values_at(document, &name.split('_').collect::<Vec<_>>())[..]) {
        (Err(_), _) | (Ok(None), []) => {}
        (Ok(Some(text)), [Value::String(expected)]) => assert_eq!(text, expected.as_bytes()),
        (Ok(Some(text)), [expected]) => {
            let found: Value = serde_json::from_slice(text).unwrap();
            assert!(
                found == **expected
                    || found.as_f64().is_some_and(|it| Some(it) == expected.as_f64()),
                "{found} for {expected}"
            );
        }
        (_, expected) => panic!("{found:?} for {expected:?}"),
    }
}

pub fn request(input: &[u8], rng: &mut Rng) {
    let kind = rng
        .choice(["application/json", "application/x-www-form-urlencoded", "text/plain"])
        .unwrap();
    let [whole, cut] =
        [vec![input], pieces(input, rng)].map(|it| scan_request(&[("content-type", kind)], &it));
    for name in [FIELD, NESTED, "estimate"] {
        assert_eq!(whole(name), cut(name));
    }
    let is_plain = input.len() <= 1024
        && input.iter().find(|it| !b" \t\r\n".contains(it)).is_some_and(u8::is_ascii);
    if kind.ends_with("json") && is_plain {
        let is_valid = serde_json::from_slice::<IgnoredAny>(input).is_ok();
        assert_eq!(whole(FIELD) != Err(BodyProblem::BrokenJson), is_valid);
        if let Ok(document) = serde_json::from_slice(input) {
            [FIELD, NESTED]
                .into_iter()
                .for_each(|name| assert_agrees(&document, name, &whole(name)));
        }
    }
}

pub fn response(input: &[u8], rng: &mut Rng) {
    let status = rng.choice([None, Some(200), Some(500)]).unwrap();
    assert_eq!(scan_response(status, &[input]), scan_response(status, &pieces(input, rng)));
}
