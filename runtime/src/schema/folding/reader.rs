//! Turns the clauses and the triggers of a table into rules for a model's fields.

use super::comparison::Comparison;
use super::unfoldable::Unfoldable;
use super::{Barrier, Check, Rules, Separation};
use crate::backend::catalog::{CatalogRules, Column, Trigger};
use crate::backend::ddl::triggers::Event;
use crate::backend::facts::reach::{self, Reach};
use crate::backend::facts::storage::Storage;
use crate::model::layout::{FieldType, Layout};
use crate::sql::tokens::{Lexical, Token, group, source, tokens};

pub(super) struct Reader<'a> {
    pub layout: &'static Layout,
    pub lexical: &'static Lexical,
    pub facts: &'static CatalogRules,
    pub columns: &'a [Column],
    /// The columns that the model reads.
    pub selected: Vec<&'a Column>,
    pub rules: Rules,
}

impl<'a> Reader<'a> {
    pub fn bar_all(&mut self, separation: Separation, reason: Unfoldable) {
        self.rules.table.push(Barrier { separation, reason });
    }

    /// Bars the changes that write a column. Every change writes the versions.
    fn bar(&mut self, column: &Column, separation: Separation, reason: fn(String) -> Unfoldable) {
        let (layout, lexical) = (self.layout, self.lexical);
        let is_column = |name: &str| lexical.same_name(name, &column.name);
        let barrier = Barrier { separation, reason: reason(column.name.clone()) };
        if layout.keys.iter().any(|key| is_column(key.name)) {
            return;
        } else if layout.versions.iter().any(|version| is_column(version.name)) {
            return self.rules.table.push(barrier);
        }
        let is_known = layout.data.iter().any(|field| field.column.is_some_and(is_column));
        for (field, rules) in layout.data.iter().zip(&mut self.rules.fields) {
            if field.column.is_some_and(is_column) || (field.column.is_none() && !is_known) {
                rules.barriers.push(barrier.clone());
            }
        }
    }

    pub fn fields(&mut self) {
        for (field, rules) in self.layout.data.iter().zip(&mut self.rules.fields) {
            let column = self.columns.iter().find(|column| field.has_column(self.lexical, &column.name));
            rules.is_required = column.is_some_and(|column| !column.nullable);
            // A CHECK is evaluated on a bound value only for these types.
            let can_fold = matches!(
                field.field_type(),
                FieldType::Integer | FieldType::Bool | FieldType::Text | FieldType::Decimal
            );
            rules.storage = column
                .filter(|_| can_fold)
                .and_then(|column| Storage::of(self.facts.has_decimals, field.field_type(), column));
            if rules.storage.is_none() {
                rules.barriers.push(Barrier {
                    separation: Separation::Sequential,
                    reason: Unfoldable::FieldType(field.field),
                });
            }
        }
    }

    /// The columns that are named among the tokens.
    pub fn named(&self, tokens: &[Token]) -> Vec<&'a Column> {
        self.columns.iter().filter(|column| tokens.iter().any(|token| token.names(&column.name))).collect()
    }

    pub fn clauses(&mut self, clauses: &[String]) {
        let clauses: Vec<_> = clauses.iter().map(|sql| (sql, tokens(sql, self.lexical))).collect();
        let sources: Vec<_> = clauses
            .iter()
            .flat_map(|(_, all)| groups_after(all, "AS"))
            .flat_map(|expression| self.named(expression))
            .collect();
        sources.iter().for_each(|column| self.bar(column, Separation::Sequential, Unfoldable::Generated));
        for (sql, all) in &clauses {
            let has = |words: &[&str]| all.iter().any(|token| token.is_any(words));
            let references = all.iter().position(|token| token.is("REFERENCES"));
            if references.is_some() || has(&["UNIQUE", "PRIMARY", "EXCLUDE"]) {
                // A column's own clause starts with its name. Any other names its columns from a parenthesis on.
                let own = &all[..references.unwrap_or(all.len())];
                let listed = own.iter().position(|token| token.is("(")).unwrap_or(own.len());
                let mut columns = [self.named(&all[..1]), self.named(&own[listed..])].concat();
                if columns.iter().any(|column| column.computed) {
                    columns.extend(&sources);
                }
                let separation = if has(&["DEFERRED"]) { Separation::Last } else { Separation::Alone };
                columns.iter().for_each(|column| self.bar(column, separation, Unfoldable::Constraint));
            }
            if self.facts.has_on_update && references.is_none() && has(&["UPDATE"]) {
                self.stamp(&all[0].name().unwrap_or_default());
            }
            // The expression of an index can fail on a value.
            let indexed = group(all).filter(|_| is_index(all)).map_or(&[][..], |(list, _)| list);
            if indexed.iter().any(|token| token.is_any(&["(", "/", "%"])) {
                self.named(indexed)
                    .iter()
                    .for_each(|column| self.bar(column, Separation::Sequential, Unfoldable::Constraint));
            }
            // An old row can fail a CHECK that is NOT VALID, whichever columns a change writes.
            let known = self.rules.checks.len();
            groups_after(all, "CHECK").for_each(|check| self.check(source(sql, check), check));
            if let Some(column) =
                self.rules.checks.get(known).filter(|_| has(&["VALID"])).and_then(|it| it.columns.first())
            {
                self.bar_all(Separation::Sequential, Unfoldable::Constraint(column.name.clone()));
            }
        }
    }

    /// Bars the changes that could move a row out of the model's `base_query`, since the next call must not find it.
    pub fn base_query(&mut self, filter: &[Token], triggers: &[Trigger]) {
        let has_subquery = filter.iter().any(|token| token.is("SELECT"));
        for column in self.named(filter) {
            let is_set = triggers.iter().any(|trigger| {
                let words = tokens(&trigger.body, self.lexical);
                trigger.on_update && !trigger.is_ours() && words.iter().any(|word| word.names(&column.name))
            });
            if has_subquery || column.computed || is_set {
                self.bar_all(Separation::Alone, Unfoldable::BaseQuery(column.name.clone()));
            }
            self.bar(column, Separation::Alone, Unfoldable::BaseQuery);
        }
    }

    /// Whether a field that could fold has an index.
    pub fn has_indexed_field(&self, clauses: &[String]) -> bool {
        let indexes = clauses.iter().map(|sql| tokens(sql, self.lexical)).filter(|all| is_index(all));
        let indexed: Vec<_> = indexes.flatten().collect();
        let mut fields = self.layout.data.iter().zip(&self.rules.fields);
        fields.any(|(field, rules)| {
            rules.barriers.is_empty()
                && indexed.iter().any(|token| field.column.is_some_and(|name| token.names(name)))
        })
    }

    /// Notes that a foreign key refers to this column.
    pub fn referenced(&mut self, name: &str) {
        if let Some(column) = self.columns.iter().find(|column| self.lexical.same_name(&column.name, name)) {
            self.bar(column, Separation::Alone, Unfoldable::Constraint);
        }
    }

    /// Notes that the database sets this column to the time of a change. Without a version, changes that cancel out
    /// would leave it alone.
    fn stamp(&mut self, name: &str) {
        let is_read = self.selected.iter().any(|column| self.lexical.same_name(&column.name, name));
        self.rules.stamps.extend((is_read || self.layout.versions.is_empty()).then(|| name.into()));
    }

    /// Whether an UPDATE of many rows could store a blank where the trigger sets a column that is NOT NULL to NULL.
    fn may_store_a_blank(&self, trigger: &Trigger) -> bool {
        let all = tokens(&trigger.body, self.lexical);
        let assigned = all.windows(4).filter(|words| words[0].is("NEW") && words[3].is_any(&["=", ":"]));
        self.facts.list_updates_blank_nulls
            && assigned.flat_map(|words| self.named(&words[2..3])).any(|column| !column.nullable)
    }

    fn check(&mut self, sql: &str, check: &[Token]) {
        let number_field = |token: &Token| {
            let [column] = self.named(&[*token])[..] else { return None };
            let field =
                self.layout.data.iter().position(|field| field.has_column(self.lexical, &column.name))?;
            self.rules.fields[field].storage.as_ref()?.holds_numbers().then_some(field)
        };
        if let Some(comparisons) = Comparison::parse(check, &number_field) {
            return self.rules.comparisons.extend(comparisons);
        }
        let reads_whole_row = check.windows(2).any(|pair| pair[0].is(".") && pair[1].is("*"));
        let columns = if reads_whole_row { self.columns.iter().collect() } else { self.named(check) };
        // We know what a change makes of a number. Text is compared by a collation, which a bound value lacks.
        let is_opaque = reads_whole_row || columns.iter().any(|column| column.computed);
        for column in &columns {
            let mut fields =
                self.layout.data.iter().filter(|field| field.has_column(self.lexical, &column.name));
            if is_opaque || fields.any(|field| field.field_type() == FieldType::Text) {
                self.bar(column, Separation::Sequential, Unfoldable::Constraint);
            }
        }
        if !is_opaque {
            self.rules
                .checks
                .push(Check { sql: sql.into(), columns: columns.into_iter().cloned().collect() });
        }
    }

    /// Notes a trigger that fires on an UPDATE, and gives the tables in which the order of its inserts can be seen.
    pub fn trigger(&mut self, trigger: &Trigger) -> Vec<(Option<String>, String)> {
        let (reach, reason) = (reach::of(trigger, self.lexical), Unfoldable::Trigger(trigger.name.clone()));
        if Event::names_ours(&trigger.name) && self.has_versions_of(trigger) {
            return Vec::new();
        }
        self.rules.has_triggers = true;
        if trigger.diesels && (self.facts.triggers_rewrite_rows || reach == Reach::Row(Vec::new())) {
            self.stamp("updated_at");
            return Vec::new();
        }
        match reach {
            _ if self.layout.fold_triggers.iter().any(|name| self.lexical.same_name(name, &trigger.name)) => {
            }
            _ if trigger.deferred => self.bar_all(Separation::Last, reason),
            _ if self.may_store_a_blank(trigger) => self.bar_all(Separation::Alone, reason),
            Reach::Anywhere => self.bar_all(Separation::Alone, reason),
            Reach::Row(logs) => {
                self.bar_all(Separation::Sequential, reason);
                return logs;
            }
        }
        Vec::new()
    }

    /// Whether the model advances every version of a trigger of ours. Any other would count one change for several.
    fn has_versions_of(&self, trigger: &Trigger) -> bool {
        let is_the_models =
            |column: &Token| self.layout.versions.iter().any(|version| column.names(version.name));
        let all = tokens(&trigger.body, self.lexical);
        let mut versions =
            all.windows(3).filter(|words| !words[0].is("=") && words[1].is(">") && words[2].is("OLD"));
        !self.layout.versions.is_empty() && versions.all(|words| is_the_models(&words[0]))
    }
}

fn is_index(clause: &[Token]) -> bool {
    clause.iter().take(2).any(|token| token.is_any(&["INDEX", "KEY"]))
}

/// What stands in the parentheses right after each use of a keyword.
fn groups_after<'t, 'a>(
    all: &'t [Token<'a>],
    keyword: &'static str,
) -> impl Iterator<Item = &'t [Token<'a>]> {
    let starts = (1..all.len()).filter(move |&at| all[at - 1].is(keyword) && all[at].is("("));
    starts.filter_map(|at| group(&all[at..])).map(|(inside, _)| inside)
}
