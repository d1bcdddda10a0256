//! Mistakes on the command line that the parser cannot explain by itself.

use std::path::Path;

use clap::error::{ContextKind, ContextValue};

use super::report::printable;

/// Flags that do not fit together, which has the status of a wrong command line.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(pub String);

/// Suggests `run` where a file stands in the place of the subcommand.
pub fn suggest_run(mut error: clap::Error) -> clap::Error {
    if let Some(ContextValue::String(word)) = error.get(ContextKind::InvalidSubcommand)
        && (word.contains(['.', '/']) || Path::new(word).is_file())
    {
        let tip = format!("to run this model, use 'odla run {}'", printable(word));
        error.remove(ContextKind::SuggestedSubcommand);
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    error
}
