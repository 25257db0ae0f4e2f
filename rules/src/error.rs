//! The errors of a rules file.

use tapline_text::TextError;

/// An error in a rules file, or in a table that it names.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{file}, {cause}")]
pub struct RulesError {
    pub file: String,
    pub cause: TextError,
}

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("cannot read the rules file {0}")]
    Unreadable(String, #[source] std::io::Error),
    #[error("the rules file {0} is empty; for no rules, put a # comment in it")]
    Empty(String),
    #[error(transparent)]
    Invalid(#[from] RulesError),
}
