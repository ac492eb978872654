//! Builds the modules that the command carries. Stable Cargo cannot depend on another target's
//! build, so this runs Cargo a second time.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const TARGET: &str = "wasm32-unknown-unknown";
const NATIVE: &str = "libslidegate.so";
/// Names a wasm module that is built already, and has the native one beside it.
const PREBUILT: &str = "SLIDEGATE_PREBUILT";
/// Variables that start so describe the command's build, or are clippy's.
const OF_OUTER_BUILD: [&str; 3] = ["CARGO_CFG_", "CARGO_FEATURE_", "RUSTC_WORKSPACE_WRAPPER"];

pub fn put_into(out: &Path) -> Result<()> {
    println!("cargo::rerun-if-env-changed={PREBUILT}");
    if !has_target()? {
        // Cargo shows this alone. After an `Err`, it shows all that the script has printed.
        println!("cargo::error=the wasm target is missing; run: rustup target add {TARGET}");
        return Ok(());
    }
    let [wasm, native] = match env::var_os(PREBUILT).map(PathBuf::from) {
        Some(wasm) => {
            let built = [wasm.clone(), wasm.with_file_name(NATIVE)];
            built.iter().for_each(|path| println!("cargo::rerun-if-changed={}", path.display()));
            built
        }
        None => [build_wasm("slidegate", &["src"], out)?, build_native(out)?],
    };
    let sources = ["bridge", "src/host/bridge", "src/store/redis/resp.rs"];
    let bridge = build_wasm("slidegate-bridge", &sources, out)?;
    let mut modules = vec![(wasm, "slidegate.wasm"), (bridge, "bridge.wasm")];
    match has_native_host()? {
        true => modules.push((native, NATIVE)),
        false => fs::write(out.join(NATIVE), [])?,
    }
    for (built, name) in modules {
        fs::copy(&built, out.join(name))
            .map_err(|error| format!("{}: {error}", built.display()))?;
    }
    Ok(())
}

/// Envoy's own builds are for Linux with glibc.
fn has_native_host() -> Result<bool> {
    Ok(env::var("TARGET")?.ends_with("-linux-gnu"))
}

fn has_target() -> Result<bool> {
    let mut rustc = Command::new(env::var("RUSTC")?);
    let libraries = rustc.args(["--print", "target-libdir", "--target", TARGET]).output()?.stdout;
    Ok(Path::new(String::from_utf8(libraries)?.trim_end()).is_dir())
}

fn build_wasm(package: &str, sources: &[&str], out: &Path) -> Result<PathBuf> {
    let mut cargo = cargo(package, sources, out)?;
    // This overrides every other source of flags. A linker or a CPU for the command would break it.
    cargo.env("CARGO_ENCODED_RUSTFLAGS", "");
    if !cargo.args(["--profile", "module", "--target", TARGET]).status()?.success() {
        return Err(format!("{package} does not build for {TARGET}").into());
    }
    Ok(target_folder(out)?.join(TARGET).join(format!("module/{}.wasm", package.replace('-', "_"))))
}

fn build_native(out: &Path) -> Result<PathBuf> {
    let (mut cargo, mut folder) = (cargo("slidegate", &["src"], out)?, target_folder(out)?);
    cargo.args(["--profile", "native", "--no-default-features", "--features", "native"]);
    let target = env::var("TARGET")?;
    if target != env::var("HOST")? {
        cargo.args(["--target", &target]);
        folder.push(target);
    }
    if has_native_host()? && !cargo.status()?.success() {
        return Err(format!("{NATIVE} does not build").into());
    }
    Ok(folder.join("native").join(NATIVE))
}

/// In a checkout, all profiles and `make module` share one build of each module. Any other target
/// folder may also hold another version's, which Cargo can take for this one's.
fn target_folder(out: &Path) -> Result<PathBuf> {
    let own = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("target");
    Ok(if out.starts_with(&own) { own } else { out.join("target") })
}

fn cargo(package: &str, sources: &[&str], out: &Path) -> Result<Command> {
    for source in sources.iter().chain(&["Cargo.toml", "Cargo.lock"]) {
        println!("cargo::rerun-if-changed={source}");
    }
    let mut cargo = Command::new(env::var("CARGO")?);
    cargo.args(["rustc", "--locked", "--lib", "--crate-type", "cdylib", "--package", package]);
    cargo.arg("--target-dir").arg(target_folder(out)?).stdout(io::stderr());
    for (name, _) in env::vars_os() {
        if OF_OUTER_BUILD.iter().any(|start| name.to_string_lossy().starts_with(start)) {
            cargo.env_remove(name);
        }
    }
    // Under its usual name, a dependency that watches it would make this and `make module` undo each other.
    cargo.env_remove("RUSTC").env("CARGO_BUILD_RUSTC", env::var("RUSTC")?);
    Ok(cargo)
}
