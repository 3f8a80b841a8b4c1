//! Asks PostgreSQL what a table does with a write.

use super::catalog::{table_oid, triggers};
use super::writes::SYNTAX;
use crate::backend::catalog::Trigger;
use crate::backend::facts::Reaction;
use crate::backend::facts::reach::{self, Reach};
use crate::model::layout::Layout;
use crate::sql::tokens::tokens;

/// How often the server looks whether a client that it works for has gone.
macro_rules! check_interval {
    () => {
        "current_setting('client_connection_check_interval', true)"
    };
}

/// The same, after turning that on. Without it a cancelled call's statement would wait on, and be stored in the end.
/// The setting exists from PostgreSQL 14 on, where it is refused on systems other than Linux.
macro_rules! watch_client {
    () => {
        "CASE WHEN current_setting('client_connection_check_interval', true) = '0' AND version() LIKE '%linux%'
            THEN set_config('client_connection_check_interval', '25ms', false)
            ELSE current_setting('client_connection_check_interval', true) END"
    };
}
pub(super) const WATCH_CLIENT: &str = watch_client!();

/// The table's OID tells the schemas of a database apart, and a table from one that has replaced it. The interval
/// makes each async connection ask once, and so turn it on. A transaction with an old snapshot sees an old catalog, so
/// it counts as a database of its own.
macro_rules! database {
    ($interval:expr) => {
        concat!(
            "hashtextextended(concat_ws(' ', pg_postmaster_start_time(), current_database(), ",
            table_oid!(),
            "::oid, ",
            $interval,
            ", CASE WHEN statement_timestamp() > now() + '50 ms'
                AND current_setting('transaction_isolation') <> 'read committed' THEN now() END), 0)::text"
        )
    };
}

pub(super) const GUARD: &str =
    concat!("({confirmed} = 1 OR strpos({databases}, '|' || ", database!(check_interval!()), " || '|') > 0)");

/// `FOR UPDATE` silently locks nothing in a set operation, a WITH query or a function, however deep in a view it is.
/// Those are marked in the view's tree, whose innermost nodes are then unwrapped in turn. A subquery of a condition is
/// dropped instead, since it gives no row to lock.
macro_rules! query {
    ($interval:expr) => {
        concat!(
            "WITH RECURSIVE own AS (SELECT * FROM pg_class WHERE oid = ",
            table_oid!(),
            "), family(member) AS (
                SELECT oid FROM own UNION SELECT inhrelid FROM family JOIN pg_inherits ON inhparent = member
            ), sources(source) AS (
                SELECT oid FROM own UNION SELECT refobjid FROM sources
                JOIN pg_rewrite ON ev_class = source AND ev_type = '1'
                JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = pg_rewrite.oid
                    AND refclassid = 'pg_class'::regclass
            ), trees(tree) AS (
                SELECT regexp_replace(translate(ev_action::text, chr(123) || chr(125) || '#%@', '#%'),
                    ':(setOperations|cteList) (?=[^<])|:rtekind 3', '@', 'g')
                FROM pg_rewrite WHERE ev_class = ANY(ARRAY(TABLE sources)) AND ev_type = '1'
                UNION SELECT regexp_replace(regexp_replace(tree, '#SUBLINK[^#%]*%', '', 'g'),
                    '#(?!SUBLINK)([^#%]*)%', chr(92) || '1', 'g') FROM trees WHERE tree ~ '@'
            ) SELECT 'database', ",
            database!($interval),
            ", '' UNION ALL SELECT 'table', concat_ws(' ',
                CASE WHEN has_rules THEN 'silent'
                    WHEN relkind = 'p' OR relkind = 'r' AND NOT relhassubclass THEN 'stored' END,
                CASE WHEN relkind = 'p' THEN 'partitioned' END,
                CASE WHEN EXISTS (SELECT FROM pg_class AS c
                    WHERE c.oid = ANY(ARRAY(TABLE sources)) AND c.relrowsecurity) THEN 'policed' END,
                CASE WHEN EXISTS (SELECT FROM pg_constraint WHERE conrelid = own.oid AND confrelid = own.oid)
                    THEN 'recursive' END,
                CASE WHEN EXISTS (SELECT FROM trees WHERE tree ~ '@' AND tree !~ '#[^#%]*%') THEN 'unlockable' END
                ), ''
                FROM own, LATERAL (SELECT EXISTS (
                    SELECT FROM pg_rewrite WHERE ev_class = own.oid AND ev_type <> '1') AS has_rules) AS rules
            UNION ALL SELECT 'column', attname::text, 'bpchar'
                FROM own JOIN pg_attribute ON attrelid = own.oid JOIN pg_type ON pg_type.oid = atttypid
                WHERE 'bpchar'::regtype IN (atttypid, typbasetype)
            UNION ALL SELECT 'generated', attname::text, ''
                FROM own JOIN pg_attribute ON attrelid = own.oid WHERE attgenerated <> ''
            UNION ALL SELECT CASE WHEN indisunique AND indisvalid AND indpred IS NULL THEN 'unique' ELSE 'unique partly' END,
                indexrelid::text, coalesce(attname::text, '')
                FROM own JOIN pg_index ON indrelid = own.oid CROSS JOIN unnest(indkey[0:indnkeyatts - 1]) AS number
                LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = number WHERE indisunique OR indisexclusion
            UNION ALL SELECT DISTINCT 'trigger ' || words, name, source FROM (",
            triggers!(),
            " AND tgrelid = ANY(ARRAY(TABLE family))) AS triggers(name, source, words)"
        )
    };
}

pub(super) const QUERY: &str = query!(check_interval!());
pub(super) const QUERY_IF_ASYNC: &str = query!(watch_client!());

/// RETURNING shows the work of a BEFORE trigger, which can also drop the write. Any other trigger can only write the
/// row again.
pub(super) fn reaction(trigger: &Trigger, layout: &Layout) -> Reaction {
    let lexical = &SYNTAX.lexical;
    if trigger.is_ours() {
        return Reaction::Plain;
    }
    let stays_with_row = matches!(reach::of(trigger, lexical), Reach::Row(_));
    if !trigger.is_before {
        return if stays_with_row { Reaction::Plain } else { Reaction::Changes };
    }
    let all = tokens(&trigger.body, lexical);
    let mut returns = all.windows(2).filter(|pair| pair[0].is("RETURN"));
    // NEW is NULL in a DELETE.
    let passes_row_on = !trigger.on_delete && returns.all(|pair| pair[1].is("NEW"));
    if stays_with_row && passes_row_on && !trigger.sets_version(layout, lexical) {
        Reaction::Plain
    } else {
        Reaction::Anything
    }
}
