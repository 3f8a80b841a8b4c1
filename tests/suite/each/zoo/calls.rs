// The calls, for the `Model` that is in scope.

use diesel_lock::{Changed, Combiner, Guarded, OnConflict, Partial, matching};

use super::*;
use crate::zoo::{Table, as_role, zoo};

#[derive(Debug, Clone, Copy, PartialEq)]
enum Call {
    Update,
    UpdateGroup,
    UpdateChanged,
    Touch,
    Patch,
    Delete,
    DeleteVersion,
    Insert,
    Upsert,
    UpdateIf,
    Add,
    Take,
    Transition,
    UpdateWhere,
    Modify(Strategy),
    ModifyMatching,
    ModifyInTransaction,
    Combine,
    FindForUpdate,
    FindOrInsert,
    LockCurrent,
    AssertCurrent,
    FindAll,
    Load,
    UpdateAll,
    UpdateEach,
    DeleteAll,
    DeleteEach,
}

const CALLS: [Call; 30] = {
    use Call::*;
    [
        Update,
        UpdateGroup,
        UpdateChanged,
        Touch,
        Patch,
        Delete,
        DeleteVersion,
        Insert,
        Upsert,
        UpdateIf,
        Add,
        Take,
        Transition,
        UpdateWhere,
        Modify(Strategy::Optimistic),
        Modify(Strategy::Pessimistic),
        Modify(Strategy::Adaptive),
        ModifyMatching,
        ModifyInTransaction,
        Combine,
        FindForUpdate,
        FindOrInsert,
        LockCurrent,
        AssertCurrent,
        FindAll,
        Load,
        UpdateAll,
        UpdateEach,
        DeleteAll,
        DeleteEach,
    ]
};

#[derive(Debug, Clone, PartialEq)]
enum Failure {
    Stale,
    NotFound,
    Ambiguous,
    /// A trigger or a policy has dropped the write.
    Dropped,
    /// It has raised an error.
    Raised,
    Constraint,
    /// The table does not suit the call.
    Invalid,
    /// The condition does not hold for this row.
    Unmet(Box<Model>),
    /// Any failure of a batch as a whole.
    Batch,
}

#[derive(Debug, Default, PartialEq)]
struct Answer {
    rows: Vec<Model>,
    count: usize,
    rejected: Vec<(usize, Failure)>,
}

impl From<Model> for Answer {
    fn from(row: Model) -> Self {
        Self { rows: vec![row], ..Self::default() }
    }
}

fn failure(error: Error) -> Failure {
    use DatabaseErrorKind::{CheckViolation, ForeignKeyViolation, RestrictViolation, UniqueViolation};
    match error {
        Error::Stale { .. } => Failure::Stale,
        Error::NotFound { .. } => Failure::NotFound,
        Error::Ambiguous { .. } => Failure::Ambiguous,
        Error::Refused { source: None, .. } => Failure::Dropped,
        Error::Refused { .. } => Failure::Raised,
        Error::Invalid(_) => Failure::Invalid,
        Error::Database(DatabaseError(
            CheckViolation | ForeignKeyViolation | RestrictViolation | UniqueViolation,
            _,
        )) => Failure::Constraint,
        // A script's errors have no kind on some drivers.
        Error::Database(error)
            if ["constraint", "duplicate"]
                .iter()
                .any(|word| error.to_string().to_lowercase().contains(word)) =>
        {
            Failure::Constraint
        }
        other => panic!("{other:?}"),
    }
}

fn guarded(outcome: Result<Guarded<Model>, Error>) -> Result<Answer, Failure> {
    outcome.map_err(failure)?.into_result().map(Answer::from).map_err(|row| Failure::Unmet(row.into()))
}

fn partial(outcome: Result<Partial<Model>, Error>) -> Result<Answer, Failure> {
    let Partial { written, rejected } = outcome.map_err(failure).map_err(|_| Failure::Batch)?;
    let kind = |row: &diesel_lock::Rejection| match &row.found {
        None => Failure::NotFound,
        Some(_) if row.is_refused() => Failure::Dropped,
        Some(_) => Failure::Stale,
    };
    Ok(Answer {
        rows: written,
        count: 0,
        rejected: rejected.iter().map(|(_, row)| (row.position, kind(row))).collect(),
    })
}

/// Makes a call. `rows` are the caller's edited copies, and a call on one row takes the first.
#[flavor]
async fn make(conn: &mut Conn, call: Call, rows: &[Model]) -> Result<Answer, Failure> {
    let (row, all) = (rows[0].clone(), rows.to_vec());
    let Model { id, qty, hidden, version, .. } = row;
    let changes = (zoo::qty.eq(qty), zoo::hidden.eq(hidden));
    let edit = move |row: &mut Model| (row.qty, row.hidden) = (row.qty + 1, hidden);
    let nothing = |()| Answer::default();
    let many = |rows| Answer { rows, ..Answer::default() };
    let result = match call {
        Call::Update => row.update_optimistic_async(conn).await.map(Answer::from),
        Call::UpdateGroup => row.update_group_async(conn, zoo::version).await.map(Answer::from),
        Call::UpdateChanged => {
            let loaded = Model { qty: qty + 1, ..row.clone() };
            match Model::update_changed_async(conn, &loaded, &row, OnConflict::Report).await {
                Ok(Changed::Saved(row)) => Ok(row.into()),
                Ok(Changed::Collision { .. }) => return Err(Failure::Stale),
                Err(error) => Err(error),
            }
        }
        Call::Touch => row.touch_async(conn).await.map(Answer::from),
        Call::Patch => Model::patch_async(conn, id, version, changes).await.map(Answer::from),
        Call::Delete => row.delete_optimistic_async(conn).await.map(nothing),
        Call::DeleteVersion => Model::delete_version_async(conn, id, version).await.map(nothing),
        Call::Insert => row.insert_versioned_async(conn).await.map(Answer::from),
        Call::Upsert => row.upsert_versioned_async(conn).await.map(Answer::from),
        Call::UpdateIf => return guarded(Model::update_if_async(conn, id, zoo::qty.gt(5), changes).await),
        Call::Add => return guarded(Model::add_async(conn, id, zoo::qty, 3, ..).await),
        Call::Take => return guarded(Model::take_async(conn, id, zoo::qty, 6, 0..).await),
        Call::Transition => return guarded(Model::transition_async(conn, id, zoo::qty, [10, 11], 12).await),
        Call::UpdateWhere => {
            let count = Model::update_where_async(conn, zoo::id.ge(id), zoo::qty.eq(zoo::qty + 1)).await;
            count.map(|count| Answer { count, ..Answer::default() })
        }
        Call::Modify(strategy) => {
            Model::policy().strategy(strategy).modify_async(conn, id, edit).await.map(Answer::from)
        }
        Call::ModifyMatching => {
            Model::modify_async(conn, matching(zoo::id.eq(id)), edit).await.map(Answer::from)
        }
        Call::ModifyInTransaction => {
            let work = Model::modify_in_transaction_async(conn, id, async move |_, row| {
                edit(row);
                Ok::<_, Error>(())
            });
            work.await.map(|(row, ())| row.into())
        }
        Call::Combine => unreachable!("a combiner has its own connection"),
        Call::FindForUpdate => Model::find_for_update_async(conn, id).await.map(Answer::from),
        Call::FindOrInsert => Model::find_or_insert_for_update_async(conn, id, row).await.map(Answer::from),
        Call::LockCurrent => row.lock_current_async(conn).await.map(nothing),
        Call::AssertCurrent => row.assert_current_async(conn).await.map(nothing),
        Call::FindAll => {
            let found =
                Model::lock().find_all_async(conn, all.iter().map(|row| row.id).collect::<Vec<_>>()).await;
            return found.map(many).map_err(failure).map_err(|_| Failure::Batch);
        }
        Call::Load => Model::lock()
            .filter(zoo::id.gt(2))
            .order((zoo::id, zoo::version))
            .load_async(conn)
            .await
            .map(many),
        Call::UpdateAll => {
            return Model::update_all_optimistic_async(conn, all)
                .await
                .map(many)
                .map_err(failure)
                .map_err(|_| Failure::Batch);
        }
        Call::DeleteAll => {
            return Model::delete_all_optimistic_async(conn, all)
                .await
                .map(nothing)
                .map_err(failure)
                .map_err(|_| Failure::Batch);
        }
        Call::UpdateEach => return partial(Model::update_each_optimistic_async(conn, all).await),
        Call::DeleteEach => return partial(Model::delete_each_optimistic_async(conn, all).await),
    };
    result.map_err(failure)
}

/// Edited copies of up to three rows in any order. Some are stale or missing, or break a constraint.
fn copies(random: &mut fastrand::Rng, stored: &[Model], call: Call) -> Vec<Model> {
    let mut ids: Vec<_> = (1..=8).collect();
    random.shuffle(&mut ids);
    let exists = |id: &i64| stored.iter().any(|row| row.id == *id);
    if random.u8(..4) > 0 && !matches!(call, Call::Upsert | Call::FindOrInsert) {
        ids.sort_by_key(|id| exists(id) == (call == Call::Insert));
    }
    let count = random.usize(1..=3);
    let copy = |&id: &i64| {
        let found = stored.iter().find(|row| row.id == id);
        let name = found
            .filter(|_| random.bool())
            .map_or_else(|| format!("n{}", random.u8(1..12)), |row| row.name.clone());
        Model {
            id,
            name,
            qty: random.i32(-1..14),
            price: ["2.50", "2.50", "1.005"][random.usize(..3)].parse().unwrap(),
            slug: found.map(|row| row.slug.clone()).unwrap_or_default(),
            hidden: (random.u8(..12) == 0).into(),
            parent: found.and_then(|row| row.parent),
            version: found.map_or(1, |row| row.version) + i64::from(random.u8(..8) == 0),
        }
    };
    ids[..count].iter().map(copy).collect()
}

#[scenario]
async fn every_call_on_every_table_gives_what_plain_sql_shows() {
    let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
    // Each kind of connection tries other calls.
    let random = &mut fastrand::Rng::with_seed(
        CONNECTION.bytes().fold(seed, |seed: u64, byte| seed.wrapping_mul(31) ^ u64::from(byte)),
    );
    for table in Table::all(KIND).into_iter().filter(|&table| HAS_BASE_QUERY || table != Table::Generated) {
        let db = table.create(KIND);
        let url = if table == Table::Policies { as_role(&db.url) } else { db.url.clone() };
        let (conn, mut oracle) = (&mut connect(&url).await, Oracle { conn: connect(&db.url).await, table });
        let combiner = Combiner::<Model, Db>::new(new_pool(&url, 1)).unwrap();
        let mut calls = [CALLS, CALLS].concat();
        random.shuffle(&mut calls);
        for call in calls {
            let before = oracle.dump().await;
            let rows = copies(random, &before.0, call);
            let (mut expected, mut state) = oracle.foresee(call, &rows).await;
            let needs_transaction = CALLS[20..26].contains(&call);
            let answer = if call == Call::Combine {
                let hidden = rows[0].hidden;
                let change = move |row: &mut Model| (row.qty, row.hidden) = (row.qty + 1, hidden);
                combiner.modify_async(rows[0].id, change).await.map(Answer::from).map_err(failure)
            } else if needs_transaction || random.bool() {
                // The caller commits even after a failure, which must not store any of the call.
                let mut answer = None;
                let commit = conn.transaction(async |conn| {
                    answer = Some(make(conn, call, &rows).await);
                    QueryResult::Ok(())
                });
                if commit.await.is_err() {
                    assert_matches!(answer, Some(Err(_)));
                    *conn = connect(&url).await;
                }
                answer.unwrap()
            } else {
                make(conn, call, &rows).await
            };
            let mut after = oracle.dump().await;
            if call == Call::UpdateWhere {
                // One statement writes its rows in any order.
                [&mut after, &mut state].into_iter().for_each(|(_, log)| log.sort_unstable());
            }
            // A new row's version is random.
            if let (Ok(expected), Ok(answer)) = (&mut expected, &answer)
                && expected.rows.first().is_some_and(|row| row.version == NEW)
            {
                let new = state.0.iter_mut().chain(&mut expected.rows).filter(|row| row.version == NEW);
                new.for_each(|row| row.version = answer.rows[0].version);
                state.0.sort_by_key(|row| (row.id, row.version, row.name.clone()));
            }
            assert_eq!(answer, expected, "{table:?}: {call:?} of {rows:?}");
            assert_eq!(after, state, "{table:?}: {call:?} of {rows:?} gave {answer:?}");
        }
        combiner.shutdown_async().await;
    }
}
