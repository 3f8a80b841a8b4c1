//! PostgreSQL names each error by its SQLSTATE.

use diesel::result::Error as DieselError;

use super::Postgres;
use crate::backend::errors::{Cause, Errors, has_state};

const DEADLOCK: &str = "40P01";
const LOCK_NOT_AVAILABLE: &str = "55P03";
const TRANSACTION_ABORTED: &str = "25P02";
/// The classes for a shutdown, and for a failure of the system or of the server itself.
const SERVER_FAILURES: [&str; 3] = ["57P", "58", "XX"];

/// The message for a deadlock, in each language of the server's catalogue.
const DEADLOCK_MESSAGES: [&str; 13] = [
    "deadlock detected",
    "Verklemmung (Deadlock) entdeckt",
    "se ha detectado un deadlock",
    "interblocage (deadlock) détecté",
    "rilevato deadlock",
    "デッドロックを検出しました",
    "ნაპოვნია ურთიერთბლოკირება",
    "deadlock 발생했음",
    "обнаружена взаимоблокировка",
    "deadlock upptäckt",
    "виявлено взаємне блокування",
    "检测到死锁",
    "發現死結",
];

impl Errors for Postgres {
    fn cause(&self, error: &DieselError) -> Option<Cause> {
        if has_state(error, DEADLOCK) {
            Some(Cause::Conflict)
        } else if has_state(error, LOCK_NOT_AVAILABLE) {
            Some(Cause::LockTimeout)
        } else {
            SERVER_FAILURES.iter().any(|class| has_state(error, class)).then_some(Cause::InDoubt)
        }
    }

    fn is_embedded(&self) -> bool {
        false
    }

    fn was_rolled_back(&self, error: &DieselError) -> bool {
        has_state(error, TRANSACTION_ABORTED)
    }

    /// The server cannot be asked for an error's code afterwards.
    fn is_conflict_message(&self, message: &str) -> bool {
        DEADLOCK_MESSAGES.iter().any(|text| message.ends_with(text))
    }
}
