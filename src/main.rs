/// From `build/module.rs`. They are here so that the library can be built without them.
const MODULE: slidegate::Module = slidegate::Module {
    code: include_bytes!(concat!(env!("OUT_DIR"), "/slidegate.wasm")),
    bridge: include_bytes!(concat!(env!("OUT_DIR"), "/bridge.wasm")),
    native: include_bytes!(concat!(env!("OUT_DIR"), "/libslidegate.so")),
};

fn main() -> std::process::ExitCode {
    slidegate::main(MODULE)
}
