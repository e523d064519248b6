use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Shape;

/// What one sink's transforms make of one table, in the form that checkpoints store. The default is the
/// table as it is. It holds no option's text, which may be the secret of a mask.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Recipe {
    /// A digest of the rules that apply. Unlike `effect` it survives DDL, but perhaps not a new release.
    #[serde(skip_serializing_if = "is_zero")]
    pub rules: u32,
    /// A digest of what they do to the rows, with the columns that the table has now.
    #[serde(skip_serializing_if = "is_zero")]
    pub effect: u32,
    /// A digest of the name that they give it, if that is another.
    #[serde(skip_serializing_if = "is_zero")]
    pub name: u32,
    /// Whether some rows do not get through.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub filters: bool,
    /// The ids of the columns that the sink does not get as they are, or did not until they were dropped.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub withheld: Vec<u32>,
    /// The sink's columns, unless they are the source's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub columns: Option<Arc<Shape>>,
}

fn is_zero(digest: &u32) -> bool {
    *digest == 0
}

impl Recipe {
    /// Whether the job was edited so that rows made by `old` are not what this would make of them.
    pub fn outdates(&self, old: &Self) -> bool {
        self.name != old.name || (self.rules != old.rules && self.effect != old.effect)
    }
}
