//! The `siamlda` command.

fn main() -> std::process::ExitCode {
    siamlda_cli::run(std::env::args_os(), None).into()
}
