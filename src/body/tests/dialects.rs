//! What each provider's report comes to, kind by kind.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::{events, lines, under_every_split};
use crate::body::usage::{Media, Usage};
use crate::fuzzing::bodies::{PROMPT, scan_response};
use crate::testing::seeded;

#[track_caller]
fn usage(body: impl AsRef<[u8]>) -> Usage {
    under_every_split(body.as_ref(), |chunks| scan_response(Some(200), chunks).0).unwrap()
}

fn tokens(fresh_input: u64, cache_read: u64, cache_write: u64, output: u64) -> Usage {
    Usage { fresh_input, cache_read, cache_write, output, ..Usage::default() }
}

fn media(audio: u64, images: u64, video: u64) -> Media {
    Media { audio, images, video }
}

/// The scan reads no checksum.
fn frame(header: &str, payload: &Value) -> Vec<u8> {
    let (headers, payload) = (format!("\x0b{header}\x07\0\x02{{}}"), payload.to_string());
    let lengths = [16 + headers.len() + payload.len(), headers.len(), 0];
    let prelude = lengths.map(|length| u32::try_from(length).unwrap().to_be_bytes()).concat();
    [&prelude, headers.as_bytes(), payload.as_bytes(), b"}\n{\""].concat()
}

fn frames(payloads: &[Value]) -> Vec<u8> {
    payloads.iter().flat_map(|payload| frame(":event-type", payload)).collect()
}

fn encoded(event: &Value) -> Value {
    json!({ "a": "padding", "bytes": BASE64.encode(event.to_string()), "p": "abc" })
}

/// A report in each dialect, with what it means.
fn reports() -> Vec<(Value, Usage)> {
    let chat = json!({
        "prompt_tokens": 100, "completion_tokens": 30, "total_tokens": 130,
        "prompt_tokens_details": { "cached_tokens": 40, "cache_write_tokens": 10, "audio_tokens": 7 },
        "completion_tokens_details": { "reasoning_tokens": 20, "audio_tokens": 5 },
    });
    let of_chat = Usage {
        input_media: media(7, 0, 0),
        output_media: media(5, 0, 0),
        ..tokens(50, 40, 10, 30)
    };
    let of_gemini = Usage {
        input_media: media(6, 9, 2),
        cached_media: media(3, 0, 0),
        output_media: media(0, 8, 0),
        ..tokens(126, 10, 0, 64)
    };
    let turn = |input, written, output| {
        json!({
            "input_tokens": input, "output_tokens": output, "cache_creation_input_tokens": written,
            "cache_creation": { "ephemeral_1h_input_tokens": written },
        })
    };
    vec![
        (json!({ "usage": chat }), of_chat),
        (json!({ "x_groq": { "usage": chat } }), of_chat),
        (
            json!({ "usage": { "prompt_tokens": 35, "completion_tokens": 12, "total_tokens": 109 } }),
            tokens(35, 0, 0, 74),
        ),
        (
            json!({ "usage": { "prompt_tokens": 35, "prompt_cache_hit_tokens": 30, "completion_tokens": 2 } }),
            tokens(5, 30, 0, 2),
        ),
        (
            json!({ "response": {
                "usage": { "input_tokens": 100, "input_tokens_details": { "cached_tokens": 60 }, "output_tokens": 9 },
                "tool_usage": { "web_search": { "num_requests": 2 } },
            } }),
            Usage { searches: 2, ..tokens(40, 60, 0, 9) },
        ),
        (
            json!({ "usage": {
                "input_tokens": 10, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 30,
                "cache_creation": { "ephemeral_5m_input_tokens": 5, "ephemeral_1h_input_tokens": 25 },
                "output_tokens": 9, "server_tool_use": { "web_search_requests": 3 },
            } }),
            Usage { long_cache_write: 25, searches: 3, ..tokens(10, 60, 30, 9) },
        ),
        (
            json!({ "usage": {
                "input_tokens": 23_000, "output_tokens": 1000,
                "iterations": [turn(179_000, 1000, 3500), turn(23_000, 0, 1000)],
            } }),
            Usage { long_cache_write: 1000, ..tokens(202_000, 0, 1000, 4500) },
        ),
        (
            json!({ "usageMetadata": {
                "promptTokenCount": 17, "toolUsePromptTokenCount": 119, "cachedContentTokenCount": 10,
                "candidatesTokenCount": 14, "thoughtsTokenCount": 50, "totalTokenCount": 200,
                "promptTokensDetails": [
                    { "modality": "TEXT", "tokenCount": 4 }, { "tokenCount": 6, "modality": "AUDIO" },
                    { "modality": "IMAGE" }, { "tokenCount": 1 }, { "modality": "DOCUMENT", "tokenCount": 4 },
                    { "modality": "VIDEO", "tokenCount": 2 },
                ],
                "toolUsePromptTokensDetails": [{ "modality": "IMAGE", "tokenCount": 5 }],
                "cacheTokensDetails": [{ "modality": "AUDIO", "tokenCount": 3 }],
                "candidatesTokensDetails": [{ "modality": "IMAGE", "tokenCount": 8 }],
            } }),
            of_gemini,
        ),
        (
            json!({ "interaction": { "usage": {
                "total_input_tokens": 17, "total_tool_use_tokens": 119, "total_cached_tokens": 10,
                "total_output_tokens": 14, "total_thought_tokens": 50, "total_tokens": 200,
                "input_tokens_by_modality": [
                    { "modality": "audio", "tokens": 6 }, { "modality": "image", "tokens": 9 },
                    { "modality": "video", "tokens": 2 },
                ],
                "cached_tokens_by_modality": [{ "modality": "audio", "tokens": 3 }],
                "output_tokens_by_modality": [{ "modality": "image", "tokens": 8 }],
                "grounding_tool_count": [{ "type": "google_maps", "count": 9 }, { "type": "google_search", "count": 1 }],
            } } }),
            Usage { searches: 1, ..of_gemini },
        ),
        (
            json!({ "usage": {
                "inputTokens": 3, "outputTokens": 60, "totalTokens": 363,
                "cacheReadInputTokens": 200, "cacheReadInputTokenCount": 200, "cacheWriteInputTokens": 100,
                "cacheDetails": [{ "inputTokens": 70, "ttl": "5m" }, { "inputTokens": 30, "ttl": "1h" }],
            } }),
            Usage { long_cache_write: 30, ..tokens(3, 200, 100, 60) },
        ),
        (
            json!({ "amazon-bedrock-invocationMetrics": { "inputTokenCount": 8, "outputTokenCount": 4 } }),
            tokens(8, 0, 0, 4),
        ),
        (
            json!({ "delta": { "usage": { "billed_units": { "input_tokens": 13.0, "output_tokens": 6 } } } }),
            tokens(13, 0, 0, 6),
        ),
        (
            json!({ "usage": {
                "billed_units": { "input_tokens": 13, "output_tokens": 6 }, "cached_tokens": 480,
                "tokens": { "input_tokens": 500, "output_tokens": 8 },
            } }),
            tokens(13, 0, 0, 6),
        ),
        (
            json!({ "meta": { "billed_units": { "input_tokens": 4, "image_tokens": 500 } } }),
            Usage { input_media: media(0, 500, 0), ..tokens(504, 0, 0, 0) },
        ),
        (json!({ "usage": { "total_tokens": 9 } }), tokens(9, 0, 0, 0)),
        (json!({ "prompt_eval_count": 7, "eval_count": 3 }), tokens(7, 0, 0, 3)),
    ]
}

#[test]
fn each_report_gives_its_kinds_in_each_framing() {
    for (report, expected) in reports() {
        let stream = [report.clone(), report.clone()];
        assert_eq!(usage(report.to_string()), expected, "{report}");
        assert_eq!(usage(json!(stream).to_string()), expected, "{report}");
        assert_eq!(usage(frames(&[encoded(&report), report])), expected);
    }
}

#[test]
fn bedrocks_stream_is_estimated_until_its_report_and_free_if_it_only_fails() {
    let text = json!({ "contentBlockIndex": 0, "delta": { "text": "twelve bytes" } });
    let report = json!({ "usage": { "inputTokens": 900, "outputTokens": 40 } });
    let estimate = Usage { is_estimated: true, ..tokens(PROMPT, 0, 0, 6) };
    assert_eq!(usage(frames(&[text.clone(), encoded(&text)])), estimate);
    assert_eq!(usage(frames(&[text, json!("no object"), report])), tokens(900, 0, 0, 40));
    let failure = frame(":exception-type", &json!({ "message": "Too many requests" }));
    assert_eq!(usage(failure), Usage::default());
}

#[test]
fn a_report_is_found_at_the_end_of_an_event_that_is_too_long_to_keep() {
    let event = json!({ "content": "ü?>".repeat(9000), "usage": { "input_tokens": 7, "output_tokens": 9 } });
    assert_eq!(usage(frames(&[encoded(&event)])), tokens(7, 0, 0, 9));
}

/// The report as it stood earlier in its stream, with each number lowered or left out.
fn earlier(report: &Value, rng: &mut fastrand::Rng) -> Value {
    match report {
        Value::Object(fields) => {
            Value::from_iter(fields.iter().map(|(name, it)| (name, earlier(it, rng))))
        }
        Value::Array(items) => items.iter().map(|item| earlier(item, rng)).collect(),
        Value::Number(number) => {
            let lower = rng.u64(..=number.as_f64().unwrap() as u64);
            rng.choice([json!(0), json!(null), json!(lower), report.clone()]).unwrap()
        }
        other => other.clone(),
    }
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn no_padding_repetition_or_order_of_events_lowers_a_count(
        (report, expected) in prop::sample::select(reports()),
        (repeats, paddings, texts) in (1..4usize, 0..6usize, 0..3usize),
        seed: u64,
    ) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut stream = vec![report.clone(); repeats];
        stream.extend((0..paddings).map(|_| earlier(&report, &mut rng)));
        stream.extend(vec![json!({ "delta": { "text": "word" }, "usage": null }); texts]);
        rng.shuffle(&mut stream);
        let array = json!(stream).to_string();
        for body in [events(&stream).into(), lines(&stream).into(), array.into(), frames(&stream)] {
            let (start, rest) = body.split_at(rng.usize(..body.len()));
            let found = scan_response(Some(200), &[start, rest]).0.unwrap();
            // Text that follows the last count is added to it.
            assert!((expected.total()..=expected.total() + texts as u64).contains(&found.total()));
            assert!(found.output >= expected.output);
            assert!(texts > 0 || found == expected, "{found:?}");
        }
    }
}
