fn main() -> std::process::ExitCode {
    slidegate::cli::main()
}
