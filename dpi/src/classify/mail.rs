//! The line-based protocols of mail and FTP. They share commands and reply codes, so a shared one counts only together
//! with the other side's last line.

use super::Evidence;
use super::payload::{ByteReader, Payload};
use crate::application::Application::{Ftp, Imap, Pop3, Smtp};

const READY_REPLY: &[&str] = &["220 ", "220-"];

/// Whether `line` is one of `commands`, with or without arguments.
fn is_command(line: &[u8], commands: &[&str]) -> bool {
    let verb = line.split(|byte| matches!(byte, b' ' | b'\r' | b'\n')).next().unwrap_or_default();
    commands.iter().any(|command| verb.eq_ignore_ascii_case(command.as_bytes()))
}

/// RFC 5321 section 4.1.
pub(super) fn detect_smtp(payload: &Payload<'_>) -> Option<Evidence> {
    let line = payload.bytes.read_line()?;
    Smtp.conclude_if(
        line.starts_with_any(&["EHLO ", "HELO ", "MAIL FROM:", "RCPT TO:"])
            || line.starts_with_any(READY_REPLY) && (line.has_keyword("ESMTP") || line.has_keyword(" SMTP")),
    )
}

/// The control connection: RFC 959 section 4, with the extensions of RFC 2389, 2428, 3659 and 4217.
pub(super) fn detect_ftp(payload: &Payload<'_>) -> Option<Evidence> {
    const COMMANDS: &[&str] = &[
        "USER", "PASS", "AUTH", "SYST", "FEAT", "OPTS", "PWD", "CWD", "TYPE", "PASV", "EPSV", "PORT", "EPRT", "RETR",
        "STOR", "SIZE", "MDTM", "MLSD", "NLST",
    ];
    let (line, peer) = (payload.bytes.read_line()?, payload.peer.bytes);
    // Mail submission also has AUTH, and NNTP has codes in this range, but neither has the other commands.
    let is_reply = |line: &[u8]| matches!(line, [b'1'..=b'5', b'0'..=b'5', b'0'..=b'9', b' ' | b'-', ..]);
    let is_ftp_command = |line: &[u8]| {
        is_command(line, COMMANDS) && (!is_command(line, &["AUTH"]) || line.starts_with_any(&["AUTH TLS", "AUTH SSL"]))
    };
    Ftp.conclude_if(
        line.starts_with_any(READY_REPLY) && (line.has_keyword("FTP") || line.has_keyword("FileZilla"))
            || line.starts_with_any(&["227 Entering Passive", "229 Entering Extended"])
            || is_reply(peer) && is_ftp_command(line)
            || is_reply(line) && is_ftp_command(peer)
            || line.starts_with_any(&["PASS "])
                && payload.previous.bytes.starts_with_any(&["USER "])
                && payload.has_port(21),
    )
}

/// RFC 1939, with the extensions of RFC 2449 and 2595.
pub(super) fn detect_pop3(payload: &Payload<'_>) -> Option<Evidence> {
    const COMMANDS: &[&str] = &["USER", "PASS", "APOP", "CAPA", "STLS", "STAT", "LIST", "UIDL", "RETR", "DELE", "TOP"];
    let (line, peer) = (payload.bytes.read_line()?, payload.peer.bytes);
    let is_reply = |line: &[u8]| line.starts_with(b"+OK") || line.starts_with(b"-ERR");
    // Redis also replies +OK, but sends no greeting.
    let is_greeting = line.starts_with(b"+OK ") && (payload.is_first() || line.has_keyword("POP"));
    Pop3.conclude_if(
        is_greeting
            || is_command(line, &["CAPA", "STLS", "UIDL"])
            || is_reply(peer) && is_command(line, COMMANDS)
            || is_reply(line) && is_command(peer, COMMANDS),
    )
}

/// RFC 9051: untagged responses begin with `*`, and commands with a tag.
pub(super) fn detect_imap(payload: &Payload<'_>) -> Option<Evidence> {
    const COMMANDS: &[&str] =
        &["CAPABILITY", "LOGIN", "AUTHENTICATE", "STARTTLS", "SELECT", "EXAMINE", "UID", "FETCH", "IDLE", "NOOP", "ID"];
    let mut words = payload.bytes.read_line()?.splitn(3, |&byte| byte == b' ');
    let (tag, second, rest) = (words.next()?, words.next()?, words.next().unwrap_or_default());
    Imap.conclude_if(match (tag, second) {
        (b"*", b"OK" | b"PREAUTH") => payload.is_first() || rest.has_keyword("IMAP") || rest.starts_with(b"["),
        (b"*", b"CAPABILITY") => rest.has_keyword("IMAP"),
        (b"*", [b'0'..=b'9', ..]) => is_command(rest, &["FETCH", "EXISTS", "RECENT", "EXPUNGE"]),
        _ if rest.is_empty() && is_command(second, &["CAPABILITY"]) => true,
        _ => payload.peer.bytes.starts_with(b"* ") && is_command(second, COMMANDS),
    })
}
