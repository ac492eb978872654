//! A throwaway certificate authority, with a certificate for a server and one for a client.

use std::process::Command;

use tempfile::TempDir;

pub struct Certificates(TempDir);

impl Certificates {
    pub const SERVER_NAME: &str = "redis.test";

    pub const SERVER_IDENTITY: &str = "spiffe://cluster.local/ns/redis/sa/redis";

    pub fn new() -> Self {
        let this = Self(TempDir::new().unwrap());
        this.make("ca", "");
        this.sign("server", &format!("DNS:{},URI:{}", Self::SERVER_NAME, Self::SERVER_IDENTITY));
        this.sign("client", "DNS:client.test");
        this
    }

    /// One more, as `NAME.pem` and `NAME.key`.
    pub fn issue(&self, name: &str, identity: &str) {
        self.sign(name, &format!("URI:{identity}"));
    }

    fn sign(&self, name: &str, alternative_names: &str) {
        let leaf = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE";
        self.make(name, &format!("{leaf} -addext subjectAltName={alternative_names}"));
    }

    fn make(&self, name: &str, more: &str) {
        let arguments = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 \
             -subj /CN={name} -keyout {name}.key -out {name}.pem {more}"
        );
        let made = Command::new("openssl")
            .args(arguments.split_whitespace())
            .current_dir(&self.0)
            .output();
        assert!(made.unwrap().status.success(), "openssl {arguments}");
    }

    pub fn path(&self, file: &str) -> String {
        self.0.path().join(file).display().to_string()
    }

    /// Has Redis serve TLS on `port`, and demand a client certificate.
    pub fn redis_arguments(&self, port: u16) -> String {
        let [ca, cert, key] = ["ca.pem", "server.pem", "server.key"].map(|file| self.path(file));
        format!(
            "--tls-port {port} --tls-ca-cert-file {ca} --tls-cert-file {cert} --tls-key-file {key}"
        )
    }

    pub fn policy_setting(&self) -> String {
        let [ca, cert, key] = ["ca.pem", "client.pem", "client.key"].map(|file| self.path(file));
        format!("tls: {{ ca: {ca}, cert: {cert}, key: {key}, server_name: {} }}", Self::SERVER_NAME)
    }
}
