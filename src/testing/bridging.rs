//! Passes bytes through the bridge in pieces, as Envoy does.

use crate::bridge::{Bridge, BridgeError, MAX_HEAD};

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
