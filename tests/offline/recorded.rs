//! The traffic in `tests/fixtures/opengauss`.

/// The folders with the traffic of each release.
pub const RELEASES: [&str; 3] = ["5.0.3", "6.0.2", "7.0.0-RC1"];

/// The scenario's values from 6.0.2, as this release prints them: from 7.0 on, a float has only the digits that it needs.
pub fn as_printed_by(release: &str, text: String) -> String {
    match release < "7" {
        true => text,
        false => text.replace(".100000001", ".1").replace(".300000000000000044", ".30000000000000004"),
    }
}

/// One protocol message, without its length.
pub struct Message {
    pub is_from_client: bool,
    /// The start-up packet has none.
    pub tag: Option<u8>,
    pub body: Vec<u8>,
}

pub fn trace(name: &str) -> Vec<Message> {
    let path = format!("{}/tests/fixtures/opengauss/{name}.jsonl", env!("CARGO_MANIFEST_DIR"));
    let message = |line| {
        let fields: serde_json::Value = serde_json::from_str(line).unwrap();
        Message {
            is_from_client: fields["from"] == "client",
            tag: fields["tag"].as_str().unwrap().bytes().next(),
            body: hex::decode(fields["hex"].as_str().unwrap()).unwrap(),
        }
    };
    std::fs::read_to_string(path).unwrap().lines().map(message).collect()
}

/// The bodies of the server's CopyData messages.
pub fn copy_data(name: &str) -> Vec<Vec<u8>> {
    let sent = trace(name).into_iter().filter(|message| !message.is_from_client);
    sent.filter(|message| message.tag == Some(b'd')).map(|message| message.body).collect()
}
