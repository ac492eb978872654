//! Prepares what the crate includes: the script and the time zones for all targets, and the modules for the command.

mod module;
mod script;
mod zones;

use std::env;
use std::path::PathBuf;

fn main() -> module::Result<()> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    script::write_without_comments(&out)?;
    zones::write_table(&out)?;
    let is_wasm = env::var("CARGO_CFG_TARGET_ARCH")? == "wasm32";
    let is_module = is_wasm || cfg!(feature = "native");
    println!("cargo::rustc-check-cfg=cfg(in_envoy)");
    if is_module {
        println!("cargo::rustc-cfg=in_envoy");
    }
    // A crate that depends on this one builds only the library, and needs no wasm target.
    let may_be_command = option_env!("CARGO_PRIMARY_PACKAGE").is_some();
    if is_wasm && env::var("PROFILE")? == "release" {
        // By default each call and address takes five bytes, to leave room for debug information.
        println!("cargo::rustc-link-arg=--strip-debug");
        println!("cargo::rustc-link-arg=--compress-relocations");
    } else if !is_module && may_be_command {
        module::put_into(&out)?;
    }
    Ok(())
}
