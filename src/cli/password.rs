//! Reads Redis's password from where the policy says that it is.
//!
//! Editors and `echo` end a file with a newline, which Envoy would send as part of the password.

use anyhow::{Context, Result};

use crate::config::{Config, Password};

/// What the password can be, the likelier first. A file's final newline is hardly ever a part of it,
/// but is if Redis was given the same bytes, as from one Kubernetes Secret.
pub fn candidates(password: &Password) -> Result<Vec<Vec<u8>>> {
    match password {
        Password::Env(name) => {
            let value = std::env::var_os(name);
            let value = value.with_context(|| format!("set {name}, which redis.password names"))?;
            Ok(vec![value.into_encoded_bytes()])
        }
        Password::File(path) => {
            let whole = std::fs::read(path).with_context(|| format!("redis.password: {path}"))?;
            let mut line = whole.clone();
            while line.ends_with(b"\n") {
                line.pop();
                line.pop_if(|last| *last == b'\r');
            }
            Ok(if line == whole { vec![whole] } else { vec![line, whole] })
        }
    }
}

/// For an Envoy that reads the file by itself.
pub fn newline_warning(config: &Config) -> Option<String> {
    let password = config.redis.as_ref()?.connection.password.as_ref()?;
    let text = "redis.password: the file ends with a newline, which Envoy sends as part of the \
                password unless `slidegate run` starts it, so Redis will answer NOAUTH; write the \
                file with `printf %s`";
    (candidates(password).ok()?.len() > 1).then(|| text.to_owned())
}
