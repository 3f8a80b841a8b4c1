//! PostgreSQL names each error by its SQLSTATE.

use diesel::result::Error as DieselError;

use super::Postgres;
use crate::backend::errors::{Cause, Context, Diagnosis, Errors, has_state};
use crate::backend::executor::Executor;
use crate::types::error::Error;
use crate::types::reply::Reply;

const DEADLOCK: &str = "40P01";
const LOCK_NOT_AVAILABLE: &str = "55P03";
const TRANSACTION_ABORTED: &str = "25P02";
/// A RAISE without a code, a failed ASSERT, and a row policy or a missing privilege.
const REFUSALS: [&str; 3] = ["P0001", "P0004", "42501"];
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

/// The message for a prepared statement that a migration has outdated. Its code is that of any unsupported feature.
const OUTDATED_MESSAGES: [&str; 12] = [
    "cached plan must not change result type",
    "gecachter Plan darf den Ergebnistyp nicht ändern",
    "el plan almacenado no debe cambiar el tipo de resultado",
    "le plan en cache ne doit pas modifier le type en résultat",
    "il cached plan non deve cambiare il tipo del risultato",
    "キャッシュした実行計画は結果型を変更してはなりません",
    "დაკეშილი გეგმა შედეგის ტიპს არ უნდა ცვლიდეს",
    "캐시된 계획에서 결과 형식을 바꾸지 않아야 함",
    "в кешированном плане не должен изменяться тип результата",
    "cache:ad plan får inte ändra resultattyp",
    "в кешованому плані не повинен змінюватись тип результату",
    "已缓冲的计划不能改变结果类型",
];

fn is_outdated(message: &str) -> bool {
    OUTDATED_MESSAGES.iter().any(|text| message.ends_with(text))
}

impl Errors for Postgres {
    fn cause(&self, error: &DieselError) -> Option<Cause> {
        // Like a deadlock, an outdated statement aborts its transaction, and the next one can succeed.
        if has_state(error, DEADLOCK) || (has_state(error, "0A000") && is_outdated(&error.to_string())) {
            Some(Cause::Conflict)
        } else if REFUSALS.iter().any(|state| has_state(error, state)) {
            Some(Cause::Refusal)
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
        DEADLOCK_MESSAGES.iter().any(|text| message.ends_with(text)) || is_outdated(message)
    }

    fn diagnose<'a>(&self, conn: &'a mut dyn Executor, error: Error, _: Context) -> Reply<'a, Diagnosis> {
        if matches!(&error, Error::Conflict(source) if is_outdated(&source.to_string())) {
            conn.renew_statement_cache();
        }
        Reply::Ready(Diagnosis { error, ended_transaction: false })
    }
}
