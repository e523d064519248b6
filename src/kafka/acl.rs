//! The ACLs that a call needs. Kafka's refusal tells only the type of the resource.

use std::fmt;

use rdkafka::error::RDKafkaErrorCode as Code;

/// Operations and a resource's name. Displays in the words of `kafka-acls.sh`.
#[derive(Clone, Copy)]
pub enum Acl<'a> {
    Topic(&'static str, &'a str),
    Group(&'static str, &'a str),
    TransactionalId(&'a str),
}

impl Acl<'_> {
    /// Whether a broker answers with this code if the ACL is missing.
    pub fn explains(self, code: Code) -> bool {
        matches!(
            (self, code),
            (Self::Topic(..), Code::TopicAuthorizationFailed)
                // Whoever may write to no topic is refused a producer id.
                | (Self::Topic("Write", _), Code::ClusterAuthorizationFailed)
                | (Self::Group(..), Code::GroupAuthorizationFailed)
                | (Self::TransactionalId(_), Code::TransactionalIdAuthorizationFailed)
        )
    }

    /// The sentence that asks for it.
    pub fn advice(self) -> String {
        format!("Grant the job's Kafka user {self}")
    }
}

impl fmt::Display for Acl<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Topic(operations, name) => write!(f, "{operations} on Topic {name}"),
            Self::Group(operations, name) => write!(f, "{operations} on Group {name}"),
            Self::TransactionalId(name) => write!(f, "Write on TransactionalId {name}"),
        }
    }
}
