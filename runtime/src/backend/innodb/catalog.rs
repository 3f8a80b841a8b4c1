//! Reads the information schema of MySQL and MariaDB.

use diesel::QueryResult;

use super::writes::SYNTAX;
use super::{InnoDb, facts};
use crate::backend::catalog::{Catalog, CatalogRules, Definition, Hazard, Trigger};
use crate::backend::errors::is_inaccessible;
use crate::backend::executor::Executor;
use crate::backend::facts::Reaction;
use crate::model::layout::{Layout, TableName};
use crate::sql::tokens::{Token, tokens};
use crate::types::reply::Reply;

/// These two queries name their columns, so that they can be part of another.
macro_rules! columns {
    () => {
        "SELECT column_name AS name, column_type AS detail, CONCAT_WS(' ', IF(is_nullable = 'YES', 'nullable', NULL),
            IF(LOWER(extra) LIKE '%invisible%', 'invisible', NULL),
            IF(LOWER(extra) LIKE '%on update%' OR generation_expression <> '', 'computed', NULL),
            IF(LOWER(extra) LIKE '%on update%', 'stamped', NULL),
            IF(LOWER(extra) LIKE '%auto_increment%' OR LOWER(column_default) LIKE '%uuid%(%', 'fresh', NULL),
            IF(character_set_name = 'utf8mb4', 'unicode', NULL), IF(@@sql_mode LIKE '%STRICT%', 'strict', NULL)) AS words
        FROM information_schema.columns
        WHERE table_schema = COALESCE(NULLIF({schema}, ''), DATABASE()) AND table_name = {table}"
    };
}

macro_rules! triggers {
    () => {
        "SELECT trigger_name AS name, COALESCE(action_statement, '') AS detail,
            CONCAT(LOWER(event_manipulation), ' ', LOWER(action_timing),
                IF(event_manipulation = 'UPDATE' AND action_timing = 'BEFORE', ' maintains', '')) AS words
        FROM information_schema.triggers
        WHERE event_object_schema = COALESCE(NULLIF({schema}, ''), DATABASE()) AND event_object_table = {table}"
    };
}
pub(super) use {columns, triggers};

static RULES: CatalogRules = CatalogRules {
    columns: concat!(columns!(), " ORDER BY ordinal_position"),
    indexes: "SELECT index_name, COALESCE(column_name, ''), IF(non_unique, '', 'unique') FROM information_schema.statistics
        WHERE table_schema = COALESCE(NULLIF({schema}, ''), DATABASE()) AND table_name = {table}
        AND index_type IN ('BTREE', 'HASH') ORDER BY index_name, seq_in_index",
    triggers: triggers!(),
    guard: facts::GUARD,
    // A client must ask for the other count with CLIENT_FOUND_ROWS.
    may_count_only_changes: true,
    triggers_write_own_table: false,
    // This is slow where a schema has many tables.
    referenced_columns: Some(
        "SELECT referenced_column_name FROM information_schema.key_column_usage
        WHERE table_schema = COALESCE(NULLIF({schema}, ''), DATABASE()) AND referenced_table_name = {table}",
    ),
    system_columns: &[],
    has_decimals: true,
    has_on_update: true,
    row_settings: None,
    triggers_see_generated: true,
    triggers_rewrite_rows: false,
    triggers_use_own_schema: true,
    lists_keep_order: true,
    list_updates_blank_nulls: true,
    versions_repeat_in_transaction: false,
    is_transaction_time: None,
};

const WEAK_ENGINE: &str = "SELECT t.engine FROM information_schema.tables AS t
    JOIN information_schema.engines AS e ON e.engine = t.engine AND e.transactions <> 'YES'
    WHERE table_schema = COALESCE(NULLIF({schema}, ''), DATABASE()) AND table_name = {table}";
const CASCADING_COLUMNS: &str = "SELECT k.column_name FROM information_schema.referential_constraints AS r
    JOIN information_schema.key_column_usage AS k ON k.constraint_name = r.constraint_name
    WHERE r.constraint_schema = COALESCE(NULLIF({schema}, ''), DATABASE()) AND r.table_name = {table}
    AND k.table_schema = COALESCE(NULLIF({schema}, ''), DATABASE()) AND k.table_name = {table}
    AND k.referenced_table_name IS NOT NULL AND (r.update_rule IN ('CASCADE', 'SET NULL') OR r.delete_rule = 'SET NULL')";
/// The names differ between the servers and their releases, and only SHOW puts up with an unknown one.
const SETTINGS: &str = "SHOW VARIABLES WHERE Variable_name IN
    ('autocommit', 'read_only', 'innodb_read_only', 'transaction_read_only', 'tx_read_only',
    'transaction_isolation', 'tx_isolation')";

impl Catalog for InnoDb {
    fn catalog(&self) -> &'static CatalogRules {
        &RULES
    }

    fn definition<'a>(
        &self,
        conn: &'a mut dyn Executor,
        table: TableName<'a>,
    ) -> Reply<'a, QueryResult<Definition>> {
        Reply::of(async move {
            let mut definition = Definition::UNKNOWN;
            match conn.strings("SHOW CREATE TABLE {qualified}", table).get().await {
                Ok(rows) => {
                    rows.iter().for_each(|[_, sql, _]| definition.add_create_table(sql, &SYNTAX.lexical))
                }
                // The table is missing, or the account has privileges on some of its columns only.
                Err(error) if is_inaccessible(&error) => {}
                Err(error) => return Err(error),
            }
            Ok(definition)
        })
    }

    fn hazards<'a>(
        &self,
        conn: &'a mut dyn Executor,
        table: TableName<'a>,
        in_transaction: bool,
    ) -> Reply<'a, QueryResult<Vec<Hazard>>> {
        Reply::of(async move {
            let settings = conn.strings(SETTINGS, table).get().await?;
            let has = |suffix: &str, wanted: fn(&str) -> bool| {
                settings.iter().any(|[name, value, _]| name.ends_with(suffix) && wanted(value))
            };
            let mut hazards = Vec::new();
            if has("read_only", |value| value != "OFF") {
                hazards.push(Hazard::ReadOnly);
            }
            // Our own transactions turn autocommit off while they last.
            if !in_transaction && has("autocommit", |value| value == "OFF") {
                hazards.push(Hazard::AutocommitOff { fix: "SET autocommit = 1;\n".into() });
            }
            if has("isolation", |value| value == "READ-UNCOMMITTED") {
                hazards.push(Hazard::DirtyReads {
                    fix: "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED;\n".into(),
                });
            }
            for [engine, ..] in conn.strings(WEAK_ENGINE, table).get().await? {
                let fix = format!(
                    "ALTER TABLE {} ENGINE = InnoDB;\n",
                    SYNTAX.lexical.qualify(table.schema, table.name)
                );
                hazards.push(Hazard::NoTransactions { engine, fix });
            }
            let cascades = conn.strings(CASCADING_COLUMNS, table).get().await?;
            hazards.extend(cascades.into_iter().map(|[column, ..]| Hazard::UnguardedCascade(column)));
            Ok(hazards)
        })
    }

    fn facts<'a>(
        &self,
        conn: &'a mut dyn Executor,
        table: TableName<'a>,
        in_callers_transaction: bool,
    ) -> Reply<'a, QueryResult<Vec<[String; 3]>>> {
        Reply::of(facts::read(conn, table, in_callers_transaction && !self.is_mariadb))
    }

    /// A trigger cannot write its own table or drop a write. Only by setting the version back can it undo one.
    fn reaction(&self, trigger: &Trigger, layout: &Layout) -> Reaction {
        if trigger.is_ours() || !trigger.can_set_columns {
            Reaction::Plain
        } else if layout.versions.is_empty() || trigger.sets_version(layout, &SYNTAX.lexical) {
            Reaction::Anything
        } else {
            Reaction::Changes
        }
    }

    /// The catalog shows no triggers to an account without the TRIGGER privilege, and does not say so.
    fn may_see_triggers<'a>(
        &self,
        conn: &'a mut dyn Executor,
        table: TableName<'a>,
    ) -> Reply<'a, QueryResult<bool>> {
        Reply::of(async move {
            let schema =
                conn.strings("SELECT COALESCE(NULLIF({schema}, ''), DATABASE(), '')", table).get().await?;
            let schema = schema.first().map_or("", |[schema, ..]| schema);
            // Unlike the catalog's tables of privileges, this includes those of the session's roles.
            let grants = conn.strings("SHOW GRANTS", table).get().await?;
            Ok(has_trigger_privilege(grants.iter().map(|[grant, ..]| grant.as_str()), schema, table.name))
        })
    }

    fn cast_target(&self, precision_and_scale: Option<[usize; 2]>, unsigned: bool) -> Option<String> {
        Some(match precision_and_scale {
            Some([precision, scale]) => format!("DECIMAL({precision}, {scale})"),
            None => if unsigned { "UNSIGNED" } else { "SIGNED" }.into(),
        })
    }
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
        let all = tokens(grant, &SYNTAX.lexical);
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
