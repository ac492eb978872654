//! The user and the password in a Basic `Authorization` header.

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::GeneralPurpose;
use base64::engine::general_purpose::NO_PAD;

use crate::canonical::split_once;
use crate::config::Credential;

const BASE64: GeneralPurpose =
    GeneralPurpose::new(&STANDARD, NO_PAD.with_decode_allow_trailing_bits(true));

/// Servers differ on whose credentials these are.
pub struct Unclear;

/// What follows the scheme, if that is Basic.
pub fn token(line: &[u8]) -> Option<&[u8]> {
    let (scheme, token) = line.trim_ascii_start().split_at_checked("basic".len())?;
    let is_whole = token.first().is_none_or(u8::is_ascii_whitespace);
    (is_whole && scheme.eq_ignore_ascii_case(b"basic")).then_some(token)
}

/// Many servers skip what is not Base64, and take its URL-safe letters. So does this, or a client
/// could log in as a user without being counted as that user.
pub fn credential(line: &[u8], part: Credential) -> Result<Option<Vec<u8>>, Unclear> {
    let letter = |byte: &u8| match byte {
        b'+' | b'-' => Some(b'+'),
        b'/' | b'_' => Some(b'/'),
        _ => byte.is_ascii_alphanumeric().then_some(*byte),
    };
    let Some(token) = token(line) else { return Ok(None) };
    let (token, after_padding) = split_once(token, b'=');
    // Some servers read on past the padding and some stop, so nobody can say who that is.
    if after_padding.is_some_and(|rest| rest.iter().any(|byte| letter(byte).is_some())) {
        return Err(Unclear);
    }
    let mut letters: Vec<u8> = token.iter().filter_map(letter).collect();
    // One letter on its own is less than a byte.
    letters.truncate(letters.len() - usize::from(letters.len() % 4 == 1));
    let decoded = BASE64.decode(letters).map_err(|_| Unclear)?;
    let (user, password) = split_once(&decoded, b':');
    Ok(if part == Credential::User { Some(user) } else { password }.map(Vec::from))
}
