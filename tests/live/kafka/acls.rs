//! The ACLs of `docs/kafka.md`: together they are enough, and each one that is missing is named.

use gauss_cdc::internals::kafka::TestClient;
use rdkafka::Offset;
use rdkafka::producer::BaseRecord;

use super::broker::{Broker, JobFile};
use super::node::KAFKA;
use crate::support::*;

const PAGE: &str = include_str!("../../../docs/kafka.md");
const ROW: &str = r#"{"id":1}"#;

pub fn cases() -> Vec<Case> {
    let cases = [
        case!(serverless a_sink_needs_the_listed_acls),
        case!(serverless an_exactly_once_sink_needs_the_listed_acls),
        case!(serverless a_source_needs_the_listed_acls),
        case!(serverless a_missing_topic_needs_create),
    ];
    cases.into_iter().map(|case| case.needs(KAFKA).on_request("ALL")).collect()
}

/// A row of the page's table.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Acl {
    operation: &'static str,
    kind: &'static str,
    resource: &'static str,
    /// Without it, the job warns and goes on.
    is_optional: bool,
}

fn listed(users: &[&str]) -> Vec<Acl> {
    let row = |line: &'static str| match line
        .split('|')
        .map(|cell| cell.trim_matches([' ', '`']))
        .collect::<Vec<_>>()[..]
    {
        ["", user, operation, kind, resource, note, ""] if users.contains(&user) => {
            Some(Acl { operation, kind, resource, is_optional: note.contains("warn") })
        }
        _ => None,
    };
    PAGE.lines().filter_map(row).collect()
}

/// A relay whose source or sink logs in as a new user.
struct Trial {
    broker: &'static Broker,
    /// Also the consumer group.
    user: String,
    /// The one that the user reads or writes.
    topic: String,
    output: String,
    checkpoints: String,
    job: JobFile,
}

impl Trial {
    /// With no `semantics`, the user is the source's.
    async fn new(semantics: Option<&str>, has_topics: bool) -> Self {
        let (broker, user) = (Broker::shared(), unique_name());
        let from = broker.topic(1).await;
        let (output, checkpoints) = match has_topics {
            true => (broker.topic(1).await, broker.topic_with(1, &[("cleanup.policy", "compact")]).await),
            false => (unique_name(), unique_name()),
        };
        broker.send([BaseRecord::to(&from).payload(ROW.as_bytes())]);
        broker.node().tell(&format!("user {user} secret"));
        let listener = TestClient { servers: broker.node().address("SASL_PLAINTEXT").to_owned() }.option();
        let sasl = format!("sasl {{ mechanism = SCRAM-SHA-256, username = {user}, password = secret }}");
        // A job that waits for an answer instead of noticing the refusal hangs the case.
        let config = format!("security.protocol = SASL_PLAINTEXT, {sasl}, request.timeout.ms = 600000");
        let login = format!("{listener}, kafka.config {{ {config} }}");
        let (source, sink, topic) = match semantics {
            None => (login, broker.option(), from.clone()),
            Some("NON") => (broker.option(), login, output.clone()),
            Some(mode) => {
                let sink = format!("{login}, semantics = {mode}, checkpoint_topic = {checkpoints}");
                (broker.option(), sink, output.clone())
            }
        };
        let job = JobFile::of(
            &format!("Kafka {{ {source}, topic = {from}, consumer.group = {user} }}"),
            &format!("Kafka {{ {sink}, topic = {output} }}"),
        );
        Self { broker, user, topic, output, checkpoints, job }
    }

    fn name(&self, acl: Acl) -> String {
        match acl.resource {
            "topic" => self.topic.clone(),
            "checkpoint_topic" => self.checkpoints.clone(),
            "consumer.group" => self.user.clone(),
            "The transactional id" => format!("gauss-cdc-kafka-group-{}.kafka", self.user),
            other => panic!("what is {other}?"),
        }
    }

    fn allow(&self, acl: Acl) {
        self.broker.node().tell(&format!(
            "allow {} {} {} {}",
            self.user,
            acl.operation,
            acl.kind,
            self.name(acl)
        ));
    }

    /// Expects a line that asks for this ACL, and no retry.
    fn assert_asks_for(&self, acl: Acl, said: &str) {
        let resource = format!(" on {} {}", acl.kind, self.name(acl));
        let mut grants =
            said.lines().filter_map(|line| Some(line.split_once("Grant")?.1.split_once(&resource)?.0));
        assert!(grants.any(|operations| operations.contains(acl.operation)), "without {acl:?}:\n{said}");
        assert!(!said.contains("; retry"), "without {acl:?}:\n{said}");
    }

    async fn assert_refused(&self, acl: Acl) {
        let log = self.job.try_catch_up().await.failed().stderr;
        self.assert_asks_for(acl, log.lines().last().unwrap());
        self.assert_asks_for(acl, &log);
    }

    /// Gives the log.
    async fn assert_delivers(&self) -> String {
        let log = self.job.catch_up().await.stderr;
        self.broker.wait_for_transaction(&self.output, false).await;
        assert_eq!(self.broker.lines(&self.output).trim_end(), ROW);
        log
    }
}

/// Leaves out each ACL in turn, and then grants it. Gives the last trial.
async fn try_without_each(semantics: Option<&str>, acls: &[Acl]) -> Trial {
    let (optional, needed): (Vec<Acl>, Vec<Acl>) = acls.iter().partition(|acl| acl.is_optional);
    let mut last = None;
    for &missing in &needed {
        let trial = Trial::new(semantics, true).await;
        needed.iter().filter(|&&acl| acl != missing).for_each(|&acl| trial.allow(acl));
        trial.assert_refused(missing).await;
        // A user who may see the resource is refused later, and in another way.
        if missing.operation != "Describe" {
            trial.allow(Acl { operation: "Describe", ..missing });
            trial.assert_refused(missing).await;
        }
        if missing.operation != "Write" {
            trial.assert_asks_for(missing, &trial.job.command("check").run().await.exited(2).stdout);
        }
        trial.allow(missing);
        let log = trial.assert_delivers().await;
        optional.iter().for_each(|&acl| trial.assert_asks_for(acl, &log));
        last = Some(trial);
    }
    let trial = last.unwrap();
    optional.iter().for_each(|&acl| trial.allow(acl));
    trial.job.command("check").run().await.succeeded();
    let log = trial.assert_delivers().await;
    assert!(!log.contains("Grant"), "{log}");
    trial.job.command("drop").run().await.succeeded();
    trial
}

async fn a_sink_needs_the_listed_acls() {
    let acls = listed(&["Every sink"]);
    try_without_each(Some("NON"), &acls).await;

    // A user who may write elsewhere is given a producer id, and is refused at the first message.
    let (trial, write) = (Trial::new(Some("NON"), true).await, acls[0]);
    trial.allow(Acl { resource: "checkpoint_topic", ..write });
    trial.allow(Acl { operation: "Describe", ..write });
    trial.assert_refused(write).await;
}

async fn an_exactly_once_sink_needs_the_listed_acls() {
    try_without_each(Some("EXACTLY_ONCE"), &listed(&["Every sink", "EXACTLY_ONCE"])).await;
}

async fn a_source_needs_the_listed_acls() {
    let trial = try_without_each(None, &listed(&["Source"])).await;
    assert_eq!(trial.broker.committed(&trial.user, &trial.topic), [Offset::Offset(1)]);
}

async fn a_missing_topic_needs_create() {
    let (trial, acls) =
        (Trial::new(Some("EXACTLY_ONCE"), false).await, listed(&["Every sink", "EXACTLY_ONCE"]));
    acls.iter().for_each(|&acl| trial.allow(acl));
    for resource in ["checkpoint_topic", "topic"] {
        let create = Acl { operation: "Create", resource, ..acls[0] };
        trial.assert_refused(create).await;
        trial.allow(create);
    }
    trial.assert_delivers().await;
}
