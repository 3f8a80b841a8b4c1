//! Has the database evaluate its CHECKs for the changes that are folded into later ones, and so are never written.

use super::{Pending, Round};

use super::Stop;
use super::write::entry;
use crate::backend::catalog::Column;
use crate::driver::Driver;
use crate::driver::rows::Strings;
use crate::model::values::Record;
use crate::schema::folding::Check;
use crate::schema::folding::unfoldable::Unfoldable;
use crate::sql::list::{self, Operand, Source};

impl<M: Record<D::Backend, Id: Ord> + Clone, D: Driver> Round<'_, M, D> {
    pub(super) async fn check_folded(&mut self, all: &[Pending]) -> Result<(), Stop> {
        let (layout, backend, rules) = (M::LAYOUT, self.session.backend, &self.cache.rules);
        let (dialect, lexical) = (self.session.dialect(), &self.session.syntax().lexical);
        let folds: Vec<_> = all.iter().filter(|pending| !pending.folded.is_empty()).collect();
        // A column that the changes write comes from the list, and any other from the stored row.
        let source = |column: &Column| {
            let field = layout.data.iter().position(|field| field.has_column(lexical, &column.name));
            let field = field.filter(|field| folds.iter().any(|pending| pending.fields.contains(field)));
            let version =
                layout.versions.iter().position(|version| lexical.same_name(version.name, &column.name));
            field.map(Source::Data).or(version.map(Source::Next))
        };
        let is_affected =
            |check: &&Check| !folds.is_empty() && check.columns.iter().any(|it| source(it).is_some());
        let checks: Vec<_> = rules.checks.iter().filter(is_affected).collect();
        let mut operands = Vec::<Operand>::new();
        for column in checks.iter().flat_map(|check| &check.columns) {
            if operands.iter().all(|operand| operand.name != column.name) {
                let storage = match source(column) {
                    Some(Source::Data(field)) => rules.fields[field].storage.as_ref(),
                    _ => None,
                };
                let cast = storage.map(|storage| storage.cast(dialect)).unwrap_or_default();
                operands.push(Operand { name: &column.name, source: source(column), cast });
            }
        }
        let Some(changed) = operands.iter().find(|operand| operand.source.is_some()) else { return Ok(()) };
        let checks: Vec<_> = checks.iter().map(|check| check.sql.as_str()).collect();
        let steps = folds.iter().flat_map(|pending| pending.folded.iter().map(move |&job| (pending, job)));
        let entries: Vec<_> =
            steps.filter_map(|(pending, job)| entry(&self.ids[pending.row], &self.outcomes[job])).collect();
        let within = self.session.unguarded(false);
        for chunk in entries.chunks(list::chunk_rows(backend, layout.keys.len() + operands.len())) {
            let violations = self
                .session
                .load(list::violations(backend, &within, chunk, &operands, &checks), Strings)
                .await;
            // If a CHECK fails with an error, real writes will show for whom.
            if !violations.is_ok_and(|rows| rows.is_empty()) {
                let reason = Unfoldable::Constraint(changed.name.into());
                return Err(self.cache.fold_failed(reason));
            }
        }
        Ok(())
    }
}
