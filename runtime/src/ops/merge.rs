//! Writes only the fields that changed, and merges them with another writer's.

use super::read::{self, Which};
use super::write::Write;
use crate::backend::facts::Reaction;
use crate::driver::Driver;
use crate::model::Diff;
use crate::model::lock::Locking;
use crate::model::protected::Protected;
use crate::model::values::Record;
use crate::session::frame::Scope;
use crate::session::{Session, retried};
use crate::sql::row::Set;
use crate::types::error::Error;
use crate::types::outcome::{Changed, Guarded, OnConflict};
use crate::types::tag::Tag;

pub(crate) async fn update_changed<M: Record<D::Backend> + Diff, D: Driver>(
    session: &mut Session<'_, D>,
    loaded: &M,
    edited: &M,
    on_conflict: OnConflict,
) -> Result<Changed<M>, Error> {
    let layout = M::LAYOUT;
    let protected = Protected::of(loaded);
    protected.check(edited)?;
    let differing = |other: &M| -> Vec<_> {
        (0..layout.data.len()).filter(|&field| M::differs(loaded, other, field)).collect()
    };
    let (id, ours) = (&protected.id, differing(edited));
    session.recall_to_check_version::<M>().await?;
    if ours.is_empty() {
        return read::only(retried!(session, Scope::Bare, read::fresh(session, Which::Key(id)))?)
            .map(Changed::Saved);
    }
    let slots = ours.iter().map(|&field| layout.data[field].slot).collect();
    let expected = protected.tag.only(slots);
    if !expected.is_empty() {
        let mut write = Write::new(id, Set::Fields(edited, &ours), Some(&expected), slots);
        let outcome = retried!(session, write.scope(session), write.apply(session))?;
        if let Guarded::Applied(row) = outcome {
            return Ok(Changed::Saved(row));
        }
    }
    let scope = |reaction| if reaction == Reaction::Anything { Scope::Atomic } else { Scope::Reread };
    retried!(session, scope(session.facts().update), async {
        let stored = read::only(read::locked(session, Which::Key(id), Locking::FOR_WRITE).await?)?;
        let theirs = differing(&stored);
        // Equal edits collide too: two decrements of one number look alike, and merging would lose one.
        let fields: Vec<_> = ours
            .iter()
            .filter(|field| theirs.contains(field))
            .map(|&field| layout.data[field].field)
            .collect();
        let conflict = if expected.is_empty() { !theirs.is_empty() } else { !expected.matches(&stored) };
        if !fields.is_empty() || (conflict && on_conflict == OnConflict::Report) {
            return Ok(Changed::Collision { stored, fields });
        }
        let current = Tag::of(&stored).only(slots);
        Write::new(id, Set::Fields(edited, &ours), Some(&current), slots)
            .save(session)
            .await
            .map(Changed::Saved)
    })
}
