fn main() -> std::process::ExitCode {
    switchboard_edge::main()
}
