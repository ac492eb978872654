fn main() -> std::process::ExitCode {
    slidegate::main()
}
