//! One call of diesel-lock for each operation with a single caller.

use diesel_lock::{Changed, Guarded, OnConflict};

use super::*;

fn applied<M>(outcome: Guarded<M>) {
    assert!(matches!(outcome, Guarded::Applied(_)));
}

#[flavor]
pub async fn call(conn: &mut Conn, op: Op, key: i64, caller: &mut Caller) -> Result<(), Error> {
    let less = |row: Product| Product { quantity: row.quantity - 1, ..row };
    let less_wide = |row: Wide| Wide { quantity: row.quantity - 1, ..row };
    let decrement = products::quantity.eq(products::quantity - 1);
    let mut saved = None;
    match op {
        Op::Save => saved = Some(less(caller.row()).update_optimistic_async(conn).await?),
        Op::SaveWide => {
            let row = less_wide(caller.wides.pop_front().unwrap());
            caller.wides.push_back(row.update_optimistic_async(conn).await?);
        }
        Op::Delete => caller.row().delete_optimistic_async(conn).await?,
        Op::DeleteVersion => {
            let row = caller.row();
            Product::delete_version_async(conn, row.id, row.version).await?
        }
        Op::Insert => drop(Product::new(NEXT_KEY.fetch_add(1, Relaxed)).insert_versioned_async(conn).await?),
        Op::Upsert => saved = Some(less(caller.row()).upsert_versioned_async(conn).await?),
        Op::Patch => {
            let row = caller.row();
            saved = Some(
                Product::patch_async(conn, row.id, row.version, products::quantity.eq(row.quantity - 1))
                    .await?,
            );
        }
        Op::Touch => saved = Some(caller.row().touch_async(conn).await?),
        Op::UpdateGroup => {
            let row = Annotated { note: Some(key.to_string()), ..caller.annotated.pop_front().unwrap() };
            caller.annotated.push_back(row.update_group_async(conn, products::note_version).await?);
        }
        Op::UpdateChanged => {
            let row = caller.row();
            let Changed::Saved(row) =
                Product::update_changed_async(conn, &row, &less(row.clone()), OnConflict::Merge).await?
            else {
                panic!("nobody else writes")
            };
            saved = Some(row);
        }
        Op::UpdateIf => {
            applied(Product::update_if_async(conn, key, products::quantity.ge(1), decrement).await?)
        }
        Op::Take => applied(Product::take_async(conn, key, products::quantity, 1, 0..).await?),
        Op::Count => applied(Annotated::add_async(conn, key, products::views, 1, ..).await?),
        Op::Transition => {
            applied(Product::transition_async(conn, key, products::status, ["new", "paid"], "paid").await?)
        }
        Op::UpdateWhere => drop(
            Product::update_where_async(conn, products::id.between(key / 2, key / 2 + 99), decrement).await?,
        ),
        Op::FindForUpdate => drop(Product::find_for_update_async(conn, key).await?),
        Op::FindOrInsert => {
            drop(Product::find_or_insert_for_update_async(conn, key, Product::new(key)).await?)
        }
        Op::LockCurrent => saved.insert(caller.row()).lock_current_async(conn).await?,
        Op::AssertCurrent => saved.insert(caller.row()).assert_current_async(conn).await?,
        Op::LockMany => {
            drop(Product::lock().find_all_async(conn, (0..100).map(|step| (key + step * 97) % ROWS)).await?)
        }
        Op::Claim => {
            drop(Product::lock().skip_locked().filter(products::id.ge(key)).limit(5).load_async(conn).await?)
        }
        Op::Batch(size) => {
            let rows = caller.rows.drain(..size).map(less).collect();
            caller.rows.extend(Product::update_all_optimistic_async(conn, rows).await?);
        }
        Op::BatchWide(size) => {
            let rows = caller.wides.drain(..size).map(less_wide).collect();
            caller.wides.extend(Wide::update_all_optimistic_async(conn, rows).await?);
        }
        Op::DeleteBatch(size) => {
            Product::delete_all_optimistic_async(conn, caller.rows.drain(..size).collect()).await?
        }
        Op::PartialBatch(size) => {
            let rows = caller.rows.drain(..size).map(less).chain(MISSING.map(Product::new)).collect();
            caller.rows.extend(Product::update_each_optimistic_async(conn, rows).await?.written);
        }
        Op::PartialDelete(size) => {
            let rows = caller.rows.drain(..size).chain(MISSING.map(Product::new)).collect();
            drop(Product::delete_each_optimistic_async(conn, rows).await?);
        }
        Op::Modify | Op::ModifyWide | Op::Sale => unreachable!("these are in `contended`"),
    }
    caller.rows.extend(saved);
    Ok(())
}
