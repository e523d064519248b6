//! `bootstrap.servers` and `kafka.config`, which takes librdkafka's names and the Java client's.

use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaConfRes;

use crate::job::{Options, Secret, Setting};

/// How to reach a Kafka cluster.
#[derive(Clone, Debug)]
pub struct KafkaClient {
    pub servers: String,
    /// `request.timeout.ms`: how long the cluster may take to answer before it counts as down.
    pub timeout: Duration,
    /// By librdkafka's names. Any value may be a password.
    settings: BTreeMap<String, Secret>,
}

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(15);

/// Several times as many as librdkafka has. Each is tried on a client's configuration of its own.
const MAX_SETTINGS: usize = 1000;

/// Another client's name for a setting, and the one used here.
const SYNONYMS: &[(&str, &str)] = &[
    ("delivery.timeout.ms", "message.timeout.ms"),
    ("max.request.size", "message.max.bytes"),
    ("metadata.max.age.ms", "topic.metadata.refresh.interval.ms"),
    ("fetch.max.wait.ms", "fetch.wait.max.ms"),
    ("ssl.truststore.certificates", "ssl.ca.pem"),
    ("ssl.keystore.certificate.chain", "ssl.certificate.pem"),
    ("ssl.keystore.key", "ssl.key.pem"),
];

const KEEPS_ORDER: &str = "the producer is idempotent, retries, and waits for every replica in sync";
const NO_CLASSES: &str = "no Java class is loaded";

/// Settings that the job decides: the name, the values that agree with it, and why.
const DECIDED: &[(&str, &[&str], &str)] = &[
    ("acks", &["all", "-1"], KEEPS_ORDER),
    ("request.required.acks", &["all", "-1"], KEEPS_ORDER),
    ("enable.idempotence", &["true"], KEEPS_ORDER),
    ("retries", &[], KEEPS_ORDER),
    ("message.send.max.retries", &[], KEEPS_ORDER),
    ("partitioner", &["murmur2", "murmur2_random"], "keys are hashed as the Java client hashes them"),
    ("transactional.id", &[], "use `semantics = EXACTLY_ONCE` and `transaction_prefix`"),
    ("group.id", &[], "use `consumer.group`"),
    ("enable.auto.commit", &["false"], "offsets are committed once every sink is durable"),
    ("bootstrap.servers", &[], "the one outside `kafka.config` counts"),
    ("metadata.broker.list", &[], "use `bootstrap.servers`"),
    ("allow.auto.create.topics", &[], "a sink creates its topics, and a source never does"),
    ("max.poll.records", &[], "batches are bounded in bytes"),
    ("max.block.ms", &[], "`request.timeout.ms` and `delivery.timeout.ms` bound every wait"),
    ("ssl.truststore.password", &[], "a PEM file of certificates has no password"),
    ("key.serializer", &[], NO_CLASSES),
    ("value.serializer", &[], NO_CLASSES),
    ("key.deserializer", &[], NO_CLASSES),
    ("value.deserializer", &[], NO_CLASSES),
    ("partitioner.class", &[], NO_CLASSES),
    ("interceptor.classes", &[], NO_CLASSES),
    ("plugin.library.paths", &[], "no plugin is loaded"),
];

const MECHANISMS: &[&str] = &["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];

impl KafkaClient {
    pub(in crate::job) fn parse(options: &Options) -> Option<Self> {
        let servers = options.get("bootstrap.servers").required().parse(|text| match text.trim() {
            "" => Err("must name at least one host:port"),
            _ if text.contains('@') => Err("must hold no login: put that in `kafka.config`"),
            servers => Ok(servers.to_owned()),
        });
        let mut client = Self { servers: String::new(), timeout: DEFAULT_TIMEOUT, settings: BTreeMap::new() };
        let given = options.map("kafka.config");
        if given.len() > MAX_SETTINGS {
            options.error(format_args!("`kafka.config` may hold only {MAX_SETTINGS} settings"));
            return None;
        }
        for (name, setting) in &given {
            client.translate(name, setting, &given);
        }
        let uses_sasl =
            client.get("security.protocol").is_some_and(|name| name.to_lowercase().contains("sasl"));
        if uses_sasl && client.get("sasl.mechanism").is_none() {
            options.error(format_args!("`kafka.config` needs `sasl.mechanism`: {}", MECHANISMS.join(", ")));
        }
        Some(Self { servers: servers?, ..client })
    }

    /// What the job sets, by librdkafka's names.
    pub fn settings(&self) -> impl Iterator<Item = (&str, &str)> {
        self.settings.iter().map(|(name, value)| (name.as_str(), value.expose()))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.settings.get(name).map(Secret::expose)
    }

    fn translate(&mut self, name: &str, setting: &Setting, given: &[(String, Setting)]) -> Option<()> {
        let value = setting.text()?;
        if let Some((_, agreeing, why)) = DECIDED.iter().find(|(decided, ..)| *decided == name) {
            if !agreeing.iter().any(|agreed| agreed.eq_ignore_ascii_case(&value)) {
                setting.ignored(why);
            }
            return None;
        }
        let mut set = |name: &str, value: &str| match refusal(name, value) {
            None => drop(self.settings.insert(name.to_owned(), Secret::new(value))),
            Some((RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, _)) => {
                setting.ignored("librdkafka has no such setting")
            }
            Some((_, why)) => setting.error(format_args!("is not accepted: {why}")),
        };
        match name {
            "request.timeout.ms" => {
                set(name, &value);
                self.timeout = setting.millis(1)?;
            }
            "buffer.memory" => {
                set("queue.buffering.max.kbytes", &(setting.number(1024..=1_u64 << 40)? >> 10).to_string());
            }
            // Java's -1 and librdkafka's 0 both leave the size to the system.
            "send.buffer.bytes" | "receive.buffer.bytes" => {
                set(&format!("socket.{name}"), &setting.number(-1..=i32::MAX)?.max(0).to_string());
            }
            "auto.offset.reset" => {
                let choices = [("earliest", "earliest"), ("latest", "latest"), ("none", "error")];
                set(name, setting.choice(&choices)?);
            }
            "sasl.mechanism" | "sasl.mechanisms" => {
                setting.only(MECHANISMS, "Kerberos and OAuth are not built in");
                set("sasl.mechanism", &value.to_ascii_uppercase());
            }
            "sasl.jaas.config" => {
                let (user, password) = setting.parse(jaas_login)?;
                set("sasl.username", &user);
                set("sasl.password", &password);
            }
            "ssl.endpoint.identification.algorithm" if value.is_empty() => set(name, "none"),
            "ssl.truststore.type" | "ssl.keystore.type" => {}
            "ssl.truststore.location" => match store_type(&value, "ssl.truststore.type", given).as_str() {
                "PEM" => set("ssl.ca.location", &value),
                _ => setting
                    .error("must be a PEM file. Make one with: keytool -list -rfc -keystore FILE > ca.pem"),
            },
            "ssl.keystore.location" => match store_type(&value, "ssl.keystore.type", given).as_str() {
                "PEM" => {
                    ["ssl.certificate.location", "ssl.key.location"].iter().for_each(|name| set(name, &value))
                }
                "PKCS12" => set(name, &value),
                _ => setting.error(
                    "must be a PEM or PKCS12 file. Make one with: keytool -importkeystore -srckeystore FILE \
                     -destkeystore client.p12 -deststoretype PKCS12",
                ),
            },
            _ => {
                set(SYNONYMS.iter().find(|(other, _)| *other == name).map_or(name, |(_, ours)| ours), &value)
            }
        }
        Some(())
    }
}

/// Why librdkafka refuses a setting. It quotes only values that should be a number or a keyword.
fn refusal(name: &str, value: &str) -> Option<(RDKafkaConfRes, String)> {
    match ClientConfig::new().set(name, value).create_native_config().err()? {
        // The error's own text holds the value, whatever it is.
        KafkaError::ClientConfig(code, why, ..) => Some((code, why)),
        _ => Some((RDKafkaConfRes::RD_KAFKA_CONF_INVALID, "it holds a NUL character".to_owned())),
    }
}

/// The type of a key or trust store: as the job declares it, or else by the file's name.
fn store_type(path: &str, declaration: &str, given: &[(String, Setting)]) -> String {
    let declared = given.iter().find(|(name, _)| name == declaration).and_then(|(_, kind)| kind.text());
    let by_name = match path.rsplit('.').next().unwrap_or_default().to_ascii_lowercase().as_str() {
        "pem" | "crt" | "cer" => "PEM",
        "p12" | "pfx" => "PKCS12",
        _ => "JKS",
    };
    declared.as_deref().unwrap_or(by_name).to_ascii_uppercase()
}

/// The user and password of a line such as `….PlainLoginModule required username="u" password="p";`.
fn jaas_login(line: &str) -> Result<(String, String), &'static str> {
    const EXPECTED: &str =
        r#"must be like: PlainLoginModule required username="…" password="…"; (or ScramLoginModule)"#;
    let (mut user, mut password, mut rest) = (None, None, line);
    while let Some((before, after)) = rest.split_once('=') {
        let value;
        (value, rest) = jaas_value(after.trim_start()).ok_or(EXPECTED)?;
        match before.split_whitespace().next_back() {
            Some("username") => user = Some(value),
            Some("password") => password = Some(value),
            _ => return Err(EXPECTED),
        }
    }
    user.zip(password).ok_or(EXPECTED)
}

/// The word or quoted string that `text` starts with, and what follows it.
fn jaas_value(text: &str) -> Option<(String, &str)> {
    let mut characters = text.chars();
    let Some(quote @ ('"' | '\'')) = characters.next() else {
        let (word, rest) = text.split_at(text.find([' ', '\t', '\r', '\n', ';']).unwrap_or(text.len()));
        return Some((word.to_owned(), rest));
    };
    let mut value = String::new();
    loop {
        match characters.next()? {
            '\\' => value.push(characters.next()?),
            character if character == quote => return Some((value, characters.as_str())),
            character => value.push(character),
        }
    }
}
