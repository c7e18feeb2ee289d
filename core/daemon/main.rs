fn main() -> std::process::ExitCode {
    switchboard_daemon::main()
}
