//! Reads PostgreSQL's system catalogs.

use diesel::QueryResult;

use super::{Postgres, facts};
use crate::backend::catalog::{Catalog, CatalogRules, Definition, Hazard, RowSettings, TableKind, Trigger};
use crate::backend::executor::Executor;
use crate::backend::facts::Reaction;
use crate::model::layout::{Layout, TableName};
use crate::types::reply::Reply;

/// The table's OID.
macro_rules! table_oid {
    () => {
        "to_regclass(concat_ws('.', quote_ident(nullif({schema}, '')), quote_ident({table})))"
    };
}
pub(super) use table_oid;

/// The bits of `tgtype` are FOR EACH ROW, BEFORE, INSERT, DELETE and UPDATE. The stock functions take their column as
/// an argument.
macro_rules! triggers {
    () => {
        "SELECT tgname::text, CASE WHEN proname IN ('moddatetime', 'insert_username', 'tsvector_update_trigger')
                THEN 'BEGIN NEW.' || quote_ident(split_part(encode(tgargs, 'escape'), chr(92), 1)) || ' ='
                ELSE prosrc END,
            concat_ws(' ', CASE WHEN tgenabled NOT IN ('O', 'A') THEN 'disabled' END,
                CASE WHEN tgtype & 19 = 19 THEN 'maintains' END, CASE WHEN tgtype & 3 = 3 THEN 'before' END,
                CASE WHEN tgtype & 16 > 0 THEN 'update' END, CASE WHEN tgtype & 4 > 0 THEN 'insert' END,
                CASE WHEN tgtype & 8 > 0 THEN 'delete' END,
                CASE WHEN tgtype & 1 = 0 OR lanname <> 'plpgsql' THEN 'opaque' END,
                CASE WHEN tginitdeferred THEN 'deferred' END,
                CASE WHEN proname = 'diesel_set_updated_at' THEN 'diesels' END)
        FROM pg_trigger JOIN pg_proc ON pg_proc.oid = tgfoid JOIN pg_language ON pg_language.oid = prolang
        WHERE (NOT tgisinternal OR tgconstraint = 0)"
    };
}
pub(super) use triggers;

static RULES: CatalogRules = CatalogRules {
    columns: concat!(
        "SELECT attname::text, format_type(atttypid, atttypmod), concat_ws(' ',
            CASE WHEN NOT attnotnull THEN 'nullable' END,
            CASE WHEN attgenerated <> '' OR attidentity = 'a' THEN 'computed' END,
            CASE WHEN attidentity <> '' OR pg_get_expr(adbin, adrelid) ~ 'nextval[(]|uuid[a-z0-9_]*[(]' THEN 'fresh' END)
        FROM pg_attribute LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum
        WHERE attnum > 0 AND NOT attisdropped AND attrelid = ",
        table_oid!(),
        " ORDER BY attnum"
    ),
    indexes: concat!(
        "SELECT indexrelid::text, coalesce(attname::text, ''), CASE WHEN indisunique THEN 'unique' ELSE '' END
        FROM pg_index CROSS JOIN generate_series(0, indnkeyatts - 1) AS place
        LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[place]
        WHERE indisvalid AND indpred IS NULL AND indrelid = ",
        table_oid!(),
        " ORDER BY indexrelid, place"
    ),
    triggers: concat!(triggers!(), " AND tgrelid = ", table_oid!()),
    guard: facts::GUARD,
    may_count_only_changes: false,
    triggers_write_own_table: true,
    referenced_columns: None,
    system_columns: &["xmin"],
    has_decimals: true,
    has_on_update: false,
    row_settings: Some(RowSettings {
        // A policy depends only on the functions that are not built in, and we do not know what those read.
        are_read: concat!(
            "WITH RECURSIVE sources(source) AS (SELECT ",
            table_oid!(),
            "::oid UNION SELECT refobjid FROM sources JOIN pg_rewrite ON ev_class = source AND ev_type = '1'
                JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = pg_rewrite.oid
                    AND refclassid = 'pg_class'::regclass
            ) SELECT 'yes' FROM sources JOIN pg_policy ON polrelid = source WHERE row_security_active(polrelid)
                AND (concat(pg_get_expr(polqual, polrelid), pg_get_expr(polwithcheck, polrelid)) ~ 'current_setting'
                    OR EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_policy'::regclass AND objid = pg_policy.oid
                        AND refclassid = 'pg_proc'::regclass))"
        ),
        set: "SELECT set_config({name}, {value}, true), 0",
        reset: "SELECT coalesce(set_config({name}, NULL, true), ''), 0",
    }),
    triggers_see_generated: false,
    triggers_rewrite_rows: false,
    triggers_use_own_schema: false,
    lists_keep_order: true,
    list_updates_blank_nulls: false,
    versions_repeat_in_transaction: true,
    is_transaction_time: Some(" IN (now(), now() AT TIME ZONE 'UTC')"),
};

/// A built-in function has no entry in `pg_depend`. Any other function in a CHECK may read other rows.
const DEFINITION: &str = concat!(
    "WITH own AS (SELECT * FROM pg_class WHERE oid = ",
    table_oid!(),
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

/// A partition gets its parent's triggers, and any other child does not.
const UNGUARDED_CHILDREN: &str = concat!(
    "SELECT relname::text FROM pg_inherits JOIN pg_class ON pg_class.oid = inhrelid WHERE NOT relispartition
    AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = inhrelid AND starts_with(tgname, 'diesel_lock_update'))
    AND inhparent = ",
    table_oid!()
);
const READ_ONLY: &str = "SELECT 'yes' WHERE current_setting('transaction_read_only') = 'on'";

impl Catalog for Postgres {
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
            for [what, sql, _] in conn.strings(DEFINITION, table).get().await? {
                match what.as_str() {
                    "plain" => definition.kind = TableKind::Plain,
                    "partitioned" => definition.kind = TableKind::Partitioned,
                    "clause" => definition.clauses.push(sql),
                    _ => {}
                }
            }
            Ok(definition)
        })
    }

    fn hazards<'a>(
        &self,
        conn: &'a mut dyn Executor,
        table: TableName<'a>,
        _: bool,
    ) -> Reply<'a, QueryResult<Vec<Hazard>>> {
        Reply::of(async move {
            let read_only = conn.strings(READ_ONLY, table).get().await?.pop().map(|_| Hazard::ReadOnly);
            let children = conn.strings(UNGUARDED_CHILDREN, table).get().await?;
            Ok(read_only
                .into_iter()
                .chain(children.into_iter().map(|[child, ..]| Hazard::UnguardedChild(child)))
                .collect())
        })
    }

    fn facts<'a>(
        &self,
        conn: &'a mut dyn Executor,
        table: TableName<'a>,
        _: bool,
    ) -> Reply<'a, QueryResult<Vec<[String; 3]>>> {
        let query = if conn.is_blocking() { facts::QUERY } else { facts::QUERY_IF_ASYNC };
        Reply::of(conn.strings(query, table).get())
    }

    fn reaction(&self, trigger: &Trigger, layout: &Layout) -> Reaction {
        facts::reaction(trigger, layout)
    }

    /// A bound value has its type already.
    fn cast_target(&self, _: Option<[usize; 2]>, _: bool) -> Option<String> {
        None
    }
}
