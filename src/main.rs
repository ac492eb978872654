/// From `build/module.rs`. It is here so that the library can be built without it.
const MODULE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/slidegate.wasm"));

fn main() -> std::process::ExitCode {
    slidegate::main(MODULE)
}
