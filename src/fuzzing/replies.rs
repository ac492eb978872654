//! RESP, the bridge, and whatever the engine may be told by either.

use std::rc::Rc;
use std::sync::LazyLock;

use fastrand::Rng;
use serde_json::Value;

use super::mutator::{mutate, pieces};
use crate::config::Config;
use crate::engine::{Caps, Effect, End, Engine};
use crate::host::bridge::Bridge;
use crate::id::StreamId;
use crate::reply::rate_limit_headers;
use crate::store::redis::resp::{ParseError, parse};
use crate::testing::{
    START, SharedBuckets, arrival, pass_replies, pass_request, request, response, yaml,
};
use crate::time::{Instant, Now, Timestamp};

pub const REPLIES: &[&[u8]] = &[
    b"+OK\r\n",
    b"-NOSCRIPT No matching script\r\n",
    b"-TRYAGAIN\r\n",
    b":-2\r\n",
    b"$-1\r\n",
    b"$3\r\npro\r\n",
    b"$3\r\n\x92\x02\x01\r\n",
    b"$12\r\n\x97\x00\x05\xcd\x03\xe8\xcd\x03\xe8\x01\x07\x00\r\n",
    b"$20\r\n\x99\x01\x05\xcd\x03\xe8\xcf\0\0\x03\x9d\xc9\0\0\0\x01\x07\x09\x00\x01\r\n",
    b"*1\r\n*3\r\n:0\r\n:16383\r\n*3\r\n$1\r\nh\r\n:7000\r\n*0\r\n",
];
pub const CALL: &[u8] =
    b"POST /2 HTTP/1.1\r\nhost: a\r\ncontent-length: 14\r\n\r\n*1\r\n$4\r\nPING\r\n";

/// A reply ends at the same place whatever follows, and never sooner.
pub fn resp(input: &[u8], rng: &mut Rng) {
    let shorter = &input[..rng.usize(..=input.len())];
    match (parse(input), parse(shorter)) {
        (Ok((reply, rest)), other) if shorter.len() >= input.len() - rest.len() => {
            assert_eq!(other.map(|it| it.0), Ok(reply));
        }
        (Ok(_) | Err(ParseError::Incomplete), other) => {
            assert_eq!(other, Err(ParseError::Incomplete));
        }
        (Err(ParseError::Malformed), other) => assert!(other.is_err()),
    }
}

/// The same bytes pass under any split.
pub fn bridge(input: &[u8], rng: &mut Rng) {
    let [whole, split] =
        [vec![input], pieces(input, rng)].map(|it| pass_request(&mut Bridge::default(), &it));
    assert_eq!(whole, split);
    assert!(whole.is_err() || input.ends_with(&whole.unwrap()));

    let replies = [(); 2].map(|()| mutate(rng, REPLIES)).concat();
    let [whole, split] = [vec![&replies[..]], pieces(&replies, rng)].map(|pieces| {
        let mut bridge = Bridge::default();
        pass_request(&mut bridge, &[CALL]).unwrap();
        pass_replies(&mut bridge, &pieces)
    });
    assert!(replies.is_empty() || whole == split, "{}", replies.escape_ascii());
}

static DOCUMENTS: LazyLock<[Value; 3]> = LazyLock::new(|| {
    let document = |algorithm| {
        yaml(&format!(
            "redis: {{ mode: cluster }}
attributes: {{ limit: {{ redis_key: limit }} }}
policies:
  - id: p
    rules:
      - {{ id: a, segment: [ip], limit: {{ from: limit, default: 5 }}, period: 1s, algorithm: {algorithm} }}
      - {{ id: b, segment: [ip], limit: 5, period: 1s, algorithm: leaky_bucket }}"
        ))
    };
    ["sliding_window", "fixed_window", "token_bucket"].map(document)
});

/// Whatever Redis answers, a request gets one answer and every grant is settled.
pub fn engine(input: &[u8], rng: &mut Rng) {
    let config = Rc::new(Config::from_tree(rng.choice(&*DOCUMENTS).unwrap()).unwrap());
    let counters = Box::new(SharedBuckets::counters(SharedBuckets::default()));
    let mut engine = Engine::new(config.clone(), counters, Caps::default(), Default::default(), 0);
    let (id, request) = (StreamId(1), request(&[]));
    let at = |millis| Now { steady: Instant(millis), wall: Timestamp(START + millis) };
    let arrival = arrival(id, &request);
    engine.on_request(arrival, || at(0));
    let (mut answers, mut calls) = (0, 0);
    for millis in (0..40).map(|step| 5000 * step) {
        engine.on_timer();
        for effect in engine.run(&arrival, at(millis)) {
            match effect {
                Effect::Resume(..) | Effect::Reply(..) => answers += 1,
                Effect::Call(call) => {
                    calls += 1;
                    let body = if calls <= 3 && rng.bool() {
                        input.to_vec()
                    } else {
                        rng.choice(REPLIES).unwrap().to_vec()
                    };
                    engine.on_reply(call.id, Ok(&body), at(millis));
                }
                _ => {}
            }
        }
        let flow = engine.on_response(id, &response(None), &arrival, || at(millis));
        flow.verdict.iter().for_each(|it| rate_limit_headers(&config, it, None, &mut |_, _| {}));
    }
    engine.on_end(id, End::default());
    assert_eq!(answers, 1);
}
