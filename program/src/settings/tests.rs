use clap::{Args, FromArgMatches, Parser};

use super::*;

const POLICY: Policy = Policy { isolated_commands: &["generate"], section_aliases: &[("doctor", "capture")] };

#[derive(Debug, PartialEq, Parser)]
#[command(name = "tapline")]
enum Program {
    Capture(Flags),
    Doctor(Flags),
    Replay(Flags),
    Generate(Flags),
}

#[derive(Debug, Default, PartialEq, Args)]
struct Flags {
    #[arg(short, long, required = true)]
    interface: Vec<String>,
    #[arg(long)]
    workers: Option<u8>,
    #[arg(long)]
    keep_media: bool,
    #[arg(long, conflicts_with = "kafka")]
    output: Option<String>,
    #[arg(long)]
    kafka: Option<String>,
    #[arg(long, requires = "kafka", value_parser = ["a", "b"])]
    topic: Option<String>,
    files: Vec<String>,
}

fn parse_flags(command_line: &str, variables: &[(&str, &str)], file: &str) -> Result<Flags, String> {
    let config = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&config, file).unwrap();
    let path = config.path().to_str().unwrap();
    let arguments = format!("tapline --config {path} {command_line}").split(' ').map(OsString::from).collect();
    let get_variable = |name: &str| variables.iter().find(|(known, _)| *known == name).map(|(_, value)| value.into());
    match merge_settings(build_command::<Program>(), &POLICY, arguments, &get_variable)
        .and_then(|matches| Program::from_arg_matches(&matches))
    {
        Ok(Program::Capture(flags) | Program::Doctor(flags) | Program::Replay(flags) | Program::Generate(flags)) => {
            Ok(flags)
        }
        Err(error) => Err(error.to_string().replace(path, "FILE")),
    }
}

fn build_flags(interfaces: &[&str]) -> Flags {
    Flags { interface: interfaces.iter().copied().map(String::from).collect(), ..Flags::default() }
}

#[test]
fn highest_precedence_setting_wins() {
    let file = "\u{feff}interface = ['a', 'b']\r\nworkers = 1\r\nKeep_Media = true\r\n[capture]\r\nworkers = 2\r\n";
    let from_file = |workers| Ok(Flags { workers: Some(workers), keep_media: true, ..build_flags(&["a", "b"]) });
    assert_eq!(parse_flags("replay", &[], file), from_file(1));
    assert_eq!(parse_flags("capture", &[], file), from_file(2));
    assert_eq!(parse_flags("doctor", &[], file), from_file(2));

    let variables = [("TAPLINE_WORKERS", "3"), ("TAPLINE_REPLAY_WORKERS", "4"), ("TAPLINE_OUTPUT", "")];
    assert_eq!(parse_flags("capture", &variables, file), from_file(3));
    assert_eq!(parse_flags("replay", &variables, file), from_file(4));
    assert_eq!(parse_flags("replay --workers 5", &variables, file), from_file(5));

    let variables = [("TAPLINE_INTERFACE", "c d"), ("TAPLINE_KEEP_MEDIA", "False")];
    assert_eq!(parse_flags("replay", &variables, file), Ok(Flags { workers: Some(1), ..build_flags(&["c", "d"]) }));
    let expected = Flags { workers: Some(1), files: vec!["-x".into()], ..build_flags(&["e"]) };
    assert_eq!(parse_flags("replay -i e -- -x", &variables, file), Ok(expected));
}

#[test]
fn explicit_flag_overrides_conflicting_settings() {
    let flags = parse_flags("capture --output f", &[], "interface = 'a'\nkafka = 'broker'\ntopic = 'a'").unwrap();
    assert_eq!((flags.output.as_deref(), flags.kafka), (Some("f"), None));
}

#[test]
fn isolated_command_ignores_shared_settings() {
    assert!(
        parse_flags("generate", &[("TAPLINE_INTERFACE", "a")], "interface = 'a'").unwrap_err().contains("--interface")
    );
    assert_eq!(
        parse_flags("generate", &[], "output = 'records'\n[generate]\ninterface = 'b'"),
        Ok(build_flags(&["b"]))
    );
}

#[test]
fn error_names_its_origin() {
    for (file, message) in [
        ("\nworkers = 300", "FILE, line 2: invalid value '300' for '--workers"),
        ("workers = [1, 2]", "FILE, line 1: expected one value"),
        ("topic = 'c'", "expected one of a, b"),
        ("keep-media = 'maybe'", "FILE, line 1: expected true or false"),
        ("keep-media = true\nkeep_media = false", "FILE, line 2: keep-media is given twice"),
        ("kafka = 'a'\noutput = 'b'", "FILE, line 2: the argument '--kafka <KAFKA>' cannot be used with"),
        ("wrokers = 1", "FILE, line 1: --wrokers is not a flag"),
        ("[replay]\nwrokers = 1", "FILE, line 2: `tapline replay` has no flag --wrokers"),
        ("[doctor]", "FILE, line 1: `tapline doctor` reads [capture]"),
        ("\n[probe]", "FILE, line 2: [probe] is not a command"),
        ("\n\nkafka = broker", "FILE, line 3: "),
    ] {
        let error = parse_flags("capture -i a", &[], file).unwrap_err();
        assert!(error.contains(message), "{error}");
    }
    let error = parse_flags("capture -i a", &[("TAPLINE_WORKERS", "many")], "").unwrap_err();
    assert!(error.contains("TAPLINE_WORKERS: invalid value 'many'"), "{error}");
}

#[test]
fn log_filter_is_a_setting_of_every_command() {
    let error = parse_flags("generate -i a", &[("TAPLINE_LOG", "verbose")], "").unwrap_err();
    assert!(error.contains("TAPLINE_LOG: invalid value 'verbose'"), "{error}");
}
