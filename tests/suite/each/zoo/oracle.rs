// What each call should give, worked out with plain SQL on a second connection, in a transaction that is rolled back.

/// The version at which the oracle inserts a row whose version should be random.
const NEW: i64 = 1 << 60;

/// All stored rows, and the keys in the log.
type State = (Vec<Model>, Vec<i64>);

struct Oracle {
    conn: Conn,
    table: Table,
}

fn whole(row: &Model) -> String {
    let Model { name, qty, price, slug, hidden, .. } = row;
    let slug = if HAS_BASE_QUERY { String::new() } else { format!(", slug = '{slug}'") };
    format!("name = '{name}', qty = {qty}, price = {price}, hidden = {hidden}{slug}")
}

#[flavor]
impl Oracle {
    async fn select(&mut self, from: &str, rest: &str) -> Vec<Model> {
        use diesel::sql_types::{BigInt, Integer, Nullable, Numeric, Text};
        type Columns = (BigInt, Text, Integer, Numeric, Text, Integer, Nullable<BigInt>, BigInt);
        let sql = format!("id, name, qty, price, slug, hidden, parent, version FROM {from} {rest}");
        diesel::select(diesel::dsl::sql::<Columns>(&sql)).load(&mut self.conn).await.unwrap()
    }

    async fn dump(&mut self) -> State {
        let mut rows = self.select(self.table.storage(), "").await;
        rows.sort_by_key(|row| (row.id, row.version, row.name.clone()));
        let log =
            diesel::select(diesel::dsl::sql::<diesel::sql_types::BigInt>("id FROM log ORDER BY number"));
        (rows, log.load(&mut self.conn).await.unwrap())
    }

    async fn run(&mut self, sql: &str) -> Result<(), Failure> {
        self.conn.batch_execute(sql).await.map_err(|error| match error.to_string() {
            text if text.contains("protected") || text.contains("row-level security") => Failure::Raised,
            _ => failure(Error::Database(error)),
        })
    }

    async fn visible(&mut self, condition: &str) -> Vec<Model> {
        self.select(
            "zoo",
            &format!("WHERE {}{condition}", if HAS_BASE_QUERY { "hidden = 0 AND " } else { "" }),
        )
        .await
    }

    async fn lockable(&mut self, condition: &str) -> Vec<Model> {
        self.visible(&format!("{condition} ORDER BY id, version {}", KIND.pick("", "FOR UPDATE", ""))).await
    }

    async fn find(&mut self, id: i64, version: Option<i64>) -> Result<Model, Failure> {
        match &self.visible(&format!("id = {id}")).await[..] {
            [] => Err(Failure::NotFound),
            [row] if version.is_some_and(|version| version != row.version) => Err(Failure::Stale),
            [row] => Ok(row.clone()),
            _ => Err(Failure::Ambiguous),
        }
    }

    async fn lock(&mut self, id: i64, version: Option<i64>) -> Result<Model, Failure> {
        self.find(id, None).await?;
        if self.lockable(&format!("id = {id}")).await.is_empty() {
            Err(Failure::Dropped)
        } else {
            self.find(id, version).await
        }
    }

    /// A row that was just written, even if it is hidden now.
    async fn written(&mut self, id: i64) -> Result<Model, Failure> {
        let mut rows = self.visible(&format!("id = {id}")).await;
        if rows.is_empty() {
            rows = self.select("zoo", &format!("WHERE id = {id}")).await;
        }
        if rows.len() > 1 { Err(Failure::Ambiguous) } else { rows.pop().ok_or(Failure::Dropped) }
    }

    async fn update(&mut self, id: i64, version: Option<i64>, set: &str) -> Result<Model, Failure> {
        let before = self.find(id, version).await?;
        self.run(&format!(
            "UPDATE zoo SET {set}, version = version + 1 WHERE id = {id} AND hidden = {}",
            before.hidden
        ))
        .await?;
        let after = self.written(id).await?;
        if after.version == before.version { Err(Failure::Dropped) } else { Ok(after) }
    }

    async fn update_if(&mut self, id: i64, holds: fn(i32) -> bool, set: &str) -> Result<Model, Failure> {
        let row = self.find(id, None).await?;
        if holds(row.qty) { self.update(id, None, set).await } else { Err(Failure::Unmet(row.into())) }
    }

    async fn delete(&mut self, row: &Model) -> Result<Model, Failure> {
        let before = self.find(row.id, Some(row.version)).await?;
        self.run(&format!("DELETE FROM zoo WHERE id = {} AND hidden = {}", row.id, before.hidden)).await?;
        if self.find(row.id, None).await.is_ok() { Err(Failure::Dropped) } else { Ok(row.clone()) }
    }

    async fn insert(&mut self, row: &Model, version: i64) -> Result<Model, Failure> {
        let Model { id, name, qty, price, hidden, .. } = row;
        let (column, slug) =
            if HAS_BASE_QUERY { ("", String::new()) } else { (", slug", format!(", '{}'", row.slug)) };
        let parent = row.parent.map_or("NULL".into(), |parent| parent.to_string());
        let before = self.select("zoo", &format!("WHERE id = {id}")).await;
        self.run(&format!(
            "INSERT INTO zoo (id, name, qty, price, hidden, parent, version{column})
            VALUES ({id}, '{name}', {qty}, {price}, {hidden}, {parent}, {version}{slug})"
        ))
        .await?;
        let after = self.written(*id).await?;
        if before.contains(&after) { Err(Failure::Dropped) } else { Ok(after) }
    }

    /// The insert of a key that the model does not find.
    async fn insert_missing(&mut self, row: &Model, version: i64) -> Result<Model, Failure> {
        let is_hidden = !self.select("zoo", &format!("WHERE id = {}", row.id)).await.is_empty();
        match self.table {
            _ if is_hidden => Err(Failure::NotFound),
            Table::RepeatedKey => Err(Failure::Invalid),
            _ => self.insert(row, version).await,
        }
    }

    /// The single calls of a batch, in its order.
    async fn batch(&mut self, call: Call, rows: &[Model]) -> Result<Answer, Failure> {
        let mut answer = Answer::default();
        for (position, row) in rows.iter().enumerate() {
            self.run("SAVEPOINT single").await?;
            let result = match call {
                Call::FindAll => self.lock(row.id, None).await,
                Call::UpdateAll | Call::UpdateEach => {
                    self.update(row.id, Some(row.version), &whole(row)).await
                }
                _ => self.delete(row).await,
            };
            match result {
                Ok(row) => answer.rows.extend((call != Call::DeleteAll).then_some(row)),
                Err(failure @ (Failure::Stale | Failure::NotFound | Failure::Dropped))
                    if matches!(call, Call::UpdateEach | Call::DeleteEach) =>
                {
                    answer.rejected.push((position, failure));
                    self.run("ROLLBACK TO single").await?;
                }
                Err(_) => return Err(Failure::Batch),
            }
        }
        Ok(answer)
    }

    async fn answer(&mut self, call: Call, rows: &[Model]) -> Result<Answer, Failure> {
        let row @ &Model { id, qty, hidden, version, .. } = &rows[0];
        let changes = format!("qty = {qty}, hidden = {hidden}");
        let row = match call {
            Call::Update | Call::UpdateGroup => self.update(id, Some(version), &whole(row)).await,
            // After a miss it locks the row to compare the fields.
            Call::UpdateChanged => match self.update(id, Some(version), &format!("qty = {qty}")).await {
                Err(Failure::Stale) => self.lock(id, Some(version)).await,
                result => result,
            },
            Call::Touch => self.update(id, Some(version), "qty = qty").await,
            Call::Patch => self.update(id, Some(version), &changes).await,
            Call::Delete | Call::DeleteVersion => return self.delete(row).await.map(|_| Answer::default()),
            Call::Insert => self.insert(row, NEW).await,
            Call::Upsert => match self.update(id, None, &whole(row)).await {
                Err(Failure::NotFound) => self.insert_missing(row, NEW).await,
                result => result,
            },
            Call::UpdateIf => self.update_if(id, |qty| qty > 5, &changes).await,
            Call::Add => self.update(id, None, "qty = qty + 3").await,
            Call::Take => self.update_if(id, |qty| qty >= 6, "qty = qty - 6").await,
            Call::Transition => self.update_if(id, |qty| qty == 10 || qty == 11, "qty = 12").await,
            Call::UpdateWhere => {
                let rows = self.lockable(&format!("id >= {id}")).await;
                for row in &rows {
                    self.update(row.id, None, "qty = qty + 1").await?;
                }
                return Ok(Answer { count: rows.len(), ..Answer::default() });
            }
            Call::Modify(_) | Call::ModifyMatching | Call::ModifyInTransaction | Call::Combine => {
                self.update(id, None, &format!("qty = qty + 1, hidden = {hidden}")).await
            }
            Call::FindForUpdate => self.lock(id, None).await,
            Call::FindOrInsert => match self.lock(id, None).await {
                Err(Failure::NotFound) => self.insert_missing(row, version).await,
                result => result,
            },
            Call::LockCurrent | Call::AssertCurrent => {
                return self.lock(id, Some(version)).await.map(|_| Answer::default());
            }
            Call::Load => return Ok(Answer { rows: self.lockable("id > 2").await, ..Answer::default() }),
            Call::FindAll | Call::UpdateAll | Call::UpdateEach | Call::DeleteAll | Call::DeleteEach => {
                return self.batch(call, rows).await;
            }
        };
        row.map(Answer::from)
    }

    /// What a call should give, and what should be stored after it.
    async fn foresee(&mut self, call: Call, rows: &[Model]) -> (Result<Answer, Failure>, State) {
        if self.table == Table::WithoutTransactions {
            let is_batch = call == Call::FindAll || CALLS[26..].contains(&call);
            return (Err(if is_batch { Failure::Batch } else { Failure::Invalid }), self.dump().await);
        }
        let (role, has_role) = (crate::zoo::ROLE, self.table == Table::Policies);
        self.run(&if has_role { format!("BEGIN; SET LOCAL ROLE {role}") } else { "BEGIN".into() })
            .await
            .unwrap();
        let answer = self.answer(call, rows).await;
        if answer.is_err() {
            self.run("ROLLBACK; BEGIN").await.unwrap();
        } else if has_role {
            self.run("RESET ROLE").await.unwrap();
        }
        let state = self.dump().await;
        self.run("ROLLBACK").await.unwrap();
        (answer, state)
    }
}
