//! The `volgrow` binary.

fn main() -> std::process::ExitCode {
    volgrow::main()
}
