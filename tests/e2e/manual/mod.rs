//! Checks the manual: its links resolve, its flags exist, and its commands work.

mod host;
mod pages;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use host::HostFixture;
use pages::{Page, split_commands, split_invocations};

use crate::support::netns::run_in_namespace;
use crate::support::{TAPLINE, run_command};

/// Built by `cargo test --workspace`, beside `tapline`.
pub fn find_analytics_program() -> PathBuf {
    let path = Path::new(TAPLINE).with_file_name("tapline-analytics");
    assert!(path.exists(), "{} is missing; run scripts/test.sh --system", path.display());
    path
}

/// Every flag that the manual gives to `program`, in a block or in running text, must be in that command's help.
fn check_flags(program: &Path) {
    let (name, mut help_texts) = (program.file_name().unwrap().to_str().unwrap(), HashMap::new());
    for page in pages::load_all() {
        let lines = page.list_blocks("sh").flat_map(split_commands).chain(page.list_code_spans());
        for call in lines.flat_map(|line| split_invocations(&line)).filter(|call| call[0] == name) {
            let Some(command) = call.get(1).filter(|word| word.starts_with(|c: char| c.is_ascii_lowercase())) else {
                continue;
            };
            let read_help = || run_command(Command::new(program).args([command, "--help"])).assert_exit_code(0).stdout;
            let help: &String = help_texts.entry(command.clone()).or_insert_with(read_help);
            for flag in call.iter().filter(|word| word.starts_with('-') && word.len() > 1) {
                let is_known = help.split([' ', ',', '\n']).any(|word| flag.split('=').next() == Some(word));
                assert!(is_known, "{}: `{name} {command}` has no flag {flag}", page.name());
            }
        }
    }
    assert!(help_texts.len() > 5, "the manual names only {:?}", help_texts.keys());
}

#[test]
fn links_resolve_to_files_and_headings() {
    let mut broken = Vec::new();
    for page in pages::load_all() {
        for link in page.list_links().filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let path = if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
            if !(path.exists() && (anchor.is_empty() || Page::read(path).list_anchors().contains(&anchor.into()))) {
                broken.push(format!("{}: {link}", page.name()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn probe_has_every_documented_flag() {
    check_flags(Path::new(TAPLINE));
}

#[test]
#[ignore = "system tier: needs root, Kafka, kcat and tapline-analytics"]
fn documented_commands_work_from_a_mirror_port_to_the_dashboard() {
    check_flags(&find_analytics_program());
    run_in_namespace(|| {
        let pages = pages::load_all();
        let mut host = HostFixture::new(&pages);
        for page in &pages {
            page.list_blocks("sh").for_each(|block| host.run_block(block));
            if page.name() == "README.md" {
                host.assert_traffic_on_dashboard();
            }
            host.stop_servers();
        }
    });
}
