//! The command line's own errors. These need no root.

use std::process::Command;

#[track_caller]
fn assert_usage_error(arguments: &str, expected: &str) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_volgrow"));
    let output = command
        .args(arguments.split(' '))
        .env("KUBECONFIG", "/nonexistent")
        .output()
        .unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(2) && stderr.contains(expected),
        "{arguments}: {output:?}"
    );
}

#[test]
fn bad_arguments_exit_with_2_and_name_the_cause() {
    assert_usage_error("grow", "<PATH>");
    assert_usage_error(
        "plan --host-root /nonexistent /x",
        "--host-root /nonexistent",
    );
    assert_usage_error("agent", "--watch");
    assert_usage_error("agent --watch /nonexistent --node-name a", "--coordinator");
    assert_usage_error("agent --watch /nonexistent --interval 0s", "between");
    assert_usage_error(
        "agent --watch /nonexistent --max-mode yes",
        "write auto, manual or off",
    );
    assert_usage_error(
        "agent --node-name a --coordinator localhost --insecure-loopback",
        "http://HOST:PORT",
    );
}

#[test]
fn plain_grpc_is_only_for_loopback_and_only_when_asked_for() {
    assert_usage_error(
        "agent --watch /nonexistent --listen 127.0.0.1:0",
        "--insecure-loopback",
    );
    assert_usage_error(
        "agent --node-name a --coordinator http://127.0.0.1:1",
        "https://",
    );
    assert_usage_error(
        "coordinator --admin-listen 0.0.0.0:0",
        "not a loopback address",
    );
    assert_usage_error(
        "coordinator --insecure-loopback --listen 0.0.0.0:0",
        "not a loopback address",
    );
    assert_usage_error(
        "agent --node-name a --coordinator http://coordinator.invalid:1 --insecure-loopback",
        "not a loopback address",
    );
}

#[test]
fn as_a_kubectl_plugin_it_has_help_and_completions() {
    use std::os::unix::process::CommandExt;
    let run = |arguments: &[&str]| {
        let output = Command::new(env!("CARGO_BIN_EXE_volgrow"))
            .arg0("/bin/kubectl-volgrow")
            .args(arguments)
            .output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    };
    let help = run(&["approve", "--help"]);
    assert!(
        help.contains("Usage: kubectl volgrow approve") && help.contains("Examples:"),
        "{help}"
    );
    assert!(run(&["completions", "zsh"]).contains("--all-namespaces"));
    assert_usage_error("describe deployment/x", "pvc/NAME");
}

#[test]
fn flags_for_enlarging_that_cannot_have_their_effect_are_refused() {
    let agent = "agent --watch /nonexistent --autogrow --max-size 9Gi";
    let provider = "--provider exec --exec /bin/false --max-disk-size 9Gi";
    for (flags, words) in [
        (format!("{agent} --enlarge"), "--enlarge needs --provider"),
        (
            format!("{agent} --enlarge --provider aws"),
            "--max-disk-size",
        ),
        (format!("{agent} --dry-run"), "--dry-run is for --enlarge"),
        (format!("{agent} --snapshot-first"), "needs --provider"),
        (
            format!("{agent} --enlarge {provider} --max-mode manual"),
            "needs approval",
        ),
        (
            format!("agent --watch /nonexistent --max-size 9Gi --enlarge {provider}"),
            "needs --autogrow",
        ),
        (
            format!("agent --node-name a --coordinator https://127.0.0.1:1 {provider}"),
            "give it to the enlarger",
        ),
        (
            "agent --watch /nonexistent;/other".to_owned(),
            "with commas",
        ),
        (
            "agent --watch LABEL=data".to_owned(),
            "Name its mount point",
        ),
        ("enlarger --max-disk-size 9Gi".to_owned(), "--provider"),
    ] {
        assert_usage_error(&flags, words);
    }
}

#[test]
fn a_misspelt_variable_is_named_beside_the_error_that_it_causes() {
    let output = Command::new(env!("CARGO_BIN_EXE_volgrow"))
        .arg("agent")
        .env("VOLGROW_WACTH", "/nonexistent")
        .output()
        .unwrap();
    assert!(
        String::from_utf8_lossy(&output.stderr).contains("Did you mean VOLGROW_WATCH?"),
        "{output:?}"
    );
}
