//! The inside of one transaction: lock the rows, and run the closures on them in order of arrival.
//!
//! A change is not written at once. It stays pending until a later closure must see what the database makes of it, so
//! that many rows share a statement. If we know what the database would make of it, the row's next change is folded
//! into it instead.

mod checks;
mod keys;
mod rows;
mod scope;
mod write;

use self::keys::Keys;
use self::rows::RowState;
use super::cached_rules::CachedRules;
use super::inserts::Inserts;
use super::job::{Answer, Job, KEY_NOT_UNIQUE, Obstacle, Writes};
use super::worker::WaitPolicy;
use crate::backend::facts::Key;
use crate::driver::Driver;
use crate::model::Versioned;
use crate::model::protected::Protected;
use crate::model::values::Record;
use crate::ops::change::changed_fields;
use crate::schema::folding::{Barrier, Separation};
use crate::session::Session;
use crate::types::error::Error;
use crate::types::observe;
use crate::types::tag::Tag;
use crate::types::version::Advance;

/// What becomes of a job if its round commits.
pub(super) enum Outcome<M> {
    Answer(Answer<M>),
    /// It has met someone else's lock. If it was its write that met one, the round has failed because of this job.
    Waits(Obstacle),
    /// It must have another round.
    Later,
}

/// Why a round has stopped before its commit. It is rolled back either way.
pub(super) enum Stop {
    Failed(Error),
    /// We assumed too much about a table. The cache has learnt from that, so the same jobs can be run again.
    Replan(Error),
}

impl Stop {
    /// For a wrong assumption that no statement has failed on.
    pub fn replan() -> Self {
        Self::Replan(Error::refusal())
    }

    pub fn into_error(self) -> Error {
        let (Self::Failed(error) | Self::Replan(error)) = self;
        error
    }
}

impl<E: Into<Error>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

/// What a job comes to, unless its idempotency key is taken.
enum Verdict<M, DB> {
    Unchanged(Outcome<M>),
    Change(Change<M, DB>),
}

struct Change<M, DB> {
    edited: M,
    fields: Vec<usize>,
    next: Tag,
    inserts: Inserts<DB>,
}

/// One key of the round.
struct Row<M> {
    state: RowState<M>,
    /// The round's `generation` when the state was read.
    generation: usize,
    /// Its place among the pending writes.
    pending: Option<usize>,
    is_written: bool,
}

/// Changes of one row that go into one write.
struct Pending {
    row: usize,
    /// The data fields that they change, in order.
    fields: Vec<usize>,
    /// The versions to write.
    next: Tag,
    /// The jobs whose changes were folded into a later one.
    folded: Vec<usize>,
    /// The job of the last change.
    last: usize,
    /// The jobs that saw the row in between and changed nothing.
    readers: Vec<usize>,
    /// Whether a later closure has run on what we expect the database to store.
    is_assumed: bool,
    /// Why no further change can be folded in.
    barrier: Option<Barrier>,
}

struct Round<'a, M: Versioned, D: Driver> {
    session: &'a mut Session<'static, D>,
    cache: &'a mut CachedRules<M>,
    outcomes: &'a mut Vec<Outcome<M>>,
    waiting: WaitPolicy,
    /// The keys of `rows`, in order.
    ids: Vec<M::Id>,
    rows: Vec<Row<M>>,
    /// Counts the writes whose triggers may have changed any row, so that rows which were read earlier are read again.
    generation: usize,
    /// In the order of their first changes.
    pending: Vec<Pending>,
    inserts: Inserts<D::Backend>,
    /// The job of each insert, if each has a statement of its own.
    inserters: Vec<usize>,
    keys: Keys,
    /// The settings of the connection that the last job has asked for, and whether every job must bring some.
    settings: Vec<(String, String)>,
    needs_settings: bool,
    /// Whether nothing more may happen before the commit.
    is_closed: bool,
}

/// Gives each job an outcome.
pub(super) async fn run<M: Record<D::Backend, Id: Ord> + Clone, D: Driver>(
    session: &mut Session<'static, D>,
    cache: &mut CachedRules<M>,
    jobs: &mut [Job<M, D::Backend>],
    outcomes: &mut Vec<Outcome<M>>,
    waiting: WaitPolicy,
) -> Result<(), Stop> {
    outcomes.clear();
    let mut ids: Vec<_> = jobs.iter().map(|job| job.id.clone()).collect();
    ids.sort_unstable();
    ids.dedup();
    let needs_settings = cache.needs_settings(session).await?;
    // Which rows there are can depend on a job's settings. Each is then locked when its job comes.
    let locks_late = needs_settings || jobs.iter().any(|job| !job.row_settings.is_empty());
    let states = match locks_late {
        true => ids.iter().map(|_| RowState::Missing).collect(),
        false => rows::lock::<M, D>(session, &ids, waiting.queue_time().is_some()).await?,
    };
    // The keys can be read together only if the rows are locked by now.
    let keys = if locks_late { Keys::default() } else { Keys::read(session, jobs).await? };
    cache.refresh(session, jobs.len() > 1 || waiting != WaitPolicy::Brief).await?;
    let rows = states
        .into_iter()
        .map(|state| Row { state, generation: 0, pending: None, is_written: false })
        .collect();
    let (pending, inserts) = (Vec::new(), Inserts::new());
    let mut round = Round {
        session,
        cache,
        outcomes,
        waiting,
        ids,
        rows,
        generation: locks_late.into(),
        keys,
        settings: Vec::new(),
        needs_settings,
        pending,
        inserts,
        inserters: Vec::new(),
        is_closed: false,
    };
    for job in jobs {
        round.take(job).await?;
    }
    round.write_everything().await?;
    Ok(round.keys.write(round.session).await?)
}

impl<M: Record<D::Backend, Id: Ord> + Clone, D: Driver> Round<'_, M, D> {
    /// Runs one job, and adds its outcome.
    async fn take(&mut self, job: &mut Job<M, D::Backend>) -> Result<(), Stop> {
        job.receipt = None;
        let (index, change) = match self.decide(job).await? {
            (_, Verdict::Unchanged(outcome @ (Outcome::Later | Outcome::Waits(_)))) => {
                self.outcomes.push(outcome);
                return Ok(());
            }
            decided => decided,
        };
        if let Some(claim) = &job.claim {
            let result =
                if let Verdict::Change(change) = &change { change.inserts.result.clone() } else { None };
            let earlier = match self.keys.earlier(claim) {
                None => self.keys.settle(self.session, claim, result.as_deref()).await?,
                earlier => earlier,
            };
            if let Some(earlier) = earlier {
                self.outcomes.push(Outcome::Answer(Answer::Recorded(earlier)));
                return Ok(());
            }
            (job.receipt, job.doubt) = (result.map(|result| claim.receipt(result)), None);
        }
        match change {
            Verdict::Unchanged(outcome) => self.outcomes.push(outcome),
            Verdict::Change(change) => {
                let changed = if job.is_scoped() { change.fields.clone() } else { Vec::new() };
                self.accept(index, change).await?;
                if self.must_ask_about(index, job) {
                    Box::pin(self.check_scope(index, job, &changed)).await?;
                }
            }
        }
        Ok(())
    }

    /// Runs a job's closure if its row is there for it, and gives the index of that row.
    async fn decide(
        &mut self,
        job: &mut Job<M, D::Backend>,
    ) -> Result<(usize, Verdict<M, D::Backend>), Stop> {
        let failed = |error| Verdict::Unchanged(Outcome::Answer(Answer::Failed(error)));
        let has_settings = self.needs_settings || job.row_settings != self.settings;
        if has_settings
            && !self.is_closed
            && let Err(refusal) = Box::pin(self.apply_settings(&job.row_settings)).await?
        {
            return Ok((0, failed(refusal)));
        }
        let index = self.find(&job.id).await?;
        self.is_closed |= self.would_repeat_a_version(index);
        if self.is_closed {
            return Ok((index, Verdict::Unchanged(Outcome::Later)));
        }
        if job.is_scoped() && self.session.facts().key != Key::Unique {
            return Ok((index, failed(KEY_NOT_UNIQUE)));
        }
        let is_admitted = !self.must_ask_about(index, job) || Box::pin(self.admits(index, job)).await?;
        if let Some(pending) = self.rows[index].pending {
            self.pending[pending].is_assumed = true;
        }
        let row = match &self.rows[index].state {
            RowState::Blocked if is_admitted => {
                return Ok((index, Verdict::Unchanged(Outcome::Waits(Obstacle::Row))));
            }
            RowState::Held(row) if is_admitted => row,
            _ => return Ok((index, failed(Error::not_found(M::LAYOUT.name())))),
        };
        let (protected, mut edited, mut inserts) = (Protected::of(row), row.clone(), Inserts::new());
        let is_repeat = job.claim.as_ref().is_some_and(|claim| self.keys.earlier(claim).is_some());
        if is_repeat || !job.call.run(&mut edited, &mut inserts) {
            return Ok((index, Verdict::Unchanged(Outcome::Answer(Answer::Refused))));
        }
        let fields = changed_fields(self.session.backend, row, &edited);
        let next = protected
            .check(&edited)
            .map(|()| M::LAYOUT.next_of_all(&protected.tag, self.session.facts().zone));
        let verdict = match next {
            Ok(_) if fields.is_empty() && job.writes == Writes::IfChanged => {
                if let Some(pending) = self.rows[index].pending {
                    self.pending[pending].readers.push(self.outcomes.len());
                }
                Verdict::Unchanged(Outcome::Answer(Answer::Saved(row.clone())))
            }
            Ok(Ok(next)) => Verdict::Change(Change { edited, fields, next, inserts }),
            Ok(Err(error)) | Err(error) => failed(error),
        };
        Ok((index, verdict))
    }

    /// Gives the index of a key's row, after making that row what the database would hold by now.
    async fn find(&mut self, id: &M::Id) -> Result<usize, Stop> {
        let mut index = self.ids.partition_point(|other| other < id);
        while !self.is_closed {
            let row = &self.rows[index];
            match (&row.state, row.pending.map(|pending| &self.pending[pending])) {
                (&RowState::Alias(first), _) => index = first,
                (RowState::Held(_) | RowState::Missing, _) if row.generation < self.generation => {
                    self.read_again(index).await?
                }
                (_, Some(Pending { barrier: Some(barrier), .. })) => {
                    observe::unfolded(M::LAYOUT.name(), barrier.reason.label());
                    self.write_changes().await?;
                }
                // The next closure must see that `updated_at` has moved.
                (_, Some(_)) if !row.is_written && !self.cache.rules.stamps.is_empty() => {
                    self.write_changes().await?
                }
                _ => break,
            }
        }
        Ok(index)
    }

    async fn read_again(&mut self, index: usize) -> Result<(), Stop> {
        let id = std::slice::from_ref(&self.ids[index]);
        let mut state =
            rows::lock::<M, D>(self.session, id, self.waiting.queue_time().is_some()).await?.swap_remove(0);
        if let (RowState::Missing, RowState::Held(new)) = (&self.rows[index].state, &state) {
            let is_same =
                |row: &Row<M>| matches!(&row.state, RowState::Held(held) if M::id_of(held) == M::id_of(new));
            state = self.rows.iter().position(is_same).map_or(state, RowState::Alias);
        }
        (self.rows[index].state, self.rows[index].generation) = (state, self.generation);
        Ok(())
    }

    /// If a version that the database advances stands still within a transaction, two callers would hold one version.
    fn would_repeat_a_version(&self, index: usize) -> bool {
        self.session.dialect().catalog().versions_repeat_in_transaction
            && self.rows[index].is_written
            && M::LAYOUT.versions.iter().any(|version| matches!(version.advance, Advance::ByDatabase))
    }

    /// Makes a closure's change part of the round, and adds its outcome.
    async fn accept(
        &mut self,
        index: usize,
        Change { edited, fields, next, inserts }: Change<M, D::Backend>,
    ) -> Result<(), Stop> {
        let mut of_inserts = Vec::new();
        for table in inserts.tables() {
            of_inserts.extend(self.cache.insert_rules(self.session, table).await?.barrier.clone());
        }
        let inserts_react = !of_inserts.is_empty();
        let barrier = of_inserts.into_iter().chain(self.cache.barrier(&edited, &fields));
        let barrier = barrier.max_by_key(|barrier| barrier.separation);
        let Some(Barrier { separation, reason }) =
            barrier.clone().filter(|barrier| barrier.separation >= Separation::Alone)
        else {
            // The database may alter this change, which the callers of the row's pending changes must not see. So
            // theirs go first.
            if barrier.is_some() && self.rows[index].pending.is_some() {
                self.write_changes().await?;
            }
            self.add_inserts(inserts);
            self.add_change(index, edited, fields, next, barrier);
            return Ok(());
        };

        if self.rows[index].is_written || self.rows[index].pending.is_some() {
            observe::unfolded(M::LAYOUT.name(), reason.label());
        }
        self.write_everything().await?;
        self.add_inserts(inserts);
        let next = if inserts_react { self.write_inserts_that_react(index, &fields).await? } else { next };
        self.add_change(index, edited, fields, next, barrier);
        self.write_everything().await?;
        self.generation += 1;
        // The write has given the stored row, but has not told whether that is still inside the `base_query`.
        if !M::LAYOUT.has_base_query {
            self.rows[index].generation = self.generation;
        }
        self.is_closed = separation == Separation::Last;
        Ok(())
    }

    fn add_inserts(&mut self, inserts: Inserts<D::Backend>) {
        if self.locks_ahead() {
            self.inserters.extend(std::iter::repeat_n(self.outcomes.len(), inserts.count()));
            self.inserts.append(inserts);
        } else {
            self.inserts.merge(inserts);
        }
    }

    /// Applies a change to the round's copy of its row. Only what a write would store is taken from `edited`.
    fn add_change(
        &mut self,
        index: usize,
        mut edited: M,
        fields: Vec<usize>,
        next: Tag,
        barrier: Option<Barrier>,
    ) {
        let (job, row) = (self.outcomes.len(), &mut self.rows[index]);
        let RowState::Held(held) = &mut row.state else { return };
        fields.iter().for_each(|&field| M::swap_field(held, &mut edited, field));
        next.store_in(held);
        if let Some(version) = next.get(0).filter(|_| barrier.is_none()) {
            M::set_version(held, 0, version + self.cache.version_surplus);
        }
        self.outcomes.push(Outcome::Answer(Answer::Saved(held.clone())));
        let Some(pending) = row.pending.map(|pending| &mut self.pending[pending]) else {
            row.pending = Some(self.pending.len());
            let (folded, readers) = Default::default();
            return self.pending.push(Pending {
                row: index,
                fields,
                next,
                folded,
                last: job,
                readers,
                is_assumed: false,
                barrier,
            });
        };
        pending.folded.push(std::mem::replace(&mut pending.last, job));
        pending.fields.extend(fields);
        pending.fields.sort_unstable();
        pending.fields.dedup();
        pending.next = next;
    }
}
