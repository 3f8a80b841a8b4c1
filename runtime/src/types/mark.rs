//! Makes database errors of our own, and attaches notes to Diesel's.

use diesel::result::{DatabaseErrorInformation, DatabaseErrorKind, Error as DieselError, SqlState};

/// An error that did not come from a server, and so has no code.
pub(crate) fn database_error(kind: DatabaseErrorKind, message: impl Into<String>) -> DieselError {
    DieselError::DatabaseError(kind, Box::new(message.into()))
}

/// Copies an error's kind, message and code. Diesel's errors are not `Clone`.
pub(crate) fn copy(error: &DieselError) -> DieselError {
    let DieselError::DatabaseError(kind, details) = error else {
        return database_error(DatabaseErrorKind::Unknown, error.to_string());
    };
    let original = Box::new(details.message().to_owned());
    DieselError::DatabaseError(*kind, Box::new(Details { original, state: details.sqlstate(), mark: None }))
}

/// A note of ours on a database's error. It travels as the error's hint, where it survives any conversion.
#[derive(Clone, Copy)]
pub(crate) enum Mark {
    /// A call of ours has given up after this error.
    Final,
    /// This is a database's error, whose code the caller's error type has hidden.
    CodeHidden,
    /// Only a message was visible. It may be a database's, or that of the caller's own refusal.
    OriginUnknown,
}

impl Mark {
    fn hint(self) -> &'static str {
        match self {
            Self::Final => "diesel-lock has stopped waiting and retrying.",
            Self::CodeHidden => "diesel-lock did not see the code of this error.",
            Self::OriginUnknown => "diesel-lock saw only the message of this error.",
        }
    }

    pub fn put_on(self, error: DieselError) -> DieselError {
        let DieselError::DatabaseError(kind, original) = error else { return error };
        DieselError::DatabaseError(
            kind,
            Box::new(Details { state: original.sqlstate(), original, mark: Some(self) }),
        )
    }

    pub fn is_on(self, error: &DieselError) -> bool {
        matches!(error, DieselError::DatabaseError(_, details) if details.hint() == Some(self.hint()))
    }
}

struct Details {
    original: Box<dyn DatabaseErrorInformation + Send + Sync>,
    state: Option<SqlState>,
    mark: Option<Mark>,
}

macro_rules! pass_on {
    ($($method:ident: $output:ty),*) => {$(
        fn $method(&self) -> $output {
            self.original.$method()
        }
    )*};
}

impl DatabaseErrorInformation for Details {
    pass_on! {
        message: &str, details: Option<&str>, table_name: Option<&str>, column_name: Option<&str>,
        constraint_name: Option<&str>, statement_position: Option<i32>
    }

    fn sqlstate(&self) -> Option<SqlState> {
        self.state
    }

    fn hint(&self) -> Option<&str> {
        self.mark.map(Mark::hint)
    }
}
