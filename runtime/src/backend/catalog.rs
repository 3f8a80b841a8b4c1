//! What a database says about a table.

use diesel::QueryResult;

use super::Dialect;
use super::ddl::triggers::Event;
use super::executor::Executor;
use super::facts::{Reaction, Restored};
use crate::model::layout::{Layout, TableName};
use crate::sql::tokens::{Lexical, group, items, source, tokens};
use crate::types::reply::Reply;

pub trait Catalog {
    fn catalog(&self) -> &'static CatalogRules;

    /// Reads the parts of a table's definition that react to a write.
    fn definition<'a>(
        &self,
        conn: &'a mut dyn Executor,
        table: TableName<'a>,
    ) -> Reply<'a, QueryResult<Definition>>;

    /// Looks for settings of the table and the connection that break our promises.
    fn hazards<'a>(
        &self,
        conn: &'a mut dyn Executor,
        table: TableName<'a>,
        in_transaction: bool,
    ) -> Reply<'a, QueryResult<Vec<Hazard>>>;

    /// All that a call must know about a table. It takes no lock on the table, and does not fix the snapshot of a
    /// transaction that the caller has opened. The first string of each row says what the other two are, and may go on
    /// with words for properties:
    ///
    /// - `database`: a name for the database, as the guard computes it, and the number of the connection.
    /// - `settings`: words for the connection's settings that break our promises.
    /// - `table`: words for the table's properties.
    /// - `numbers`: the minutes by which the connection's time zone is ahead of UTC, and its lock timeout.
    /// - `column` and `trigger`: as in the queries for those.
    /// - `unique`: an index and one of its columns. It has a property if it does not cover all rows.
    fn facts<'a>(
        &self,
        conn: &'a mut dyn Executor,
        table: TableName<'a>,
        in_callers_transaction: bool,
    ) -> Reply<'a, QueryResult<Vec<[String; 3]>>>;

    /// What a trigger may do to the write of a model's row, apart from failing it.
    fn reaction(&self, trigger: &Trigger, layout: &Layout) -> Reaction;

    /// Whether an empty list of triggers proves that there are none.
    fn may_see_triggers<'a>(
        &self,
        _conn: &'a mut dyn Executor,
        _table: TableName<'a>,
    ) -> Reply<'a, QueryResult<bool>> {
        Reply::Ready(Ok(true))
    }

    /// Reads a row of the query for triggers.
    fn trigger(&self, row: [String; 3]) -> Trigger {
        Trigger::from_row(row)
    }

    /// The largest integer that a column of this type holds.
    fn largest_integer(&self, sql_type: &str) -> i128 {
        largest_by_name(sql_type)
    }

    /// The type to which a bound number must be cast, so that an expression treats it as that of a column.
    fn cast_target(&self, precision_and_scale: Option<[usize; 2]>, unsigned: bool) -> Option<String>;
}

/// The queries are templates for [`Executor::strings`].
pub struct CatalogRules {
    /// The condition that the database is among some `{databases}`. Each of those is its name between two bars,
    /// followed by the highest number of a connection that has asked for its facts. The list begins with a zero.
    pub guard: &'static str,
    /// For each column: the name, the type, and words for its properties.
    pub columns: &'static str,
    /// For each column of each index, in order: the index, the column, and `unique` if the index is.
    pub indexes: &'static str,
    /// For each trigger: the name, the source, and words for its properties.
    pub triggers: &'static str,
    /// The columns to which foreign keys refer, where that can be any indexed column and not only a unique one.
    pub referenced_columns: Option<&'static str>,
    /// The columns that every table has and that can be versions.
    pub system_columns: &'static [&'static str],
    /// Whether a decimal column stores a decimal, and not a float.
    pub has_decimals: bool,
    /// Whether a column can have `ON UPDATE`, which an assignment of its old value holds back.
    pub has_on_update: bool,
    /// Where row policies can read settings of the connection, the statements about those.
    pub row_settings: Option<RowSettings>,
    /// Whether a write can report no row although it has matched one, because it has changed nothing.
    pub may_count_only_changes: bool,
    /// Whether a trigger that only inserts rows can still write its own, through the triggers of those rows.
    pub triggers_write_own_table: bool,
    /// Whether a trigger can see the new value of a generated column.
    pub triggers_see_generated: bool,
    /// Whether triggers run after the write, and change their row by writing it again.
    pub triggers_rewrite_rows: bool,
    /// Whether a table that a trigger names without a schema is in the schema of the trigger's table.
    pub triggers_use_own_schema: bool,
    /// Whether an UPDATE of a list can fire its triggers in the order of the list.
    pub lists_keep_order: bool,
    /// Whether an UPDATE of a list stores a blank if a trigger sets a column that is NOT NULL to NULL.
    pub list_updates_blank_nulls: bool,
    /// Whether a version that the database advances stays the same for all writes of one transaction.
    pub versions_repeat_in_transaction: bool,
    /// Where the present time stands still in a transaction: what follows a column to test that it holds that time.
    pub is_transaction_time: Option<&'static str>,
}

#[derive(Clone)]
pub struct Column {
    pub name: String,
    pub sql_type: String,
    pub nullable: bool,
    pub invisible: bool,
    /// It is generated, or set `ON UPDATE`.
    pub computed: bool,
    /// If it is set `ON UPDATE`, the digits of its fraction of a second.
    pub stamp_digits: Option<usize>,
    /// The largest integer that it holds.
    pub max: i128,
    /// Its default gives a value that was never used before.
    pub never_repeats: bool,
    /// It is known to hold every character.
    pub holds_unicode: bool,
    /// It is known to refuse a value that is too long, and not to cut it.
    pub refuses_overflow: bool,
}

impl Column {
    pub(super) fn from_row(dialect: &dyn Dialect, [name, sql_type, is]: [String; 3]) -> Self {
        Self {
            name,
            max: dialect.largest_integer(&sql_type),
            stamp_digits: is.contains("stamped").then(|| {
                sql_type.split(['(', ')']).nth(1).and_then(|digits| digits.parse().ok()).unwrap_or(0)
            }),
            sql_type,
            nullable: is.contains("nullable"),
            invisible: is.contains("invisible"),
            computed: is.contains("computed"),
            never_repeats: is.contains("fresh"),
            holds_unicode: is.contains("unicode"),
            refuses_overflow: is.contains("strict"),
        }
    }
}

pub struct RowSettings {
    /// Gives a row if a policy of the table, or of one behind the view, applies to us and may read a setting.
    pub are_read: &'static str,
    /// Each changes the setting `{name}` until the transaction ends. The first gives it a `{value}`.
    pub set: &'static str,
    pub reset: &'static str,
}

pub struct Index {
    pub columns: Vec<String>,
    pub unique: bool,
}

pub struct Trigger {
    pub name: String,
    /// It is empty if the account may not see it.
    pub body: String,
    /// Where in the body its statements begin, if the event comes before them.
    pub statements_start: usize,
    pub enabled: bool,
    /// It runs at the point of an UPDATE where it can set a column.
    pub can_set_columns: bool,
    pub on_update: bool,
    pub on_insert: bool,
    pub on_delete: bool,
    /// It runs for each row before that is written.
    pub is_before: bool,
    /// It runs once for each row, and its body is SQL.
    pub plain: bool,
    /// It runs at the commit.
    pub deferred: bool,
    /// It is the one that `diesel_manage_updated_at` installs.
    pub diesels: bool,
}

impl Trigger {
    pub(super) fn from_row([name, body, is]: [String; 3]) -> Self {
        Self {
            name,
            enabled: !is.contains("disabled"),
            can_set_columns: is.contains("maintains"),
            on_update: is.contains("update"),
            on_insert: is.contains("insert"),
            on_delete: is.contains("delete"),
            is_before: is.contains("before"),
            plain: !is.contains("opaque") && !body.is_empty(),
            deferred: is.contains("deferred"),
            diesels: is.contains("diesels"),
            body,
            statements_start: 0,
        }
    }

    pub(crate) fn is_ours(&self) -> bool {
        Event::names_ours(&self.name)
    }

    /// Adds the columns to which it may give their old values: those that it assigns, and whose old value it reads.
    pub(super) fn add_restored(&self, lexical: &Lexical, restored: &mut Restored) {
        let all = tokens(&self.body, lexical);
        let reads_old = |column: &str| all.windows(3).any(|it| it[0].is("OLD") && it[2].names(column));
        for at in 0..all.len() {
            match &all[at..] {
                [word, row, next, ..] if row.is("OLD") && !next.is(".") => {
                    restored.all |= word.is_any(&["RETURN", "="]);
                }
                // After any other word, the sign would be a comparison.
                [word, row, _, column, sign, ..]
                    if word.is_any(&[";", ",", "BEGIN", "THEN", "ELSE", "SET"])
                        && row.is("NEW")
                        && sign.is_any(&[":", "="]) =>
                {
                    restored.columns.extend(column.name().filter(|name| reads_old(name)).map(String::from));
                }
                _ => {}
            }
        }
    }

    /// Whether it sets one of the model's versions, or all of the row at once.
    pub(super) fn sets_version(&self, layout: &Layout, lexical: &Lexical) -> bool {
        let all = tokens(&self.body, lexical);
        (0..all.len()).filter(|&at| all[at].is("NEW")).any(|at| match &all[at + 1..] {
            [dot, column, sign, ..] if dot.is(".") => {
                sign.is_any(&[":", "="]) && layout.versions.iter().any(|version| column.names(version.name))
            }
            [sign, ..] => sign.is_any(&[":", "="]),
            [] => false,
        })
    }
}

pub struct Definition {
    pub kind: TableKind,
    /// The SQL of each column, constraint and index, which is alike on all backends.
    pub clauses: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TableKind {
    Plain,
    /// A table whose partitions have no triggers.
    Partitioned,
    /// A view, or anything else whose definition does not tell all.
    Other,
}

impl Definition {
    pub(super) const UNKNOWN: Self = Self { kind: TableKind::Other, clauses: Vec::new() };

    /// Takes the clauses of a CREATE TABLE. Any other statement leaves the table unknown.
    pub(super) fn add_create_table(&mut self, sql: &str, lexical: &Lexical) {
        let all = tokens(sql, lexical);
        if let Some((list, options)) = group(&all).filter(|_| all.get(1).is_some_and(|word| word.is("TABLE")))
        {
            self.clauses.extend(items(list).into_iter().map(|item| source(sql, item).to_owned()));
            // System versioning keeps a copy of each change.
            if !options.iter().any(|option| option.is("VERSIONING")) {
                self.kind = TableKind::Plain;
            }
        }
    }
}

/// A setting that breaks our promises. Each `fix` is the SQL that mends it.
pub enum Hazard {
    ReadOnly,
    AutocommitOff {
        fix: String,
    },
    DirtyReads {
        fix: String,
    },
    NoTransactions {
        engine: String,
        fix: String,
    },
    /// A foreign key's action changes this column without firing a trigger.
    UnguardedCascade(String),
    /// This trigger keeps a full-text index, which our triggers' second write of a row would damage.
    FullTextTrigger(String),
    /// This table inherits from the model's, and has no update trigger of ours.
    UnguardedChild(String),
}

/// Runs one of a dialect's queries about a table.
pub(crate) async fn ask(
    dialect: &dyn Dialect,
    conn: &mut dyn Executor,
    table: TableName<'_>,
    query: &'static str,
) -> QueryResult<Vec<[String; 3]>> {
    conn.strings(query, TableName { schema: table.schema.or(dialect.syntax().default_schema), ..table })
        .get()
        .await
}

pub(crate) async fn columns(
    dialect: &dyn Dialect,
    conn: &mut dyn Executor,
    table: TableName<'_>,
) -> QueryResult<Vec<Column>> {
    let column = |row| Column::from_row(dialect, row);
    Ok(ask(dialect, conn, table, dialect.catalog().columns).await?.into_iter().map(column).collect())
}

pub(crate) async fn indexes(
    dialect: &dyn Dialect,
    conn: &mut dyn Executor,
    table: TableName<'_>,
) -> QueryResult<Vec<Index>> {
    let index = |rows: &[[String; 3]]| Index {
        columns: rows.iter().map(|[_, column, _]| column.clone()).collect(),
        unique: rows[0][2] == "unique",
    };
    Ok(ask(dialect, conn, table, dialect.catalog().indexes)
        .await?
        .chunk_by(|a, b| a[0] == b[0])
        .map(index)
        .collect())
}

pub(crate) async fn triggers(
    dialect: &dyn Dialect,
    conn: &mut dyn Executor,
    table: TableName<'_>,
) -> QueryResult<Vec<Trigger>> {
    let rows = ask(dialect, conn, table, dialect.catalog().triggers).await?;
    Ok(rows.into_iter().map(|row| dialect.trigger(row)).collect())
}

/// The triggers that fire, or `None` if the account may not see them.
pub(crate) async fn enabled_triggers(
    dialect: &dyn Dialect,
    conn: &mut dyn Executor,
    table: TableName<'_>,
) -> QueryResult<Option<Vec<Trigger>>> {
    let all = triggers(dialect, conn, table).await?;
    let is_complete = if all.is_empty() { dialect.may_see_triggers(conn, table).get().await? } else { true };
    Ok(is_complete.then(|| all.into_iter().filter(|trigger| trigger.enabled).collect()))
}

pub(crate) fn largest_by_name(sql_type: &str) -> i128 {
    let sql_type = sql_type.to_lowercase();
    let bits = match sql_type.split(['(', ' ']).next() {
        Some("tinyint") => 8,
        Some("smallint") => 16,
        Some("mediumint") => 24,
        Some("int" | "integer") => 32,
        _ => 64,
    };
    (1 << (bits - u32::from(!sql_type.contains("unsigned")))) - 1
}
