//! The one error type.

/// Why a call gave no answer.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Error {
    /// An argument breaks the contract; the text says which and how.
    #[error("{0}")]
    Input(String),
    /// The caller raised the stop flag.
    #[error("interrupted")]
    Interrupted,
    /// A sample of the queries shows that the whole search would take hours.
    #[error("the exact search would take about {hours:.0} hours")]
    TooSlow { hours: f64 },
}

pub type Result<T> = std::result::Result<T, Error>;

/// Returns an [`Error::Input`] with a formatted message unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Error::Input(format!($($message)+)));
        }
    };
}
pub(crate) use require;
