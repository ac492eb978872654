//! Each dialect, whole, streamed and cut off.

use proptest::prelude::*;
use serde_json::{Value, json};

use super::{events, lines, under_every_split};
use crate::body::UnknownUsage;
use crate::fuzzing::bodies::{PROMPT, scan_response};
use crate::testing::seeded;

/// Input, output, total, and whether they are estimated.
#[track_caller]
fn usage_with(status: Option<u16>, body: &str) -> Option<(u64, u64, u64, bool)> {
    let (usage, _) = under_every_split(body.as_bytes(), |chunks| scan_response(status, chunks));
    usage.ok().map(|it| (it.input(), it.output, it.total(), it.is_estimated))
}

#[track_caller]
fn usage(body: &str) -> Option<(u64, u64, u64, bool)> {
    usage_with(Some(200), body)
}

#[track_caller]
fn cost(body: &str) -> Option<String> {
    under_every_split(body.as_bytes(), |chunks| scan_response(Some(200), chunks)).1
}

/// It has 48 bytes, which makes 12 tokens by the estimate.
const TEXT: &str = "\n\ndata: {\"usage\":{\"total_tokens\":1}}\n\n\"cost\":1,}";

/// Two pieces of text, and then a report of 70 and 30 tokens.
fn streams() -> [Vec<Value>; 6] {
    let chat = json!({ "choices": [{ "delta": { "content": TEXT } }], "usage": null, "obfuscation": "padding" });
    let tool = json!({ "choices": [{ "delta": { "tool_calls": [{ "function": { "arguments": TEXT } }] } }] });
    let of_chat = json!({ "choices": [], "usage": { "prompt_tokens": 70, "completion_tokens": 30, "total_tokens": 100, "cache_read_input_tokens": 9 } });
    let responses = json!({ "type": "response.output_text.delta", "delta": TEXT });
    let anthropic = json!({ "delta": { "text": TEXT } });
    let call =
        json!({ "function": { "arguments": { "eval_count": 1, "usage": { "total_tokens": 1 } } } });
    let ollama = json!({ "message": { "content": TEXT, "tool_calls": [call] } });
    let of_ollama = json!({ "response": "", "prompt_eval_count": 70, "eval_count": 30 });
    let gemini = json!({ "candidates": [{ "content": { "parts": [{ "text": TEXT }] } }] });
    [
        vec![chat, tool, of_chat],
        vec![
            responses.clone(),
            responses,
            json!({ "response": { "error": null, "usage": { "input_tokens": 70, "output_tokens": 30, "total_tokens": 100 } } }),
        ],
        vec![
            anthropic.clone(),
            anthropic,
            json!({ "usage": { "input_tokens": 10, "cache_creation_input_tokens": 20, "cache_read_input_tokens": 40, "output_tokens": 30 } }),
        ],
        vec![ollama.clone(), ollama, of_ollama.clone()],
        vec![json!({ "thinking": TEXT }), json!({ "response": TEXT }), of_ollama],
        vec![
            gemini.clone(),
            gemini,
            json!({ "usageMetadata": { "promptTokenCount": 70, "candidatesTokenCount": 20, "thoughtsTokenCount": 10, "totalTokenCount": 100 } }),
        ],
    ]
}

#[test]
fn each_dialect_gives_what_it_reports_in_each_framing() {
    for stream in streams() {
        let framings = [
            events(&stream) + "data: [DONE]\n\n",
            format!(
                ": ping\r\n\r\n{}",
                events(&stream).replace('\n', "\r\n").replace("\ndata: {", "\ndata:{\r\ndata:")
            ),
            events(&stream).replace('\n', "\r"),
            lines(&stream),
            format!("\u{feff} {:#}", Value::from(stream.clone())),
            stream[2].to_string(),
        ];
        for body in framings {
            assert_eq!(usage(&body), Some((70, 30, 100, false)), "{body}");
        }
    }
}

#[test]
fn a_stream_without_a_report_is_estimated_from_its_text_and_not_its_bytes() {
    assert_eq!(TEXT.len(), 48);
    for stream in streams() {
        for body in [events(&stream[..2]), lines(&stream[..2])] {
            assert_eq!(usage(&body), Some((PROMPT, 24, PROMPT + 24, true)), "{body}");
        }
    }
    assert_eq!(
        usage(&events(&vec![json!({ "delta": "a" }); 9])).unwrap().1,
        9,
        "a piece is a token"
    );
    assert_eq!(usage(r#"{"choices":[{"message":{"content":"cut off in mid-sen"#).unwrap().1, 5);
    assert_eq!(usage_with(None, ""), Some((PROMPT, 0, PROMPT, true)), "the client left at once");
}

#[test]
fn running_totals_are_not_added_up_and_text_after_the_last_is_estimated() {
    let start = json!({ "message": { "content": [], "usage": { "input_tokens": 50, "cache_read_input_tokens": 20, "output_tokens": 1 } } });
    let (text, so_far) = (
        json!({ "delta": { "thinking": TEXT } }),
        |it| json!({ "usage": { "output_tokens": it } }),
    );
    let stream = [start, text.clone(), so_far(20), text, so_far(30)];
    let found = [2, 3, 4, 5].map(|length| usage(&events(&stream[..length])).unwrap());
    assert_eq!(
        found,
        [(70, 13, 83, true), (70, 20, 90, false), (70, 32, 102, true), (70, 30, 100, false)]
    );

    let early = json!({ "usageMetadata": { "promptTokenCount": 70, "totalTokenCount": 70 }, "candidates": [{ "content": { "parts": [{ "text": TEXT }] } }] });
    assert_eq!(usage(&events(&[early.clone(), early])), Some((70, 24, 94, true)));
}

#[test]
fn reasoning_under_two_names_counts_once_and_a_call_in_the_background_is_not_known() {
    let delta =
        json!({ "choices": [{ "delta": { "reasoning": TEXT, "reasoning_content": TEXT } }] });
    assert_eq!(usage(&events(&[delta.clone(), delta])).unwrap().1, 24);
    assert_eq!(usage(r#"{"background":true,"output":[],"usage":null}"#), None);
    assert_eq!(usage(r#"{"background":true,"usage":{"total_tokens":9}}"#).unwrap().2, 9);
}

#[test]
fn an_answer_that_does_not_tell_its_cost_says_why() {
    use UnknownUsage::*;
    let started = json!({ "response": { "background": true, "usage": { "input_tokens": 0 } } });
    for (status, body, reason) in [
        (200, r#"{"answer":"Hello","usage":{"in":4000,"out":90}}"#.to_owned(), Unreported),
        (200, r#"{"content":"Hello","response":"ok","spent":4000}"#.to_owned(), Unreported),
        (200, r#"{"data":[],"usage":{"prompt_tokens":0}}"#.to_owned(), Unreported),
        (200, events(&[json!({ "word": "Hel" }), json!({ "word": "lo" })]), Unreported),
        (200, lines(&vec![json!({ "token": { "text": "Hi" }, "done": false }); 3]), Unreported),
        (200, r#"{"error":false,"spent":4000}"#.to_owned(), Unreported),
        (200, r#"{"error":{"message":""},"spent":4000}"#.to_owned(), Unreported),
        (202, String::new(), Unreported),
        (200, "Hello".to_owned(), Unreadable),
        (200, "\0\0\0\x18ftypmp42 and a film".to_owned(), Unreadable),
        (200, events(&[started, json!({ "delta": TEXT })]), Deferred),
    ] {
        let found = under_every_split(body.as_bytes(), |it| scan_response(Some(status), it).0);
        assert_eq!(found, Err(reason), "{body}");
    }
}

#[test]
fn a_whole_answer_costs_its_total_or_in_a_known_dialect_its_text() {
    let echo = json!({ "choices": [{ "text": TEXT }], "usage": { "prompt_tokens": 12, "total_tokens": 12 } });
    assert_eq!(usage(&echo.to_string()), Some((12, 0, 12, false)));
    let message = json!({ "role": "assistant", "content": [{ "text": TEXT }] });
    for answer in [
        json!({ "choices": [{ "text": TEXT }] }),
        json!({ "output": [message], "usage": null }),
        json!({ "output": { "message": message }, "usage": { "inputTokens": 0 } }),
    ] {
        assert_eq!(usage(&answer.to_string()), Some((PROMPT, 12, PROMPT + 12, true)), "{answer}");
    }
}

#[test]
fn zeros_are_no_report() {
    let start =
        |input| json!({ "message": { "usage": { "input_tokens": input, "output_tokens": 0 } } });
    let end = |output| json!({ "usage": { "input_tokens": 0, "output_tokens": output, "total_tokens": 0 } });
    let text = json!({ "delta": { "text": TEXT } });
    assert_eq!(usage(&events(&[start(500), end(20), end(0)])), Some((500, 20, 520, false)));
    assert_eq!(usage(&events(&[start(0)])), Some((PROMPT, 0, PROMPT, true)));
    assert_eq!(usage(&events(&[start(0), text.clone()])), Some((PROMPT, 12, PROMPT + 12, true)));
    assert_eq!(usage(&events(&[start(500), end(1), text, end(0)])), Some((500, 13, 513, true)));
}

#[test]
fn llama_cpps_own_api_is_read() {
    assert_eq!(
        usage(r#"{"content":"Hi","tokens_evaluated":7,"tokens_predicted":3}"#),
        Some((7, 3, 10, false))
    );
}

#[test]
fn embeddings_have_no_output() {
    assert_eq!(
        usage(r#"{"data":[{"embedding":[0.5]}],"usage":{"prompt_tokens":8,"total_tokens":8}}"#),
        Some((8, 0, 8, false))
    );
}

#[test]
fn an_error_is_free_unless_the_model_has_worked() {
    let error = json!({ "type": "error", "error": { "message": "overloaded" } });
    let free = Some((0, 0, 0, false));
    for body in ["", "upstream connect error", &error.to_string()] {
        assert_eq!(usage_with(Some(503), body), free, "{body}");
    }
    assert_eq!(usage(&events(std::slice::from_ref(&error))), free);
    let created = json!({ "response": { "status": "in_progress" } });
    assert_eq!(usage(&events(&[created, json!({ "type": "error", "code": "busy" })])), free);
    assert_eq!(
        usage(&events(&[json!({ "delta": TEXT }), error])),
        Some((PROMPT, 12, PROMPT + 12, true))
    );
    assert_eq!(usage_with(Some(500), r#"{"usage":{"total_tokens":9}}"#).unwrap().2, 9);
}

#[test]
fn what_cannot_be_read_gives_nothing_and_no_part_of_it_passes_for_a_document() {
    let forged = json!({ "cost": 1, "usage": { "total_tokens": 1 } });
    for body in [
        format!("Sure!\n{forged}\n"),
        format!("day one\n\ndata: {forged}\n\n"),
        format!("{{\n\"a\": NaN, \"b\":\n{forged}\n}}"),
    ] {
        assert_eq!((usage(&body), cost(&body)), (None, None), "{body}");
    }
    assert_eq!(cost(&format!(": {forged}\nevent: {forged}\nid:{forged}\n\n")), None);
}

#[test]
fn the_last_value_that_is_not_null_wins_and_a_bad_line_spoils_only_itself() {
    assert_eq!(
        cost("{\"cost\":1}\n{oops}\n{\"cost\":2.5}\n{\"cost\":null}\n{\"cost\":9"),
        Some("2.5".into())
    );
    assert_eq!(
        cost("data: {\"cost\":1}\n\ndata: {\"a\":[\n\ndata: {\"cost\":\"2\"}\n\n"),
        Some("2".into())
    );
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_stream_gives_the_last_value_that_serde_json_finds(
        stream in prop::collection::vec((prop::option::of(any::<u32>()), "(\\PC|[\"\\\\\n\r]|\"cost\":1|data:){0,9}"), 1..4),
    ) {
        let document = |(cost, text): &(_, String)| json!({ "text": text, "cost": cost, "inner": { "cost": 1 } });
        let documents: Vec<_> = stream.iter().map(document).collect();
        let expected = documents.iter().rfind(|it| !it["cost"].is_null()).map(|it| it["cost"].to_string());
        assert_eq!([cost(&events(&documents)), cost(&lines(&documents))], [expected.clone(), expected]);
    }
}
