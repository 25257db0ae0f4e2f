//! `--config`, environment variables, `--log`, man pages, and the owner of new files.

use std::process::Command;

use crate::server::Server;
use crate::support::{StoreFixture, build_request, run_command, to_json_lines};

#[test]
fn settings_come_from_the_command_line_then_the_environment_then_the_file() {
    let fixture = StoreFixture::new(&[]);
    fixture.write("input", to_json_lines(&[build_request(0, "a")]));
    fixture.write("settings.toml", "log = 'error'\n[query]\nformat = 'csv'\n");
    assert_eq!(fixture.run_with_status(0, &["import", "--config=settings.toml", "input"]), "");
    let run_query = |environment_format: &str, flags: &[&str]| {
        let mut command = fixture.command(&["query", "--config=settings.toml", "SELECT subscriber FROM records"]);
        command.args(flags).env("TAPLINE_ANALYTICS_FORMAT", environment_format);
        String::from_utf8(run_command(0, &mut command).stdout).unwrap()
    };
    assert_eq!(run_query("", &[]), "subscriber\na\n");
    assert_eq!(run_query("json", &[]), "{\"subscriber\":\"a\"}\n");
    assert_eq!(run_query("json", &["--format=csv"]), "subscriber\na\n");

    // The settings of `query` do not reach the API's SQL.
    let server = Server::from_command(fixture.command(&["serve"]).env("TAPLINE_ANALYTICS_CONFIG", "settings.toml"));
    assert_eq!(server.post("/api/sql", "SELECT 1 AS n"), (200, r#"{"rows":[{"n":1}]}"#.into()));
}

#[test]
fn man_pages_cover_nested_commands_and_completions_name_the_program() {
    let fixture = StoreFixture::new(&[]);
    fixture.run_with_status(0, &["manual", "--pages-dir", "man"]);
    let page = std::fs::read_to_string(fixture.path("man/tapline-analytics-user-add.1")).unwrap();
    assert!(page.contains(r"\-\-role") && page.contains(r"\-\-config"), "{page}");
    assert!(fixture.run_with_status(2, &["manual", "missing"]).contains("tapline-analytics --help"));
    let completions = fixture.get_stdout(&["completions", "bash"]);
    assert!(completions.contains("--retain") && completions.contains("-o default tapline-analytics"));
}

#[test]
#[ignore = "system tier: needs root"]
fn files_that_root_writes_belong_to_the_owner_of_the_store() {
    let fixture = StoreFixture::new(&[]);
    fixture.import(&[build_request(0, "a")]);
    run_command(0, Command::new("chown").args(["-R", "65534:65534"]).arg(fixture.path("store")));

    // Only root can read the input.
    run_command(0, Command::new("chmod").arg("600").arg(fixture.path("input")));
    fixture.import(&[build_request(1, "b")]);
    let other_files = run_command(0, Command::new("find").arg(fixture.path("store")).args(["!", "-uid", "65534"]));
    assert_eq!(String::from_utf8_lossy(&other_files.stdout), "");
}
