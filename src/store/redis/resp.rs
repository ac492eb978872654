//! RESP2, with caps on size and depth.

const MAX_BULK: usize = 16 << 20;
const MAX_ITEMS: usize = 1 << 16;
const MAX_DEPTH: usize = 8;
const MAX_LINE: usize = 16 << 10;

#[derive(Debug, PartialEq)]
pub enum Reply<'a> {
    Nil,
    Integer(i64),
    /// A simple or a bulk string.
    Bytes(&'a [u8]),
    Error(&'a [u8]),
    Array(Vec<Reply<'a>>),
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ParseError {
    #[error("the reply is incomplete")]
    Incomplete,
    #[error("the reply is not RESP, or is too large")]
    Malformed,
}

/// Reads one reply, and returns what follows it.
pub fn parse(input: &[u8]) -> Result<(Reply<'_>, &[u8]), ParseError> {
    parse_nested(input, 0)
}

fn parse_nested(input: &[u8], depth: usize) -> Result<(Reply<'_>, &[u8]), ParseError> {
    let (kind, rest) = input.split_first().ok_or(ParseError::Incomplete)?;
    let Some(end) = rest.iter().take(MAX_LINE).position(|byte| *byte == b'\r') else {
        return Err(if rest.len() < MAX_LINE {
            ParseError::Incomplete
        } else {
            ParseError::Malformed
        });
    };
    let (line, mut rest) = take_line(rest, end)?;
    let number = || str::from_utf8(line).ok().and_then(|text| text.parse::<i64>().ok());
    let length = |most: usize| {
        let length = number().and_then(|number| usize::try_from(number).ok());
        length.filter(|length| *length <= most).ok_or(ParseError::Malformed)
    };
    let reply = match kind {
        b'+' => Reply::Bytes(line),
        b'-' => Reply::Error(line),
        b':' => Reply::Integer(number().ok_or(ParseError::Malformed)?),
        b'$' | b'*' if line == b"-1" => Reply::Nil,
        b'$' => {
            let bytes;
            (bytes, rest) = take_line(rest, length(MAX_BULK)?)?;
            Reply::Bytes(bytes)
        }
        b'*' if depth < MAX_DEPTH => {
            let mut items = Vec::new();
            for _ in 0..length(MAX_ITEMS)? {
                let item;
                (item, rest) = parse_nested(rest, depth + 1)?;
                items.push(item);
            }
            Reply::Array(items)
        }
        _ => return Err(ParseError::Malformed),
    };
    Ok((reply, rest))
}

fn take_line(input: &[u8], length: usize) -> Result<(&[u8], &[u8]), ParseError> {
    let (line, rest) = input.split_at_checked(length).ok_or(ParseError::Incomplete)?;
    match rest.split_first_chunk() {
        Some((b"\r\n", rest)) => Ok((line, rest)),
        Some(_) => Err(ParseError::Malformed),
        None => Err(ParseError::Incomplete),
    }
}

fn write_header(out: &mut Vec<u8>, kind: u8, length: usize) {
    out.push(kind);
    out.extend_from_slice(itoa::Buffer::new().format(length).as_bytes());
    out.extend_from_slice(b"\r\n");
}

/// Arguments go with their lengths, so nothing in them is ever read as a command.
pub fn write_command(out: &mut Vec<u8>, arguments: &[&[u8]]) {
    write_header(out, b'*', arguments.len());
    for argument in arguments {
        write_header(out, b'$', argument.len());
        out.extend_from_slice(argument);
        out.extend_from_slice(b"\r\n");
    }
}
