//! The flags that describe a whole proxy, for `render` and `run`.

use crate::config::Endpoint;

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "The proxy")]
pub struct Proxy {
    /// Where Envoy listens [default: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDR")]
    listen: Option<Endpoint>,
    /// Where admitted requests go
    #[arg(long, value_name = "ADDR")]
    pub upstream: Option<Endpoint>,
    /// Speak HTTP/2 to the upstream for all but WebSockets [default: only for gRPC]
    #[arg(long)]
    pub upstream_http2: bool,
    /// Where Envoy's admin interface, with the metrics, listens
    #[arg(long, value_name = "ADDR")]
    pub admin: Option<Endpoint>,
    /// Log each request as a line of JSON to this file, or with - to standard output
    #[arg(long, value_name = "PATH")]
    pub access_log: Option<String>,
}

impl Proxy {
    pub fn listen(&self) -> Endpoint {
        self.listen.clone().unwrap_or(Endpoint { host: "127.0.0.1".to_owned(), port: 8080 })
    }
}
