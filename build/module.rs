//! Builds the modules that the command carries. Stable Cargo cannot depend on another target's
//! build, so this runs Cargo a second time.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const TARGET: &str = "wasm32-unknown-unknown";
/// Names a module that is built already.
const PREBUILT: &str = "SLIDEGATE_PREBUILT";
/// Variables that start so describe the native build, or are clippy's.
const OF_NATIVE_BUILD: [&str; 3] = ["CARGO_CFG_", "CARGO_FEATURE_", "RUSTC_WORKSPACE_WRAPPER"];

pub fn put_into(out: &Path) -> Result<()> {
    println!("cargo::rerun-if-env-changed={PREBUILT}");
    if !has_target()? {
        // Cargo shows this alone. After an `Err`, it shows all that the script has printed.
        println!("cargo::error=the wasm target is missing; run: rustup target add {TARGET}");
        return Ok(());
    }
    let module = match env::var_os(PREBUILT).map(PathBuf::from) {
        Some(module) => {
            println!("cargo::rerun-if-changed={}", module.display());
            module
        }
        None => build("slidegate", &["src"], out)?,
    };
    let sources = ["bridge", "src/host/bridge", "src/store/redis/resp.rs"];
    for (built, name) in
        [(module, "slidegate.wasm"), (build("slidegate-bridge", &sources, out)?, "bridge.wasm")]
    {
        fs::copy(&built, out.join(name))
            .map_err(|error| format!("{}: {error}", built.display()))?;
    }
    Ok(())
}

fn has_target() -> Result<bool> {
    let mut rustc = Command::new(env::var("RUSTC")?);
    let libraries = rustc.args(["--print", "target-libdir", "--target", TARGET]).output()?.stdout;
    Ok(Path::new(String::from_utf8(libraries)?.trim_end()).is_dir())
}

fn build(package: &str, sources: &[&str], out: &Path) -> Result<PathBuf> {
    for source in sources.iter().chain(&["Cargo.toml", "Cargo.lock"]) {
        println!("cargo::rerun-if-changed={source}");
    }
    // In a checkout, all profiles and `make module` share one build of it. Any other target folder
    // may also hold another version's, which Cargo can take for this one's.
    let own = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("target");
    let folder = if out.starts_with(&own) { own } else { out.join("target") };
    let mut cargo = Command::new(env::var("CARGO")?);
    cargo.args(["rustc", "--locked", "--lib", "--crate-type", "cdylib", "--profile", "module"]);
    cargo
        .args(["--package", package, "--target", TARGET, "--target-dir"])
        .arg(&folder)
        .stdout(io::stderr());
    // This overrides every other source of flags. A linker or a CPU for the native build would break it.
    cargo.env("CARGO_ENCODED_RUSTFLAGS", "");
    for (name, _) in env::vars_os() {
        if OF_NATIVE_BUILD.iter().any(|start| name.to_string_lossy().starts_with(start)) {
            cargo.env_remove(name);
        }
    }
    if !cargo.status()?.success() {
        return Err(format!("{package} does not build for {TARGET}").into());
    }
    Ok(folder.join(TARGET).join(format!("module/{}.wasm", package.replace('-', "_"))))
}
