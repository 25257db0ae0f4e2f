//! Which cluster and topic, and the user's client properties.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;

/// Ends with the schema version.
pub const DEFAULT_TOPIC: &str = "tapline.v1";
const _: () = assert!(tapline_record::SCHEMA_VERSION == 1, "name the new version in DEFAULT_TOPIC");

const BROKERS: &str = "bootstrap.servers";

/// librdkafka's aliases, so that the user's value overrides a default under either name.
const ALIASES: [(&str, &str); 6] = [
    ("metadata.broker.list", BROKERS),
    ("request.required.acks", "acks"),
    ("compression.codec", "compression.type"),
    ("queue.buffering.max.ms", "linger.ms"),
    ("delivery.timeout.ms", "message.timeout.ms"),
    ("sasl.mechanisms", "sasl.mechanism"),
];

/// With these, a broker's recovery is detected within a few seconds.
const CLIENT_DEFAULTS: [(&str, &str); 4] = [
    ("client.id", "tapline"),
    ("reconnect.backoff.max.ms", "1000"),
    ("socket.connection.setup.timeout.ms", "7000"),
    ("socket.keepalive.enable", "true"),
];

/// With these, librdkafka would never report a record as delivered.
const UNSUPPORTED: [&str; 2] = ["delivery.report.only.error", "transactional.id"];

/// A setting that cannot be used. No message holds a secret.
#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error("cannot read the Kafka properties in {}: {error}", path.display())]
    Unreadable { path: PathBuf, error: io::Error },
    #[error("{location} is not of the form key=value")]
    InvalidPair { location: String },
    #[error("{location}: {reason}; the properties are librdkafka's, as `kcat -X list` shows them")]
    Property { location: String, reason: String },
    #[error("{location}: Tapline cannot work with {key}; leave it out")]
    Unsupported { location: String, key: String },
    #[error("{0:?} is not a Kafka topic name: use up to 249 letters, digits, `.`, `_` and `-`")]
    Topic(String),
    #[error("no Kafka broker is named: give one or more as HOST:PORT, with commas between them")]
    NoBrokers,
    #[error("Kafka broker number {0} is not of the form HOST:PORT; a user and password go in a file for -F")]
    Broker(usize),
}

/// What producers and consumers of the topic share. `Debug` leaves the properties out.
#[derive(Clone)]
pub struct Settings {
    topic: String,
    properties: BTreeMap<String, String>,
}

impl Settings {
    /// `file` and `pairs` are what kcat takes with `-F` and `-X`. Pairs replace the file, and `brokers`,
    /// unless empty, replaces both.
    pub fn new(brokers: &str, topic: &str, file: Option<&Path>, pairs: &[String]) -> Result<Self, SettingsError> {
        let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        if !(1..250).contains(&topic.len()) || !topic.bytes().all(is_legal) || matches!(topic, "." | "..") {
            return Err(SettingsError::Topic(topic.into()));
        }
        let mut settings = Self { topic: topic.into(), properties: BTreeMap::new() };
        if let Some(path) = file {
            let text =
                fs::read_to_string(path).map_err(|error| SettingsError::Unreadable { path: path.into(), error })?;
            for (index, line) in text.trim_start_matches('\u{feff}').lines().map(str::trim).enumerate() {
                if !line.is_empty() && !line.starts_with(['#', '!']) {
                    settings.add_property(line, format!("line {} of {}", index + 1, path.display()))?;
                }
            }
        }
        for (index, pair) in pairs.iter().enumerate() {
            settings.add_property(pair, format!("-X number {}", index + 1))?;
        }
        if !brokers.trim().is_empty() {
            settings.properties.insert(BROKERS.into(), brokers.trim().into());
        }
        let brokers = Vec::from_iter(settings.brokers().split([',', ' ']).filter(|broker| !broker.is_empty()));
        match brokers.iter().position(|broker| !is_broker(broker)) {
            None if brokers.is_empty() => Err(SettingsError::NoBrokers),
            None => Ok(settings),
            Some(index) => Err(SettingsError::Broker(index + 1)),
        }
    }

    fn add_property(&mut self, pair: &str, location: String) -> Result<(), SettingsError> {
        // A malformed key is not shown, since it may be part of a secret.
        let is_plain_key = |key: &str| key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._".contains(&byte));
        let Some((key, value)) = pair.split_once('=').filter(|(key, _)| is_plain_key(key.trim())) else {
            return Err(SettingsError::InvalidPair { location });
        };
        let (key, value) = (key.trim().to_ascii_lowercase(), value.trim_start());
        if UNSUPPORTED.contains(&key.as_str()) {
            return Err(SettingsError::Unsupported { location, key });
        }
        if key == "sasl.jaas.config" {
            let quoted = |name| value.split_once(name).and_then(|(_, rest): (_, &str)| rest.split('"').next());
            if let (Some(user), Some(password)) = (quoted("username=\""), quoted("password=\"")) {
                self.properties.insert("sasl.username".into(), user.into());
                self.properties.insert("sasl.password".into(), password.into());
                return Ok(());
            }
        }
        let check = |key: &str| ClientConfig::new().set(key, value).create_native_config().map(drop);
        let key = key.strip_prefix("topic.").filter(|bare| check(bare).is_ok()).unwrap_or(&key);
        match check(key) {
            Ok(()) => {
                let key = ALIASES.iter().find(|(alias, _)| *alias == key).map_or(key, |(_, name)| name);
                self.properties.insert(key.into(), value.into());
                Ok(())
            }
            Err(KafkaError::ClientConfig(_, reason, ..)) => {
                Err(SettingsError::Property { location, reason: redact_value(reason.trim(), key, value) })
            }
            Err(_) => Err(SettingsError::InvalidPair { location }),
        }
    }

    pub fn brokers(&self) -> &str {
        self.properties.get(BROKERS).map_or("", String::as_str)
    }

    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// A client's configuration: `defaults`, and over them what the user set.
    pub fn client_config(&self, defaults: &[(&str, &str)]) -> ClientConfig {
        let defaults = CLIENT_DEFAULTS.iter().chain(defaults).map(|&(key, value)| (key.into(), value.into()));
        defaults.chain(self.properties.clone()).collect()
    }

    /// Returns `text` with every secret of these settings replaced. Apply it to all text from the client library.
    pub fn redact(&self, text: &str) -> String {
        self.properties.iter().fold(text.into(), |text, (key, value)| redact_value(&text, key, value))
    }
}

/// `[PROTOCOL://]HOST[:PORT]`. librdkafka would skip a bad entry, or wrap its port, and a probe would spool for ever.
fn is_broker(text: &str) -> bool {
    let (protocol, address) = text.split_once("://").unwrap_or(("plaintext", text));
    let (host, port) = address.rsplit_once(':').filter(|_| !address.ends_with(']')).unwrap_or((address, "9092"));
    ["plaintext", "ssl", "sasl_plaintext", "sasl_ssl"].iter().any(|known| protocol.eq_ignore_ascii_case(known))
        && !host.contains(['@', '/', ';'])
        && port.parse::<u16>().is_ok_and(|port| port > 0)
}

fn redact_value(text: &str, key: &str, value: &str) -> String {
    let secret = ["password", "passphrase", "secret", "key.pem", "jaas", "oauthbearer.config"];
    if !value.is_empty() && secret.iter().any(|word| key.contains(word)) {
        text.replace(value, "[secret]")
    } else {
        text.into()
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Settings").field("brokers", &self.brokers()).field("topic", &self.topic).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_pair(pair: &str) -> Result<Settings, SettingsError> {
        Settings::new("broker:9092", DEFAULT_TOPIC, None, &[pair.into()])
    }

    #[test]
    fn a_file_with_bom_and_crlf_is_read_and_pairs_override_it() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let text = "\u{feff}# ours\r\n\r\nmetadata.broker.list = a:1\r\n Client.ID=one \r\nlinger.ms=1\r\n\
                    sasl.jaas.config=x.ScramLoginModule required username=\"u\" password=\"p=q\";\r\n";
        fs::write(&file, text).unwrap();
        let pairs = ["queue.buffering.max.ms=2".into(), "topic.request.required.acks=1".into()];
        let config = Settings::new("", "t", Some(file.path()), &pairs).unwrap().client_config(&[("acks", "all")]);
        let values = [BROKERS, "client.id", "linger.ms", "acks", "sasl.password"].map(|key| config.get(key).unwrap());
        assert_eq!(values, ["a:1", "one", "2", "1", "p=q"]);
    }

    #[test]
    fn no_message_shows_a_secret() {
        for pair in
            ["sasl.pasword=hunter2", "sasl.password hunter2", "sasl.password:hunter2=", "sasl.jaas.config=hunter2"]
        {
            let message = parse_pair(pair).unwrap_err().to_string();
            assert!(message.contains("-X number 1") && !message.contains("hunter2"), "{message}");
        }
        let settings = parse_pair("sasl.password=hunter2").unwrap();
        assert!(!format!("{settings:?} {}", settings.redact("bad hunter2")).contains("hunter2"));
    }

    #[test]
    fn a_bad_topic_or_property_or_no_broker_is_refused() {
        assert!(matches!(parse_pair("transactional.id=probe"), Err(SettingsError::Unsupported { .. })));
        assert!(matches!(Settings::new("a:1", "two words", None, &[]), Err(SettingsError::Topic(_))));
        assert!(matches!(Settings::new(" ", "t", None, &[]), Err(SettingsError::NoBrokers)));
        assert!(Settings::new("a, b:1,SSL://c:2,[2001:db8::1]:3,[::1]", "t", None, &[]).is_ok());
        for broker in ["kafka://a:1", "a:99999", "a:", "user:hunter2@a:1", "a:1/topic", "a:1;b:1"] {
            assert!(matches!(Settings::new(&format!("a:1,{broker}"), "t", None, &[]), Err(SettingsError::Broker(2))));
        }
    }
}
