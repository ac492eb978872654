//! Passes bytes through the bridge in pieces, as Envoy does, or past it.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::host::bridge::{Bridge, BridgeError, MAX_HEAD};
use crate::store::redis::Call;

/// Does the bridge's job: runs a call's commands, and returns their replies.
pub fn send(call: &Call, redis_port: u16) -> Vec<u8> {
    let mut stream = TcpStream::connect(("127.0.0.1", redis_port)).unwrap();
    stream.write_all(&[&call.body[..], b"QUIT\r\n"].concat()).unwrap();
    let mut replies = Vec::new();
    stream.read_to_end(&mut replies).unwrap();
    replies.strip_suffix(b"+OK\r\n").unwrap().to_vec()
}

pub fn pass_request(bridge: &mut Bridge, pieces: &[&[u8]]) -> Result<Vec<u8>, BridgeError> {
    let pass = |piece: &&[u8]| {
        let cut =
            bridge.on_request(piece.len(), || Ok(piece[..piece.len().min(MAX_HEAD)].to_vec()))?;
        Ok(piece[cut..].to_vec())
    };
    Ok(pieces.iter().map(pass).collect::<Result<Vec<_>, _>>()?.concat())
}

pub fn pass_replies(bridge: &mut Bridge, pieces: &[&[u8]]) -> Result<Vec<u8>, BridgeError> {
    let pass = |piece: &&[u8]| {
        Ok(bridge.on_replies(piece.to_vec())?.map(|front| [&front, *piece].concat()))
    };
    Ok(pieces
        .iter()
        .map(pass)
        .collect::<Result<Vec<_>, _>>()?
        .into_iter()
        .flatten()
        .flatten()
        .collect())
}
