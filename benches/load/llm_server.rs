//! An upstream that streams as OpenAI's chat API does, a token in each event.

use serde_json::json;

use crate::support::{scripted_upstream, sleep};

const EVENTS: u64 = 100;
pub const TOTAL_TOKENS: u64 = EVENTS + 20;

/// Returns its port. Each event is a write of its own, `pause` milliseconds after the last.
pub fn start(pause: u64) -> u16 {
    let event = |choices, usage| {
        let chunk = json!({
            "id": "chatcmpl-0123456789abcdefghijklmnopqrs",
            "object": "chat.completion.chunk",
            "created": 1_800_000_000,
            "model": "a-model-2026-01-01",
            "choices": choices,
            "usage": usage,
        });
        format!("data: {chunk}\n\n")
    };
    let delta = event(
        json!([{ "index": 0, "delta": { "content": " word" }, "finish_reason": null }]),
        json!(null),
    );
    let usage = json!({ "prompt_tokens": TOTAL_TOKENS - EVENTS, "completion_tokens": EVENTS, "total_tokens": TOTAL_TOKENS });
    let end = event(json!([]), usage) + "data: [DONE]\n\n";
    scripted_upstream(move |_, reply| {
        reply.head(200, "content-type: text/event-stream\r\n");
        for _ in 0..EVENTS {
            reply.chunk(&delta);
            sleep(pause);
        }
        reply.chunk(&end);
    })
}
