fn main() -> std::process::ExitCode {
    switchboard_embed::main()
}
