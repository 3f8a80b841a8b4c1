//! The same operations in hand-written Diesel, with the same results.

use diesel::result::Error::NotFound;

use super::*;

/// Whether an operation gives back a row that it wrote.
pub fn returns(op: Op) -> bool {
    op.effect() != [0; 4] && op != Op::UpdateWhere
}

/// Whether the stored row is read back with RETURNING.
fn returning(side: Side) -> bool {
    KIND == Kind::Postgres || side == Side::PlainReturning
}

#[flavor]
macro_rules! write_and_read {
    ($conn:ident, $side:ident, $nested:expr, $model:ty, $table:expr, $key:expr, $write:expr) => {{
        let key = $key;
        if returning($side) {
            returning!($write, $model, $conn).await
        } else {
            let work = async |$conn: &mut Conn| {
                if $write.execute($conn).await? == 0 {
                    return Err(NotFound);
                }
                $table.find(key).select(<$model>::as_select()).get_result($conn).await
            };
            if $nested { work($conn).await } else { $conn.transaction(work).await }
        }
    }};
}

#[flavor]
macro_rules! saver {
    ($name:ident, $model:ty, $table:ident) => {
        /// Saves a whole row at its version. On InnoDB, as with us, the row is not read back.
        pub async fn $name(
            conn: &mut Conn,
            side: Side,
            nested: bool,
            mut row: $model,
        ) -> QueryResult<$model> {
            let (id, version) = (row.id, row.version);
            (row.quantity, row.version) = (row.quantity - 1, version + 1);
            let current = || diesel::update($table::table.find(id).filter($table::version.eq(version)));
            if KIND.is_innodb() {
                return if current().set(&row).execute(conn).await? == 0 { Err(NotFound) } else { Ok(row) };
            }
            write_and_read!(conn, side, nested, $model, $table::table, id, current().set(&row))
        }
    };
}

saver!(save, Product, products);
saver!(save_wide, Wide, wides);

#[flavor]
async fn delete(conn: &mut Conn, row: Product) -> QueryResult<()> {
    let count = diesel::delete(products::table.find(row.id).filter(products::version.eq(row.version)))
        .execute(conn)
        .await?;
    if count == 0 { Err(NotFound) } else { Ok(()) }
}

/// SQLite's, with a statement that stays prepared.
#[flavor]
pub async fn take_write_lock(conn: &mut Conn) -> QueryResult<usize> {
    diesel::delete(orders::table.find(-1)).execute(conn).await
}

#[flavor]
pub async fn lock(conn: &mut Conn, key: i64) -> QueryResult<Product> {
    locking!(products::table.find(key).select(Product::as_select())).get_result(conn).await
}

#[flavor]
pub async fn call(
    conn: &mut Conn,
    op: Op,
    side: Side,
    nested: bool,
    key: i64,
    caller: &mut Caller,
) -> QueryResult<()> {
    use products::{id, note_version, quantity, status, table, version};
    macro_rules! product {
        ($conn:ident, $key:expr, $write:expr) => {
            write_and_read!($conn, side, nested, Product, table, $key, $write)?
        };
    }
    let (bump, decrement) = (version.eq(version + 1), quantity.eq(quantity - 1));
    let current = |row: &Product| diesel::update(table.find(row.id).filter(version.eq(row.version)));
    let mut saved = None;
    match op {
        Op::Save | Op::Batch(1) => saved = Some(save(conn, side, nested, caller.row()).await?),
        Op::SaveWide => {
            let row = caller.wides.pop_front().unwrap();
            caller.wides.push_back(save_wide(conn, side, nested, row).await?);
        }
        Op::Delete | Op::DeleteVersion => delete(conn, caller.row()).await?,
        Op::Insert => {
            let row = Product::new(NEXT_KEY.fetch_add(1, Relaxed));
            product!(conn, row.id, diesel::insert_into(table).values(&row));
        }
        Op::Upsert => {
            let row = caller.row();
            let row = Product { quantity: row.quantity - 1, ..row };
            let changes = (
                products::name.eq(&row.name),
                products::note.eq(&row.note),
                quantity.eq(row.quantity),
                status.eq(&row.status),
                bump,
            );
            saved = Some(product!(
                conn,
                row.id,
                diesel::insert_into(table)
                    .values(&row)
                    .on_conflict(conflict_target!(id))
                    .do_update()
                    .set(changes)
            ));
        }
        Op::Patch | Op::UpdateChanged => {
            let row = caller.row();
            saved = Some(product!(conn, row.id, current(&row).set((quantity.eq(row.quantity - 1), bump))));
        }
        Op::Touch => {
            let row = caller.row();
            saved = Some(product!(conn, row.id, current(&row).set(bump)));
        }
        Op::UpdateGroup => {
            let row = caller.annotated.pop_front().unwrap();
            let write = || diesel::update(table.find(row.id).filter(note_version.eq(row.note_version)));
            let changes = || (products::note.eq(key.to_string()), note_version.eq(note_version + 1));
            caller.annotated.push_back(write_and_read!(
                conn,
                side,
                nested,
                Annotated,
                table,
                row.id,
                write().set(changes())
            )?);
        }
        Op::UpdateIf | Op::Take => drop(product!(
            conn,
            key,
            diesel::update(table.find(key).filter(quantity.ge(1))).set((decrement, bump))
        )),
        Op::Count => {
            let write = || diesel::update(table.find(key)).set(products::views.eq(products::views + 1));
            write_and_read!(conn, side, nested, Annotated, table, key, write())?;
        }
        Op::Transition => {
            product!(
                conn,
                key,
                diesel::update(table.find(key).filter(status.eq_any(["new", "paid"])))
                    .set((status.eq("paid"), bump))
            );
        }
        Op::UpdateWhere => drop(
            diesel::update(table.filter(id.between(key / 2, key / 2 + 99)))
                .set((decrement, bump))
                .execute(conn)
                .await?,
        ),
        // On InnoDB, locking a key that is missing and then inserting it can deadlock.
        Op::FindOrInsert if KIND.is_innodb() => {
            let insert =
                diesel::insert_into(table).values(Product::new(key)).on_conflict(conflict_target!(id));
            insert.do_nothing().execute(conn).await?;
            lock(conn, key).await?;
        }
        Op::FindForUpdate | Op::FindOrInsert => drop(lock(conn, key).await?),
        // MariaDB refuses Diesel's `for_share`, and the exclusive lock costs the same.
        Op::LockCurrent | Op::AssertCurrent => {
            let row = saved.insert(caller.row());
            assert_eq!(lock(conn, row.id).await?.version, row.version);
        }
        Op::LockMany => {
            let keys: Vec<_> = (0..100).map(|step| (key + step * 97) % ROWS).collect();
            locking!(table.filter(id.eq_any(keys)).order(id).select(Product::as_select())).load(conn).await?;
        }
        Op::Claim => drop(
            locking!(table.filter(id.ge(key)).order(id).limit(5).select(Product::as_select()), skip_locked)
                .load(conn)
                .await?,
        ),
        Op::Batch(size) if side == Side::SetBased => {
            let mut rows: Vec<_> = caller.rows.drain(..size).collect();
            rows.sort_by_key(|row| row.id);
            let all = conn.transaction(async move |conn| {
                let batch =
                    table.filter(id.eq_any(rows.iter().map(|row| row.id).collect::<Vec<_>>())).order(id);
                let versions: Vec<i64> = locking!(batch.clone().select(version)).load(conn).await?;
                assert!(rows.iter().map(|row| row.version).eq(versions));
                rows.iter_mut()
                    .for_each(|row| (row.quantity, row.version) = (row.quantity - 1, row.version + 1));
                diesel::update(table).set(&rows).execute(conn).await?;
                if KIND.is_innodb() { Ok(rows) } else { batch.select(Product::as_select()).load(conn).await }
            });
            caller.rows.extend(all.await?);
        }
        Op::Batch(_) | Op::BatchWide(_) | Op::DeleteBatch(_) | Op::PartialBatch(_) | Op::PartialDelete(_) => {
            let all = conn.transaction(async move |conn| {
                for _ in 0..op.rows() {
                    if let Op::BatchWide(_) = op {
                        let row = save_wide(conn, side, true, caller.wides.pop_front().unwrap()).await?;
                        caller.wides.push_back(row);
                    } else if !op.deletes() {
                        let row = save(conn, side, true, caller.row()).await?;
                        caller.rows.push_back(row);
                    } else {
                        delete(conn, caller.row()).await?;
                    }
                }
                for missing in MISSING.map(Product::new) {
                    match op {
                        Op::PartialBatch(_) => assert!(save(conn, side, true, missing).await.is_err()),
                        Op::PartialDelete(_) => assert!(delete(conn, missing).await.is_err()),
                        _ => break,
                    }
                }
                Ok(())
            });
            return all.await;
        }
        Op::Modify | Op::ModifyWide | Op::Sale => unreachable!("these are in `contended`"),
    }
    caller.rows.extend(saved);
    Ok(())
}
