//! The values of a column that its server would replace with others, without a word.

use crate::model::{Error, Result};

/// What a column takes as it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Admits {
    /// An `AUTO_INCREMENT` column of dolphin's takes the next number for 0, and if it is required for NULL.
    Counted { is_required: bool },
    /// Its enums take a number for a label's place, and may take a label in another case.
    Label(Vec<String>),
    /// Its sets also put their labels in this order.
    Labels(Vec<String>),
    /// It has another character set than the database, and may get our bytes unconverted.
    Ascii,
}

impl Admits {
    /// `None` stands for NULL.
    pub fn check(&self, text: Option<&[u8]>) -> Result<()> {
        let is = |text: &[u8], label: &String| label.as_bytes() == text;
        let why = match (self, text) {
            (Self::Counted { .. }, Some(b"0" | b"-0")) | (Self::Counted { is_required: true }, None) => {
                "AUTO_INCREMENT would put the next number in its place"
            }
            (Self::Label(labels), Some(text)) if !labels.iter().any(|label| is(text, label)) => {
                "it is none of the labels"
            }
            (Self::Labels(labels), Some(text @ [_, ..])) => {
                let mut later = labels.iter();
                if text.split(|&byte| byte == b',').all(|text| later.any(|label| is(text, label))) {
                    return Ok(());
                }
                "it is not a list of the labels in their order"
            }
            (Self::Ascii, Some(text)) if !text.is_ascii() => {
                "it is not ASCII, and the column has another character set than its database"
            }
            _ => return Ok(()),
        };
        Err(Error::fatal(why))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_would_be_stored_as_it_is_passes() {
        let labels = || vec!["a".to_owned(), "b".to_owned()];
        for (admits, passing, refused) in [
            (Admits::Counted { is_required: true }, [Some("1"), Some("-10")], [Some("0"), None]),
            (Admits::Label(labels()), [Some("b"), None], [Some("2"), Some("A")]),
            (Admits::Labels(labels()), [Some("a,b"), Some("")], [Some("b,a"), Some("a,a")]),
        ] {
            let passes = |text: Option<&str>| admits.check(text.map(str::as_bytes)).is_ok();
            assert_eq!((passing.map(passes), refused.map(passes)), ([true; 2], [false; 2]), "{admits:?}");
        }
    }
}
