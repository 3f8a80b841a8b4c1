//! SQL with placeholders in braces, such as `DELETE FROM {table}`.

use crate::model::values::Invalid;

pub(crate) enum Piece {
    Text(&'static str),
    Placeholder(&'static str),
}

/// What takes the place of a placeholder that nothing can fill.
pub(super) const UNKNOWN_PLACEHOLDER: Invalid =
    Invalid("a statement of diesel-lock has a placeholder that it cannot fill");

/// Splits a template. Every brace opens or closes a placeholder, so the SQL itself can hold none.
pub(crate) fn pieces(template: &'static str) -> impl Iterator<Item = Piece> {
    let pieces = template.split(['{', '}']).enumerate();
    pieces.map(|(index, piece)| if index % 2 == 0 { Piece::Text(piece) } else { Piece::Placeholder(piece) })
}
