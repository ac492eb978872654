//! One line of an access log as a request.

use std::rc::Rc;

use super::fields::Formats;
use crate::cli::client::value_in_key;
use crate::config::Config;
use crate::request::{GivenRequest, grpc_status};
use crate::telemetry::EVERYBODY;
use crate::time::{Millis, Timestamp};

/// By gRPC's code, in lower case and without underscores. Envoy and gRPC spell the second differently.
const GRPC_NAMES: &str = "ok canceled unknown invalidargument deadlineexceeded notfound alreadyexists \
    permissiondenied resourceexhausted failedprecondition aborted outofrange unimplemented internal \
    unavailable dataloss unauthenticated";

pub struct Logged {
    pub time: Timestamp,
    pub status: Option<u16>,
    /// How long the stream was open.
    pub duration: Option<Millis>,
    pub request: GivenRequest,
    /// The length of the line.
    pub size: usize,
}

pub struct LineReader {
    config: Rc<Config>,
    formats: Formats,
}

impl LineReader {
    pub fn new(config: Rc<Config>) -> Result<Self, regex::Error> {
        Ok(Self { config, formats: Formats::new()? })
    }

    /// Nothing for a line that is about no HTTP request.
    pub fn read(&self, line: &[u8]) -> Result<Option<Logged>, &'static str> {
        let fields = self.formats.fields(line)?;
        let is_blank = |field| fields.iter().any(|(name, value)| name == field && value == b"-");
        if is_blank("method") && is_blank("path") {
            return Ok(None);
        }
        let (mut time, mut status, mut request) = (None, None, GivenRequest::default());
        let (mut grpc, mut duration) = (None, None);
        let is_own = is_own(&fields);
        for (name, value) in fields.into_iter().filter(|(_, value)| !matches!(&**value, b"" | b"-"))
        {
            let text = || str::from_utf8(&value).ok();
            match name.to_ascii_lowercase().replace('-', "_").as_str() {
                "time" | "start_time" | "timestamp" | "@timestamp" | "time_local"
                | "time_iso8601" => {
                    time = time.or(text().and_then(parse_time));
                }
                "status" | "response_code" => status = text().and_then(|text| text.parse().ok()),
                "grpc_status" => grpc = text().map(parse_grpc_status),
                "duration" if !self.is_attribute(&name) => {
                    duration = text().and_then(|it| parse_duration(it, 1.0))
                }
                "request_time" if !self.is_attribute(&name) => {
                    duration = text().and_then(|it| parse_duration(it, 1000.0))
                }
                "client" | "attributes" if is_own => {
                    text().into_iter().for_each(|pairs| self.add_pairs(&mut request, pairs))
                }
                "verdict" | "rule" | "limit" | "wait" | "used" | "cost" | "overage" if is_own => {}
                known => self.add_field(&mut request, known, &name, value),
            }
        }
        if request.peer.is_none() {
            // Envoy's default format has the peer only as the entry that Envoy appended.
            let forwarded = request.headers.iter().rfind(|(name, _)| name == "x-forwarded-for");
            let last = forwarded.and_then(|(_, value)| value.rsplit(|byte| *byte == b',').next());
            request.peer = last.map(<[u8]>::to_vec);
            request.is_from_envoy = true;
        }
        Ok(Some(Logged {
            time: time.ok_or("has no time that can be read")?,
            status: grpc.or(status),
            duration,
            request,
            size: line.len(),
        }))
    }

    fn is_attribute(&self, name: &str) -> bool {
        self.config.attributes.find(name).is_ok()
    }

    /// Of an attribute to which the client gave several values, the first counts.
    fn add_pairs(&self, request: &mut GivenRequest, pairs: &str) {
        for (name, value) in pairs.split(' ').filter_map(|pair| pair.split_once('=')) {
            if let Ok(id) = self.config.attributes.find(name)
                && request.values.iter().all(|(given, _)| *given != id)
            {
                request.values.extend(value_in_key(id, value).map(|known| (id, known)));
            }
        }
    }

    /// Any other field is the attribute of that name, or else the header.
    fn add_field(&self, request: &mut GivenRequest, known: &str, written: &str, value: Vec<u8>) {
        let attribute = match known {
            "method" | "request_method" => return request.add_header(":method", value),
            "path" | "uri" | "request_uri" | "x_envoy_origin_path" => {
                return request.add_header(":path", value);
            }
            "authority" | ":authority" | "host" => return request.add_header(":authority", value),
            "downstream_remote_address" | "remote_addr" | "client_ip" => {
                request.is_from_envoy = known == "downstream_remote_address";
                return request.peer = Some(value);
            }
            "route_name" => "route",
            "remote_user" => "user",
            _ => written,
        };
        match self.config.attributes.iter().find(|(_, it)| it.name == attribute) {
            Some((id, _)) => request.add_value(id, value),
            None => request.add_header(&known.trim_start_matches("http_").replace('_', "-"), value),
        }
    }
}

/// Whether the filter has written the line's `client`. In another log, that and `cost` can be attributes.
fn is_own(fields: &[(String, Vec<u8>)]) -> bool {
    let field = |wanted| fields.iter().find(|(name, _)| name == wanted).map(|(_, value)| value);
    let has_pairs = |name| field(name).is_some_and(|it| it.contains(&b'='));
    has_pairs("client")
        || has_pairs("attributes")
        || field("client").is_some_and(|it| it == EVERYBODY.as_bytes())
}

/// A code or its name, as its HTTP equivalent.
fn parse_grpc_status(text: &str) -> u16 {
    let name = text.to_ascii_lowercase().replace('_', "").replace("cancelled", "canceled");
    let code = GRPC_NAMES.split(' ').position(|known| known == name);
    grpc_status(code.map_or(name, |code| code.to_string()).as_bytes())
}

/// A stream's renewals take time to replay, so it counts as open for a day at most.
fn parse_duration(text: &str, millis_per_unit: f64) -> Option<Millis> {
    Some(Millis((text.parse::<f64>().ok()? * millis_per_unit).round() as u64).min(Millis::DAY))
}

/// RFC 3339, the combined format's own, or seconds or milliseconds since the epoch.
fn parse_time(text: &str) -> Option<Timestamp> {
    let written = text.parse().or_else(|_| jiff::Timestamp::strptime("%d/%b/%Y:%H:%M:%S %z", text));
    let millis = match (written, text.parse::<f64>()) {
        (Ok(time), _) => time.as_millisecond(),
        (_, Ok(seconds)) if seconds < 1e11 => (seconds * 1000.0).round() as i64,
        (_, number) => {
            jiff::Timestamp::from_millisecond(number.ok()? as i64).ok()?.as_millisecond()
        }
    };
    millis.try_into().ok().filter(|millis| *millis > 0).map(Timestamp)
}
