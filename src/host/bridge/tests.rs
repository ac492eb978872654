//! RESP and the bridge under every split of their input.

use proptest::collection::vec;
use proptest::prelude::*;

use super::{Bridge, BridgeError};
use crate::store::redis::resp::{ParseError, Reply, parse, write_command};
use crate::testing::{pass_replies, pass_request, seeded};

fn reply() -> impl Strategy<Value = Vec<u8>> {
    let bulk =
        |bytes: Vec<u8>| [format!("${}\r\n", bytes.len()).as_bytes(), &bytes, b"\r\n"].concat();
    let leaf = prop_oneof![
        "[-+][ -~]{0,9}\r\n|:-?[0-9]{1,9}\r\n|[$*]-1\r\n".prop_map(String::into_bytes),
        vec(prop::sample::select(&b"\r\n$*1\xff"[..]), 0..9).prop_map(bulk),
    ];
    leaf.prop_recursive(3, 8, 3, |inner| {
        vec(inner, 0..3).prop_map(|items| {
            [format!("*{}\r\n", items.len()).into_bytes(), items.concat()].concat()
        })
    })
}

/// Whole, in two at every point, and byte by byte.
fn splits(bytes: &[u8]) -> impl Iterator<Item = Vec<&[u8]>> {
    let in_two = (1..bytes.len()).map(|at| vec![&bytes[..at], &bytes[at..]]);
    in_two.chain([vec![bytes], bytes.chunks(1).collect()])
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn a_reply_is_incomplete_until_its_last_byte(reply in reply()) {
        for length in 0..reply.len() {
            assert_eq!(parse(&reply[..length]), Err(ParseError::Incomplete));
        }
        assert_eq!(parse(&[&reply, &b"+next"[..]].concat()).unwrap().1, b"+next");
    }

    #[test]
    fn any_bytes_stay_arguments(arguments in vec(vec(any::<u8>(), 0..20), 0..5)) {
        let (arguments, mut command): (Vec<_>, _) = (arguments.iter().map(Vec::as_slice).collect(), Vec::new());
        write_command(&mut command, &arguments);
        assert_eq!(parse(&command), Ok((Reply::Array(arguments.into_iter().map(Reply::Bytes).collect()), &b""[..])));
    }

    #[test]
    fn one_connection_carries_call_after_call(body in vec(any::<u8>(), 1..40), replies in vec(reply(), 1..4)) {
        let head = format!("POST /{} HTTP/1.1\r\nhost: a\r\nContent-Length: {}\r\n\r\n", replies.len(), body.len());
        let (request, replies) = ([head.as_bytes(), &body].concat(), replies.concat());
        let response = [format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n", replies.len()).as_bytes(), &replies].concat();
        let mut bridge = Bridge::default();
        let whole = splits(&request).map(|pieces| (pieces, vec![replies.as_slice()]));
        for (request, replies) in whole.chain(splits(&replies).map(|pieces| (vec![request.as_slice()], pieces))) {
            assert_eq!(pass_request(&mut bridge, &request).unwrap(), body);
            assert_eq!(pass_replies(&mut bridge, &replies).unwrap(), response);
        }
    }
}

#[test]
fn malformed_and_oversized_replies_are_refused_at_once() {
    let (deep, endless) = ("*1\r\n".repeat(9), format!("+{}", "a".repeat(20_000)));
    for reply in [
        "?\r\n",
        ":x\r\n",
        "$-2\r\n",
        "$1\r\nabc",
        "$99999999999\r\n",
        "*99999999\r\n",
        &deep,
        &endless,
    ] {
        assert_eq!(parse(reply.as_bytes()), Err(ParseError::Malformed), "{reply:.20}");
    }
}

#[test]
fn the_bridge_refuses_what_is_not_a_call() {
    let call = "POST /1 HTTP/1.1\r\ncontent-length: 1\r\n\r\nx";
    let endless = format!("POST /1 HTTP/1.1\r\na: {}", "a".repeat(5000));
    for request in
        ["\0", "POST /1 HTTP/1.1\r\n\r\n", &call.replace("/1 ", "/0 "), &call.repeat(2), &endless]
    {
        assert_eq!(
            pass_request(&mut Bridge::default(), &[request.as_bytes()]),
            Err(BridgeError::BadRequest)
        );
    }
    let mut bridge = Bridge::default();
    assert_eq!(bridge.on_replies(b"+unasked\r\n".into()), Err(BridgeError::BadReplies));
    pass_request(&mut bridge, &[call.as_bytes()]).unwrap();
    assert_eq!(bridge.on_replies(b"+one\r\n+two\r\n".into()), Err(BridgeError::BadReplies));
}
