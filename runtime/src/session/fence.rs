//! Has the database check that a call's locks are still held, and keep them so until its transaction ends.

use super::Session;
use super::statement::Statement;
use crate::driver::Driver;
use crate::types::error::Error;
use crate::types::fence::{Check, Proof};

const BY_WRITING: &str =
    "UPDATE diesel_lock_fences SET stamped_at = stamped_at + 1 WHERE name = {name} AND token = {id}";
/// The row must really change, so the last bit of its time is flipped.
const TIMED: &str = "UPDATE diesel_lock_fences SET stamped_at = stamped_at + 1 - 2 * (stamped_at % 2) \
    WHERE name = {name} AND token = {id} AND stamped_at > {now}";

impl<D: Driver> Session<'_, D> {
    pub async fn check_fences(&mut self) -> Result<(), Error> {
        for index in 0..self.fences.len() {
            let Proof { name, token, check } = self.fences[index].proof()?;
            let sql = match check {
                Check::Read => self.dialect().named_locks().read_fence,
                Check::Write => BY_WRITING,
                Check::Timed => TIMED,
            };
            let (statement, token) = (Statement::new(sql, name).text("id", token), token.to_owned());
            let found = statement.run(self).await?;
            if found.count != 1 || found.rows.iter().any(|(latest, _)| *latest != token) {
                self.fences[index].note_lost();
                return Err(Error::LockLost);
            }
        }
        Ok(())
    }
}
