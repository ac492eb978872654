//! One line of an access log as a request.

use std::rc::Rc;

use super::fields::Formats;
use crate::config::Config;
use crate::request::GivenRequest;
use crate::time::Timestamp;

pub struct Logged {
    pub time: Timestamp,
    pub status: Option<u16>,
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

    pub fn read(&self, line: &[u8]) -> Result<Logged, &'static str> {
        let fields = self.formats.fields(line)?;
        let (mut time, mut status, mut request) = (None, None, GivenRequest::default());
        for (name, value) in fields.into_iter().filter(|(_, value)| !matches!(&**value, b"" | b"-"))
        {
            let text = || str::from_utf8(&value).ok();
            match name.to_ascii_lowercase().replace('-', "_").as_str() {
                "time" | "start_time" | "timestamp" | "@timestamp" | "time_local"
                | "time_iso8601" => {
                    time = time.or(text().and_then(parse_time));
                }
                "status" | "response_code" => status = text().and_then(|text| text.parse().ok()),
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
        Ok(Logged {
            time: time.ok_or("has no time that can be read")?,
            status,
            request,
            size: line.len(),
        })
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
            Some((id, _)) => request.values.push((id, value)),
            None => request.add_header(&known.trim_start_matches("http_").replace('_', "-"), value),
        }
    }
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
