//! Kafka Connect's `{"schema":…,"payload":…}`, which its JSON converter puts around any message.

use super::ReadOptions;
use super::json::{Json, Object};
use crate::format::Format;

/// Whether this is the wrapper, and not a message that has members of the same names.
pub fn is_wrapper(members: &Object<'_>, options: &ReadOptions) -> bool {
    match options.format {
        Format::OggJson | Format::CanalJson | Format::MaxwellJson => {
            members.has("payload") && !members.has("op_type") && !members.has("type")
        }
        Format::Json => {
            let is_struct = |schema: Object<'_>| {
                schema.has("fields") && schema.get("type").is_some_and(|ty| ty.raw() == r#""struct""#)
            };
            members.0.len() == 2
                && members.has("payload")
                && members.get("schema").and_then(Json::object).is_some_and(is_struct)
                && options.fields.iter().all(|field| field.name() != "payload")
        }
        _ => members.has("payload"),
    }
}
