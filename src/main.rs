//! The `bootstrap` command.

fn main() -> std::process::ExitCode {
    bootstrap::main()
}
