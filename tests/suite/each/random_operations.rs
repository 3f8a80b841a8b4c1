//! Random operations from several connections, checked against a model in memory.

use std::collections::BTreeMap;

use diesel_lock::{Changed, Guarded, OnConflict};

use super::*;

const KEYS: i64 = 4;

/// The kind of an outcome, with the row if it has one.
#[derive(Debug, PartialEq)]
enum Outcome {
    Saved(Item),
    Refused(Item),
    Deleted,
    Stale,
    Missing,
}

fn outcome<T>(result: Result<T, Error>, ok: impl FnOnce(T) -> Outcome) -> Outcome {
    match result {
        Err(Error::Stale { .. }) => Outcome::Stale,
        Err(Error::NotFound { .. }) => Outcome::Missing,
        result => ok(result.unwrap()),
    }
}

fn guarded(outcome: Guarded<Item>) -> Outcome {
    outcome.into_result().map_or_else(Outcome::Refused, Outcome::Saved)
}

#[derive(Default)]
struct Model(BTreeMap<i64, Item>);

impl Model {
    /// Changes a row if it is at `version`, when one is given, and `change` agrees.
    fn write(&mut self, id: i64, version: Option<i64>, change: impl FnOnce(&mut Item) -> bool) -> Outcome {
        let Some(row) = self.0.get_mut(&id) else { return Outcome::Missing };
        let mut copy = row.clone();
        if version.is_some_and(|version| version != row.version) {
            return Outcome::Stale;
        } else if !change(&mut copy) {
            return Outcome::Refused(row.clone());
        }
        *row = Item { version: row.version + 1, ..copy };
        Outcome::Saved(row.clone())
    }

    fn set(&mut self, id: i64, version: Option<i64>, change: impl FnOnce(&mut Item)) -> Outcome {
        self.write(id, version, |row| {
            change(row);
            true
        })
    }
}

#[scenario]
async fn every_operation_agrees_with_the_model() {
    let db = shop(KEYS, 5);
    let mut model = Model((1..=KEYS).map(|id| (id, Item::new(id, 5))).collect());
    let mut clients = Vec::new();
    for _ in 0..3 {
        clients.push((connect(&db.url).await, model.0.clone()));
    }
    let mut random = fastrand::Rng::with_seed(KIND as u64 * 2 + u64::from(IS_ASYNC));
    for step in 0..600 {
        let (conn, copies) = &mut clients[random.usize(..3)];
        assert_eq!(
            all_items(conn).await,
            model.0.values().cloned().collect::<Vec<_>>(),
            "before step {step}"
        );
        let (id, number, text) = (random.i64(1..=KEYS), random.i32(0..6), format!("text {step}"));
        if random.bool() {
            copies.extend(model.0.clone());
        }
        let copy = copies[&id].clone();
        let (held, edited) = (Some(copy.version), Item { stock: number, note: None, ..copy.clone() });
        let operation = random.usize(..20);
        let (got, expected) = match operation {
            0 => (
                outcome(edited.clone().update_optimistic_async(conn).await, Outcome::Saved),
                model.set(id, held, |row| *row = edited),
            ),
            1 => (outcome(edited.touch_async(conn).await, Outcome::Saved), model.set(id, held, |_| {})),
            2 => (
                outcome(
                    Item::patch_async(conn, id, copy.version, item::name.eq(&text)).await,
                    Outcome::Saved,
                ),
                model.set(id, held, |row| row.name = text),
            ),
            3 => (
                outcome(
                    Item::policy()
                        .strategy(STRATEGIES[step % 3])
                        .modify_async(conn, id, |row| row.stock += number + 1)
                        .await,
                    Outcome::Saved,
                ),
                model.set(id, None, |row| row.stock += number + 1),
            ),
            4 => (
                outcome(Item::take_async(conn, id, item::stock, number, 0..).await, guarded),
                model.write(id, None, |row| {
                    row.stock -= number;
                    row.stock >= 0
                }),
            ),
            5 => (
                outcome(Item::transition_async(conn, id, item::status, ["new"], "sold").await, guarded),
                model.write(id, None, |row| std::mem::replace(&mut row.status, "sold".into()) == "new"),
            ),
            13 => (
                outcome(
                    Item::update_if_async(conn, id, item::stock.gt(number), item::name.eq(&text)).await,
                    guarded,
                ),
                model.write(id, None, |row| {
                    row.name = text;
                    row.stock > number
                }),
            ),
            14 => (
                outcome(Item::add_async(conn, id, item::stock, number, ..8).await, guarded),
                model.write(id, None, |row| {
                    row.stock += number;
                    row.stock < 8
                }),
            ),
            15 => {
                let inserted = Item::new(id, number).insert_versioned_async(conn).await.ok();
                assert_eq!(inserted.is_some(), !model.0.contains_key(&id), "step {step}");
                model
                    .0
                    .extend(inserted.map(|row| (id, Item { version: row.version, ..Item::new(id, number) })));
                continue;
            }
            16 => {
                let check = conn.transaction(async |conn| match step % 2 {
                    0 => copy.assert_current_async(conn).await,
                    _ => copy.lock_current_async(conn).await,
                });
                (outcome(check.await, |()| Outcome::Refused(copy.clone())), model.write(id, held, |_| false))
            }
            17 | 18 => {
                let rows: Vec<_> = copies.values().skip(2).cloned().collect();
                let mut current: Vec<_> =
                    rows.iter().filter(|row| model.0.get(&row.id) == Some(row)).cloned().collect();
                if operation == 17 {
                    assert_eq!(
                        Item::delete_each_optimistic_async(conn, rows).await.unwrap().written,
                        current
                    );
                } else if Item::delete_all_optimistic_async(conn, rows.clone()).await.is_err() {
                    assert_ne!(std::mem::take(&mut current), rows);
                }
                model.0.retain(|_, row| !current.contains(row));
                continue;
            }
            6 | 19 => {
                let deleted = match operation {
                    6 => copy.delete_optimistic_async(conn).await,
                    _ => Item::delete_version_async(conn, id, copy.version).await,
                };
                let expected = model.set(id, held, |_| {});
                let gone = matches!(expected, Outcome::Saved(_)) && model.0.remove(&id).is_some();
                (outcome(deleted, |()| Outcome::Deleted), if gone { Outcome::Deleted } else { expected })
            }
            7 | 8 => {
                let saved = Item::new(id, number).upsert_versioned_async(conn).await.unwrap();
                model.0.entry(id).or_insert(Item { version: saved.version - 1, ..Item::new(id, 0) });
                (Outcome::Saved(saved), model.set(id, None, |row| *row = Item::new(id, number)))
            }
            9 => {
                let ours = Item { note: Some(text.clone()), ..copy.clone() };
                let got = outcome(
                    Item::update_changed_async(conn, &copy, &ours, OnConflict::Merge).await,
                    |changed| match changed {
                        Changed::Saved(row) => Outcome::Saved(row),
                        Changed::Collision { stored, .. } => Outcome::Refused(stored),
                    },
                );
                (got, model.write(id, None, |row| row.note.replace(text) == copy.note))
            }
            10 => {
                let count = Item::update_where_async(conn, item::stock.le(number), item::status.eq("new"))
                    .await
                    .unwrap();
                let low: Vec<_> =
                    model.0.values().filter(|row| row.stock <= number).map(|row| row.id).collect();
                low.iter().for_each(|&id| drop(model.set(id, None, |row| row.status = "new".into())));
                assert_eq!(count, low.len(), "step {step}");
                continue;
            }
            _ => {
                let rows: Vec<_> =
                    copies.values().rev().map(|row| Item { stock: number, ..row.clone() }).collect();
                let whole = rows
                    .iter()
                    .all(|row| model.0.get(&row.id).is_some_and(|stored| stored.version == row.version));
                let saved = match operation {
                    11 => Item::update_each_optimistic_async(conn, rows.clone()).await.unwrap().written,
                    _ => Item::update_all_optimistic_async(conn, rows.clone()).await.unwrap_or_default(),
                };
                let written = rows
                    .into_iter()
                    .filter(|_| operation == 11 || whole)
                    .map(|row| model.set(row.id, Some(row.version), |it| *it = row));
                let written: Vec<_> =
                    written.filter(|outcome| matches!(outcome, Outcome::Saved(_))).collect();
                assert_eq!(saved.into_iter().map(Outcome::Saved).collect::<Vec<_>>(), written, "step {step}");
                continue;
            }
        };
        assert_eq!(got, expected, "step {step}, operation {operation}");
    }
}
