//! JSON and forms, as clients send them and as clients try to hide a field in them.

use proptest::prelude::*;
use serde_json::{Value, json};

use super::under_every_split;
use crate::body::BodyProblem::{self, *};
use crate::fuzzing::bodies::{FIELD, NESTED, assert_agrees, scan_request};
use crate::testing::seeded;

const JSON: &str = "application/json";
const FORM: &str = "application/x-www-form-urlencoded";
const ESTIMATE: &str = "estimate";

#[track_caller]
fn read_with(
    headers: &[(&str, &str)],
    body: impl AsRef<[u8]>,
    name: &str,
) -> Result<Option<String>, BodyProblem> {
    under_every_split(body.as_ref(), |chunks| {
        let value = scan_request(headers, chunks)(name)?;
        Ok(value.map(|it| String::from_utf8_lossy(&it).into_owned()))
    })
}

#[track_caller]
fn read(kind: &str, body: impl AsRef<[u8]>, name: &str) -> Result<Option<String>, BodyProblem> {
    read_with(&[("content-type", kind)], body, name)
}

#[test]
fn every_spelling_of_a_field_gives_its_value_whatever_the_type_says() {
    for body in [
        r#"{"key":"é😀"}"#,
        r#" { "a" : [ { } , [ ] , -1.5e+3 , true ] , "KEY" : "\u00e9\ud83d\ude00" } "#,
        r#"{"\u006bey":"é😀"}"#,
        "\u{feff}{\"\u{212a}ey\":\"é😀\"}\r\n",
    ] {
        for kind in [JSON, FORM, "text/plain", "application/json; charset=\"UTF-8\"", ""] {
            assert_eq!(read(kind, body, FIELD), Ok(Some("é😀".into())), "{body} as {kind}");
        }
    }
    for body in [
        "key=a+b",
        "x=1&&%4Bey=a%20b&key_again=c&keys=d",
        "+key%00x=a b",
        "\u{feff}key=a+b",
        "%5Bkey]=a+b",
    ] {
        for kind in [FORM, "text/plain", ""] {
            assert_eq!(read(kind, body, FIELD), Ok(Some("a b".into())), "{body} as {kind}");
        }
    }
    for body in [
        r#"{"user":{"id":7}}"#,
        r#"{"user":{"id":70e-1}}"#,
        r#"{"user":{"id":"7"}}"#,
        "user[id]=7",
        "user.id=7",
    ] {
        assert_eq!(read(FORM, body, NESTED), Ok(Some("7".into())), "{body}");
    }
    assert_eq!(
        read(JSON, r#"{"key":"\ud83dx\ude00"}"#, FIELD),
        Ok(Some("\u{fffd}x\u{fffd}".into()))
    );
    assert_eq!(read(FORM, "a=1;b=2&key=a%3Bb=c", FIELD), Ok(Some("a;b=c".into())));
}

#[test]
fn text_that_a_client_wrote_is_no_field() {
    let long = json!({ "prompt": "x".repeat(9000) }).to_string();
    for body in [
        "",
        " \n",
        "{}",
        "7",
        r#"{"key":null}"#,
        r#"{"a":{"key":1},"b":"key"}"#,
        r#"{"a":"\",\"key\":\"x"}"#,
        &long,
    ] {
        for kind in [JSON, FORM] {
            assert_eq!(read(kind, body, FIELD), Ok(None), "{body} as {kind}");
        }
    }
    for kind in [JSON, "text/plain"] {
        assert_eq!(read(kind, r#"{"url":"/?a=1&key=x"}"#, FIELD), Ok(None));
    }
    assert_eq!(read(FORM, "a=%26key%3Dx&b=key=x&c[key]=x", FIELD), Ok(None));
}

#[test]
fn one_value_may_be_sent_twice() {
    for (kind, body) in [(JSON, r#"{"key":"a","Key":"\u0061"}"#), (FORM, "key=a&b=c&KEY=%61")] {
        assert_eq!(read(kind, body, FIELD), read(FORM, "key=a", FIELD), "{body}");
    }
}

#[test]
fn no_field_can_be_hidden() {
    let (long, padded) =
        (json!({ "key": "x".repeat(8193) }).to_string(), format!("a=1&{}key=x", "+".repeat(9000)));
    let utf16: Vec<u8> = r#"{"key":"x"}"#.encode_utf16().flat_map(u16::to_be_bytes).collect();
    let deep = "[".repeat(1025) + &"]".repeat(1025);
    let cases: [(&str, &[u8], BodyProblem); 29] = [
        (JSON, br#"{"key":"a","key":"b"}"#, Repeated),
        (JSON, br#"{"key":null,"Key":"b"}"#, Repeated),
        (JSON, br#"{"key":["a"]}"#, NotText),
        (JSON, br#"["a","password"]"#, NotText),
        (JSON, br#"[{"key":"a"},{"key":"b"}]"#, NotText),
        (JSON, br#"{"key":{"$eq":"a"}}"#, NotText),
        (JSON, long.as_bytes(), LongValue),
        (JSON, br#"{"key":"a"}{"key":"b"}"#, BrokenJson),
        (JSON, br#"{"key":"a",}"#, BrokenJson),
        (JSON, br#"{"key":"a""#, BrokenJson),
        (JSON, b"key=a", BrokenJson),
        (JSON, deep.as_bytes(), BrokenJson),
        ("text/plain", br#"/**/{"key":"a"}"#, BrokenJson),
        ("text/plain", b"{'key':'a'}", BrokenJson),
        ("text/plain", &utf16, BrokenJson),
        (FORM, b"key=a&KEY=b", Repeated),
        (FORM, b"key[]=a", Ambiguous),
        (FORM, b"a=1&[key]x=a", Ambiguous),
        (FORM, b"key=a&][key=b", Repeated),
        (FORM, b"key=a;1", Ambiguous),
        ("application/yaml", b"key: a", BrokenJson),
        (FORM, b"key=a&key%5B0%5D=b", Ambiguous),
        (FORM, b"a=1;key=b", Ambiguous),
        (FORM, padded.as_bytes(), Ambiguous),
        (FORM, br#"{"a":"&key=b&"}"#, Ambiguous),
        ("", br#"{"key":"a","b":"&key=b&"}"#, Ambiguous),
        ("Multipart/Form-Data; boundary=x", b"--x", Multipart),
        ("application/json; charset=utf-7", br#"{"+AGs-ey":"a"}"#, Charset),
        ("application/json, multipart/form-data; boundary=x", b"{}", Multipart),
    ];
    for (kind, body, problem) in cases {
        assert_eq!(read(kind, body, FIELD), Err(problem), "{} as {kind}", body.escape_ascii());
    }
    assert_eq!(read(JSON, r#"{"user":{"id":1},"user":{}}"#, NESTED), Err(Repeated));
    assert_eq!(read(JSON, r#"{"user":[7]}"#, NESTED), Err(NotText));
    let codings = [("content-encoding", "identity"), ("content-encoding", "gzip")];
    assert_eq!(read_with(&codings, "{}", FIELD), Err(Compressed));
    assert_eq!(read_with(&codings[..1], "{}", FIELD), Ok(None));
}

#[test]
fn a_problem_with_one_field_leaves_the_others() {
    assert_eq!(read(JSON, r#"{"key":1,"key":2,"user":{"id":3}}"#, NESTED), Ok(Some("3".into())));
}

#[test]
fn a_body_may_have_just_its_limit_and_one_that_announces_more_is_refused_at_once() {
    let body = |size: usize| format!("key=a&{}", "x".repeat(size - 6));
    assert_eq!(read(FORM, body(32_768), FIELD), Ok(Some("a".into())));
    assert_eq!(read(FORM, body(32_769), FIELD), Err(TooLarge));
    assert_eq!(read_with(&[("content-length", "32769")], "", FIELD), Err(TooLarge));
}

#[test]
fn an_estimate_is_a_quarter_of_the_size_and_the_cap_on_output_of_any_dialect() {
    for (fields, output) in [
        (json!({}), 0),
        (
            json!({ "max_tokens": 100, "messages": [{ "max_tokens": 9000, "content": "\"n\":9" }] }),
            100,
        ),
        (json!({ "max_tokens": 1, "max_completion_tokens": 100.0, "n": 3 }), 300),
        (json!({ "max_output_tokens": "100", "n": 0 }), 100),
        (json!({ "options": { "num_predict": 100 } }), 100),
        (json!({ "options": { "num_predict": -1 }, "max_tokens": null }), 0),
        (json!({ "generationConfig": { "maxOutputTokens": 100, "candidateCount": 2 } }), 200),
        (json!({ "generationConfig": { "max_output_tokens": 100, "candidate_count": 2 } }), 200),
        (json!({ "generation_config": { "maxOutputTokens": 100 } }), 100),
        (json!({ "inferenceConfig": { "maxTokens": 100 } }), 100),
        (json!({ "max_tokens": 100, "n": 2, "best_of": 5, "prompt": "a" }), 500),
        (json!({ "max_tokens": 100, "n": 2, "prompt": ["a", "b", "c"] }), 600),
        (json!({ "max_tokens": 100, "prompt": [7, 8, 9] }), 100),
        (json!({ "max_tokens": 100, "prompt": [[7, 8, 9], [7]] }), 200),
        (json!({ "max_tokens": 1e30, "n": 1e30 }), 1_000_000_000_000),
    ] {
        let body = fields.to_string();
        let expected = body.len().div_ceil(4) + output;
        assert_eq!(read(JSON, &body, ESTIMATE), Ok(Some(expected.to_string())), "{body}");
        assert_eq!(read(JSON, &body, "prompt"), Ok(Some((expected - output).to_string())));
    }
    assert_eq!(read(JSON, "", ESTIMATE), Ok(None));
}

#[test]
fn an_image_counts_for_less_than_its_size() {
    let body = |image: &str| {
        json!({ "messages": [{ "content": [{ "image_url": { "url": image } }] }] }).to_string()
    };
    let expected = 1600 + body("").len().div_ceil(4);
    assert_eq!(read(JSON, body(&"A".repeat(30_000)), ESTIMATE), Ok(Some(expected.to_string())));
    let text = body(&"a word ".repeat(4000));
    assert_eq!(read(JSON, &text, ESTIMATE), Ok(Some(text.len().div_ceil(4).to_string())));
}

#[test]
fn base64_counts_as_an_image_wherever_it_is_and_other_long_words_as_text() {
    let estimate =
        |body: &str| read(JSON, body, ESTIMATE).unwrap().unwrap().parse::<usize>().unwrap();
    let places = [
        r#"{"input":[{"type":"function_call_output","output":[{"image_url":"data:image/png;base64,@"}]}]}"#,
        r#"{"messages":[{"role":"tool","content":"{\"screenshot\": \"@\"}"}]}"#,
        r#"{"contents":[{"parts":[{"functionResponse":{"response":{"any":"@"}}}]}]}"#,
    ];
    let line = "iVBORw0KGgoAAAANSUhEUg+/".repeat(3);
    for place in places {
        for image in [line.repeat(200), (line.replace('/', "\\/") + "\\n").repeat(200)] {
            let most = 1600 + place.len().div_ceil(4);
            assert!((1600..=most).contains(&estimate(&place.replace('@', &image))), "{place}");
        }
    }
    for word in ["x", "0badcafe", "\\u4E2D", "Ab "] {
        let body = places[1].replace('@', &word.repeat(14_000 / word.len()));
        assert_eq!(estimate(&body), body.len().div_ceil(4), "{word}");
    }
}

fn documents() -> impl Strategy<Value = Value> {
    let scalar = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i32>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        "(\\PC|[\"\\\\\n\x01]|\"key\":1){0,9}".prop_map(Value::from),
    ];
    let fields =
        |inner| prop::collection::vec(("key|user|id|k|", inner), 0..4).prop_map(Value::from_iter);
    fields(scalar.prop_recursive(4, 24, 3, move |inner| {
        prop_oneof![1 => prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from), 3 => fields(inner)]
    }).boxed())
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn the_scanner_finds_what_serde_json_does(document in documents(), is_pretty: bool) {
        let body = if is_pretty { format!("{document:#}") } else { document.to_string() };
        for name in [FIELD, NESTED] {
            let found = under_every_split(body.as_bytes(), |it| scan_request(&[("content-type", JSON)], it)(name));
            assert!(found.is_ok() || !is_plain(&document), "{found:?}");
            assert_agrees(&document, name, &found);
        }
    }
}

/// Whether no field that is read can be repeated, or an object.
fn is_plain(document: &Value) -> bool {
    let is_scalar = |value: &Value| !value.is_array() && !value.is_object();
    is_scalar(&document["key"])
        && !document["user"].is_array()
        && is_scalar(&document["user"]["id"])
}
