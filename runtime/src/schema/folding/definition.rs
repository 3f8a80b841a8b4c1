//! Reads the parts of a table's definition that react to a write: constraints, generated columns and triggers.

use crate::dialect::Family;
use crate::driver::Driver;
use crate::model::layout::TableName;
use crate::schema::catalog::{self, Trigger, ask, postgres_table};
use crate::session::Session;
use crate::sql::tokens::{Token, group, items, source, tokens};
use crate::{Error, cause};

pub(super) struct Definition {
    pub kind: Kind,
    /// The SQL of each column, constraint and index, which is alike on all backends.
    pub clauses: Vec<String>,
    /// Those that are enabled, or `None` if the account may not see them.
    pub triggers: Option<Vec<Trigger>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Plain,
    /// A PostgreSQL table whose partitions have no triggers.
    Partitioned,
    /// A view, or anything else of which this definition does not tell all.
    Other,
}

const SQLITE: &str = "SELECT type, sql FROM {catalog}.sqlite_master
    WHERE tbl_name = {table} COLLATE NOCASE AND type IN ('table', 'index') AND sql IS NOT NULL
    UNION ALL SELECT 'temporary', '' FROM temp.sqlite_master WHERE tbl_name = {table} COLLATE NOCASE";

/// A built-in function has no entry in `pg_depend`. Any other function in a CHECK may read other rows.
const POSTGRES: &str = concat!(
    "WITH own AS (SELECT * FROM pg_class WHERE oid = ",
    postgres_table!(),
    ") SELECT 'clause', pg_get_constraintdef(c.oid) FROM own JOIN pg_constraint AS c ON conrelid = own.oid
    UNION ALL SELECT 'clause', pg_get_indexdef(indexrelid) FROM own JOIN pg_index ON indrelid = own.oid
    UNION ALL SELECT 'clause', quote_ident(attname) || ' AS (' || pg_get_expr(adbin, adrelid) || ')'
        FROM own JOIN pg_attribute ON attrelid = own.oid AND attgenerated <> ''
        JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum
    UNION ALL SELECT CASE
        WHEN relhasrules OR row_security_active(own.oid) OR EXISTS (
            SELECT FROM pg_constraint AS c JOIN pg_depend ON classid = c.tableoid AND objid = c.oid
            WHERE conrelid = own.oid AND contype = 'c' AND refclassid = 'pg_proc'::regclass) THEN 'other'
        WHEN relkind = 'r' AND NOT relhassubclass AND NOT relispartition THEN 'plain'
        WHEN relkind = 'p' AND NOT EXISTS (
            SELECT FROM pg_partition_tree(own.oid) JOIN pg_trigger ON tgrelid = relid
            JOIN pg_proc ON pg_proc.oid = tgfoid WHERE pronamespace <> 'pg_catalog'::regnamespace) THEN 'partitioned'
        ELSE 'other' END, '' FROM own"
);

impl Definition {
    pub async fn read<D: Driver>(session: &mut Session<D>, table: TableName<'_>) -> Result<Self, Error> {
        let family = Session::<D>::FAMILY;
        let mut definition = Self { kind: Kind::Other, clauses: Vec::new(), triggers: None };
        match family {
            Family::Postgres => {
                for [what, sql, _] in ask(session, table, POSTGRES).await? {
                    match what.as_str() {
                        "plain" => definition.kind = Kind::Plain,
                        "partitioned" => definition.kind = Kind::Partitioned,
                        "clause" => definition.clauses.push(sql),
                        _ => {}
                    }
                }
            }
            Family::Sqlite => {
                for [what, sql, _] in ask(session, table, SQLITE).await? {
                    match what.as_str() {
                        "table" => definition.add_create_table(&sql, family),
                        "index" => definition.clauses.push(sql),
                        _ => definition.kind = Kind::Other,
                    }
                }
            }
            Family::InnoDb => match ask(session, table, "SHOW CREATE TABLE {qualified}").await {
                Ok(rows) => rows.iter().for_each(|[_, sql, _]| definition.add_create_table(sql, family)),
                // The table is missing, or the account has privileges on some of its columns only.
                Err(Error::Database(source)) if cause::has_state(&source, "42") => {}
                Err(error) => return Err(error),
            },
        }
        let mut triggers = catalog::triggers(session, table).await?;
        if family != Family::InnoDb || !triggers.is_empty() || may_see_triggers(session, table).await? {
            triggers.retain(|trigger| trigger.enabled);
            definition.triggers = Some(triggers);
        }
        Ok(definition)
    }

    fn add_create_table(&mut self, sql: &str, family: Family) {
        let all = tokens(sql, family);
        if let Some((list, options)) = group(&all).filter(|_| all.get(1).is_some_and(|word| word.is("TABLE")))
        {
            self.clauses.extend(items(list).into_iter().map(|item| source(sql, item).to_owned()));
            // MariaDB's system versioning keeps a copy of each change.
            if !options.iter().any(|option| option.is("VERSIONING")) {
                self.kind = Kind::Plain;
            }
        }
    }
}

/// InnoDB's catalog shows no triggers to an account without the TRIGGER privilege, and does not say so.
async fn may_see_triggers<D: Driver>(session: &mut Session<D>, table: TableName<'_>) -> Result<bool, Error> {
    let schema = ask(session, table, "SELECT COALESCE(NULLIF({schema}, ''), DATABASE(), '')").await?;
    let schema = schema.first().map_or("", |[schema, ..]| schema);
    // Unlike the catalog's tables of privileges, this includes those of the session's roles.
    let grants = ask(session, table, "SHOW GRANTS").await?;
    Ok(has_trigger_privilege(grants.iter().map(|[grant, ..]| grant.as_str()), schema, table.name))
}

fn has_trigger_privilege<'a>(grants: impl Iterator<Item = &'a str>, schema: &str, table: &str) -> bool {
    let is_schema = |token: &Token| {
        let pattern = token.name().unwrap_or_default().replace('\\', "");
        token.is("*")
            || pattern == schema
            || pattern.strip_suffix('%').is_some_and(|start| schema.starts_with(start))
    };
    let mut granted = false;
    for grant in grants {
        let all = tokens(grant, Family::InnoDb);
        let (privileges, target) =
            all.split_at(all.iter().position(|word| word.is("ON")).unwrap_or(all.len()));
        if let [_, on_schema, _, on_table, ..] = target
            && privileges.iter().any(|word| word.is_any(&["TRIGGER", "ALL"]))
            && is_schema(on_schema)
            && (on_table.is("*") || on_table.name().is_some_and(|name| name == table))
        {
            // MySQL lists what it has revoked of a global privilege after the grant.
            granted = all[0].is("GRANT");
        }
    }
    granted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_trigger_privilege_counts_only_where_it_covers_the_table() {
        for (grants, expected) in [
            ("GRANT ALL PRIVILEGES ON *.* TO `root`@`%`", true),
            (r"GRANT SELECT, TRIGGER ON `my\_shop`.* TO `app`@`%`", true),
            ("GRANT TRIGGER ON `my%`.* TO `app`@`%`", true),
            ("GRANT TRIGGER ON `my_shop`.`stock` TO `app`@`%`", true),
            (
                "GRANT TRIGGER ON `my_shop`.`orders` TO `app`@`%`;GRANT TRIGGER ON `other`.* TO `app`@`%`",
                false,
            ),
            ("GRANT SELECT (`trigger`), UPDATE ON *.* TO `all`@`%`;GRANT `trigger` TO `app`@`%`", false),
            ("GRANT TRIGGER ON *.* TO `app`@`%`;REVOKE TRIGGER ON `my_shop`.* FROM `app`@`%`", false),
        ] {
            assert_eq!(has_trigger_privilege(grants.split(';'), "my_shop", "stock"), expected, "{grants}");
        }
    }
}
