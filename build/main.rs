//! Prepares what the crate includes: the script for both targets, and the modules for the command.

mod module;
mod script;

use std::env;
use std::path::PathBuf;

fn main() -> module::Result<()> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    script::write_without_comments(&out)?;
    let is_module = env::var("CARGO_CFG_TARGET_ARCH")? == "wasm32";
    // A crate that depends on this one builds only the library, and needs no wasm target.
    let may_be_command = option_env!("CARGO_PRIMARY_PACKAGE").is_some();
    if is_module && env::var("PROFILE")? == "release" {
        // By default each call and address takes five bytes, to leave room for debug information.
        println!("cargo::rustc-link-arg=--strip-debug");
        println!("cargo::rustc-link-arg=--compress-relocations");
    } else if !is_module && may_be_command {
        module::put_into(&out)?;
    }
    Ok(())
}
