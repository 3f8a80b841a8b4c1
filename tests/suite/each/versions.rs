//! Counters, field versions, and versions that are not integers.

use diesel_lock::{Changed, Counter, Guarded, Model, OnConflict, Tag, Version};
use serde_json::json;

use super::*;
use crate::derive_models::*;

fn blog() -> Database {
    Database::new(
        KIND,
        &format!(
            "CREATE TABLE posts (id INT PRIMARY KEY, title TEXT, settings {json}, layout {json}, views BIGINT,
                version BIGINT, settings_version BIGINT, layout_version INT);
            INSERT INTO posts VALUES (1, 'first', '0', '0', 0, 1, 1, 1), (2, 'second', '0', '0', 0, 1, 1, 1)",
            json = KIND.pick("TEXT", "JSON", "JSON")
        ),
    )
}

#[flavor]
async fn post(conn: &mut Conn, id: i32) -> Post {
    posts::table.find(id).select(Post::as_select()).first(conn).await.unwrap()
}

#[scenario]
async fn a_counter_neither_conflicts_nor_is_overwritten() {
    let db = blog();
    let conn = &mut connect(&db.url).await;
    let copies = vec![post(conn, 1).await, post(conn, 2).await];
    race(&db, 4, async |conn, _| {
        for _ in 0..10 {
            assert_matches!(
                Post::add_async(conn, 1, posts::views, 1, ..).await,
                Ok(Guarded::Applied(Post { version: 1, .. }))
            );
        }
    })
    .await;
    let saved = Post::update_all_optimistic_async(conn, copies).await.unwrap().remove(0);
    assert_eq!(*saved.views, 40);
    drop(Post::take_async(conn, 1, posts::views, 5, 0..).await.unwrap());
    let saved = saved.update_optimistic_async(conn).await.unwrap();
    assert_eq!((*saved.views, saved.version), (35, 3));

    let second = post(conn, 2).await;
    let other = second.views.clone();
    let refusals = [
        Post { views: Counter::default(), ..saved.clone() }.update_optimistic_async(conn).await,
        Post::update_all_optimistic_async(conn, vec![Post { views: Counter::default(), ..saved }, second])
            .await
            .map(|mut rows| rows.remove(0)),
        Post::modify_async(conn, 1, |post| post.views = other.clone()).await,
        Post::patch_async(conn, 1, 3, posts::views.eq(0)).await,
    ];
    assert!(
        refusals.iter().all(|it| matches!(it, Err(Error::ProtectedColumn { column: "views", .. }))),
        "{refusals:?}"
    );
}

#[scenario]
async fn writers_of_different_groups_do_not_conflict() {
    let db = blog();
    let conn = &mut connect(&db.url).await;
    let copy = post(conn, 1).await;
    let settings = Post { settings: json!({"dark": true}), ..copy.clone() };
    let layout = Post { layout: json!(["é", 2]), ..copy.clone() };
    settings.clone().update_group_async(conn, posts::settings_version).await.unwrap();
    let both = layout.update_group_async(conn, posts::layout_version).await.unwrap();
    assert_eq!(
        (&both.settings, &both.layout, both.version_tag().to_string()),
        (&json!({"dark": true}), &json!(["é", 2]), "1.2.2".into())
    );

    assert_matches!(
        settings.update_group_async(conn, posts::settings_version).await,
        Err(Error::Stale { .. })
    );
    assert_matches!(copy.clone().update_optimistic_async(conn).await, Err(Error::Stale { found, .. }) if *found == both.version_tag());
    assert_matches!(copy.clone().delete_optimistic_async(conn).await, Err(Error::Stale { .. }));
    let other = post(conn, 2).await;
    assert_matches!(
        Post::update_all_optimistic_async(conn, vec![other.clone(), copy.clone()]).await,
        Err(Error::Stale { .. })
    );
    assert_matches!(copy.clone().update_group_async(conn, posts::title).await, Err(Error::Invalid(_)));

    let retitled = Post { title: "new".into(), ..copy.clone() };
    let Changed::Saved(merged) =
        Post::update_changed_async(conn, &copy, &retitled, OnConflict::Report).await.unwrap()
    else {
        panic!()
    };
    assert_eq!(merged, Post { title: "new".into(), version: 2, ..both });
    let whole = Post::update_all_optimistic_async(conn, vec![merged.clone(), other]).await.unwrap().remove(0);
    assert_eq!(whole, Post { version: 3, settings_version: 3, layout_version: 3, ..merged });
}

#[scenario]
async fn a_grouped_column_is_written_only_under_its_version() {
    let db = blog();
    let conn = &mut connect(&db.url).await;
    let tag = |text: &str| text.parse::<Tag>().unwrap();
    let change = || posts::settings.eq(json!(1));
    assert_matches!(
        Post::patch_async(conn, 1, 1, change()).await,
        Err(Error::ProtectedColumn { column: "settings", .. })
    );
    assert_matches!(
        Post::delete_version_async(conn, 1, 1).await,
        Err(Error::ProtectedColumn { column: "settings_version", .. })
    );
    assert_eq!(Post::patch_async(conn, 1, tag(".1"), change()).await.unwrap().version_tag(), tag("1.2.1"));
    assert_matches!(
        Post::patch_async(conn, 1, tag("1.1.1"), posts::title.eq("x")).await,
        Err(Error::Stale { .. })
    );
    assert_eq!(
        Post::update_where_async(conn, posts::id.eq(1), (change(), posts::title.eq("x"))).await.unwrap(),
        1
    );
    let guarded = Post::update_if_async(conn, 1, posts::id.eq(1), change()).await.unwrap();
    assert_eq!(guarded.into_result().unwrap().version_tag(), tag("2.4.1"));
    let nothing = None::<diesel::dsl::Eq<posts::title, &str>>;
    let loaded = Post::patch_async(conn, 1, tag(".4"), nothing).await.unwrap();
    let edited = Post { layout: json!(1), ..loaded.clone() };
    drop(Post::update_changed_async(conn, &loaded, &edited, OnConflict::Report).await.unwrap());
    Post::delete_version_async(conn, 1, tag("2.5.2")).await.unwrap();
}

#[flavor]
async fn timestamps_rise<T: Version + Clone + Send + Sync + std::fmt::Debug>(digits: u8, start: &str)
where
    Event<T>: Model<Db, Key = i32, Id = i32, Table = events::table> + diesel_lock::bounds::HasVersion,
{
    let column = KIND.pick("TEXT".into(), format!("TIMESTAMP({digits})"), format!("DATETIME({digits})"));
    let rows = format!("(1, 0, '{start}'), (2, 0, '{start}')");
    let db = Database::new(
        KIND,
        &format!(
            "CREATE TABLE events (id INT PRIMARY KEY, hits INT, at {column}); INSERT INTO events VALUES {rows}"
        ),
    );
    let conn = &mut connect(&db.url).await;
    let lock = conn.transaction(async |conn| Event::<T>::lock().find_all_async(conn, [1, 2]).await);
    let mut rows = lock.await.unwrap();
    for write in 0..12 {
        let old = rows[0].clone();
        match write % 4 {
            0 => rows[0] = old.clone().update_optimistic_async(conn).await.unwrap(),
            1 => rows = Event::update_all_optimistic_async(conn, rows).await.unwrap(),
            2 => {
                rows[0] = Event::add_async(conn, 1, events::hits, 1, ..).await.unwrap().into_result().unwrap()
            }
            _ => {
                Event::<T>::update_where_async(conn, events::id.eq(1), events::hits.eq(0)).await.unwrap();
                rows[0] =
                    conn.transaction(async |conn| Event::find_for_update_async(conn, 1).await).await.unwrap();
            }
        }
        assert!(rows[0].at.to_number() > old.at.to_number(), "write {write}: {old:?}, {rows:?}");
        assert_matches!(old.delete_optimistic_async(conn).await, Err(Error::Stale { .. }));
    }
    Event::<T>::delete_version_async(conn, 1, rows[0].version_tag().to_string().parse::<Tag>().unwrap())
        .await
        .unwrap();
}

#[scenario]
async fn timestamps_rise_at_every_precision_and_from_the_future() {
    // SQLite keeps these spellings, which Diesel never writes.
    for start in ["2020-01-01T00:00:00.000", "2100-01-01 00:00:00.000"] {
        for digits in [0, 3, 6] {
            timestamps_rise::<chrono::NaiveDateTime>(digits, start).await;
        }
    }
}

#[scenario]
async fn old_values_are_compared_bytewise_and_null_safely() {
    let db = shop(1, 0);
    db.run("UPDATE item SET note = NULL");
    let conn = &mut connect(&db.url).await;
    let loaded = Compared::modify_async(conn, 1, |_| {}).await.unwrap();
    let edited = Compared { stock: 1, ..loaded.clone() };
    assert_eq!(
        Compared::update_changed_async(conn, &loaded, &edited, OnConflict::Report).await.unwrap(),
        Changed::Saved(edited.clone())
    );
    db.run("UPDATE item SET name = 'ITEM 1'");
    assert_matches!(
        Compared::update_changed_async(conn, &edited, &loaded, OnConflict::Report).await,
        Ok(Changed::Collision { .. })
    );

    race(&db, 4, async |conn, _| {
        for _ in 0..10 {
            Compared::policy()
                .strategy(Strategy::Optimistic)
                .modify_async(conn, 1, |row| row.stock += 1)
                .await
                .unwrap();
        }
    })
    .await;
    assert_eq!(load(conn, 1).await.stock, 41);
}

#[scenario]
async fn groups_and_counters_agree_with_a_model_under_random_writes() {
    let db = blog();
    let mut clients = Vec::new();
    for _ in 0..3 {
        let mut conn = connect(&db.url).await;
        clients.push((post(&mut conn, 1).await, conn));
    }
    // The title, the settings and the layout, each with its version.
    let parts = |post: &Post| {
        let title = post.title.parse().unwrap_or(json!(0));
        [
            (title, post.version),
            (post.settings.clone(), post.settings_version),
            (post.layout.clone(), post.layout_version.into()),
        ]
    };
    let (mut model, mut views, mut random) = (parts(&clients[0].0), 0, fastrand::Rng::with_seed(5));
    for step in 1..200 {
        let (copy, conn) = &mut clients[random.usize(..3)];
        let edited =
            Post { title: step.to_string(), settings: json!(step), layout: json!(step), ..copy.clone() };
        let (groups, result) = match random.u8(..6) {
            0 => (0..3, edited.update_optimistic_async(conn).await),
            1 => (0..1, edited.update_group_async(conn, posts::version).await),
            2 => (1..2, edited.update_group_async(conn, posts::settings_version).await),
            3 => (2..3, edited.update_group_async(conn, posts::layout_version).await),
            _ => {
                views += step;
                (
                    0..0,
                    Post::add_async(conn, 1, posts::views, step, ..)
                        .await
                        .map(|added| added.into_result().unwrap()),
                )
            }
        };
        assert_eq!(result.is_ok(), parts(copy)[groups.clone()] == model[groups.clone()], "step {step}");
        if let Ok(saved) = result {
            model[groups].iter_mut().for_each(|part| *part = (json!(step), part.1 + 1));
            *copy = saved;
        }
        let stored = post(conn, 1).await;
        assert_eq!((parts(&stored), *stored.views), (model.clone(), views), "step {step}");
    }
}
