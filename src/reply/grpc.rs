//! How a gRPC client is told what an HTTP status and a document tell the others.

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{CONTROLS, percent_encode};

/// What takes the place of the status when the request is gRPC.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GrpcStatus {
    Ok = 0,
    InvalidArgument = 3,
    ResourceExhausted = 8,
    Unavailable = 14,
    Unauthenticated = 16,
}

#[derive(Clone, Copy)]
pub enum Framing {
    Grpc,
    Web,
    /// The same in Base64.
    WebText,
}

impl Framing {
    /// By a request's `content-type`.
    pub fn of(content_type: &[u8]) -> Option<Self> {
        let rest = content_type.strip_prefix(b"application/grpc")?;
        match rest.split(|byte| b"+; ".contains(byte)).next()? {
            b"" => Some(Self::Grpc),
            b"-web" => Some(Self::Web),
            b"-web-text" => Some(Self::WebText),
            _ => None,
        }
    }

    pub fn content_type(self) -> &'static str {
        match self {
            Self::Grpc => "application/grpc",
            Self::Web => "application/grpc-web+proto",
            Self::WebText => "application/grpc-web-text+proto",
        }
    }

    /// Of a response without a message. gRPC-Web repeats the status in a frame of trailers, since
    /// Envoy takes the `content-type` off an empty reply.
    pub fn body(self, status: GrpcStatus, message: &str) -> Vec<u8> {
        const TRAILERS_FLAG: u8 = 0x80;
        let frame = || {
            let trailers = format!("grpc-status:{}\r\ngrpc-message:{message}\r\n", status as u8);
            let length = (trailers.len() as u32).to_be_bytes();
            [&[TRAILERS_FLAG][..], &length, trailers.as_bytes()].concat()
        };
        match self {
            Self::Grpc => Vec::new(),
            Self::Web => frame(),
            Self::WebText => BASE64_STANDARD.encode(frame()).into(),
        }
    }
}

/// As `grpc-message` takes it.
pub fn encoded_message(text: &[u8]) -> String {
    percent_encode(text, const { &CONTROLS.add(b'%') }).collect()
}
