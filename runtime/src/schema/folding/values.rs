//! Tells whether a column stores a value just as it is given. In doubt the answer is no, which only costs a write.

use crate::backend::Dialect;
use crate::backend::catalog::Column;
use crate::model::layout::FieldType;
use crate::model::probe::Shown;

/// Every text column holds this many bytes unless it declares fewer, and so does every index.
const SHORT_TEXT: usize = 255;

/// A column that stores at least some values of its field unchanged.
pub(crate) struct Storage {
    field: FieldType,
    nullable: bool,
    unsigned: bool,
    /// The numbers in the type's parentheses: a length, or a precision and a scale.
    arguments: Vec<usize>,
    /// The largest value of an integer column.
    max: i128,
}

impl Storage {
    pub fn of(has_decimals: bool, field: FieldType, column: &Column) -> Option<Self> {
        let names: &[&str] = match field {
            FieldType::Integer | FieldType::Bool => {
                &["tinyint", "smallint", "mediumint", "int", "integer", "bigint", "bool", "boolean"]
            }
            FieldType::Text => {
                &["text", "tinytext", "mediumtext", "longtext", "varchar", "character varying"]
            }
            FieldType::Decimal if has_decimals => &["decimal", "numeric"],
            FieldType::Decimal | FieldType::Bytes | FieldType::Other => &[],
        };
        let whole = column.sql_type.to_lowercase();
        let (name, rest) = whole.split_once('(').unwrap_or((&whole, ""));
        // A scale can be negative, and then rounds whole numbers too.
        let arguments = rest.split([',', ')']).filter_map(|part| part.trim().parse::<i32>().ok());
        (!column.computed && names.contains(&name.trim_end_matches(" unsigned").trim())).then(|| Self {
            field,
            nullable: column.nullable,
            unsigned: whole.contains("unsigned"),
            arguments: arguments.map(|number| number.try_into().unwrap_or(usize::MAX)).collect(),
            max: column.max,
        })
    }

    pub fn holds_numbers(&self) -> bool {
        matches!(self.field, FieldType::Integer | FieldType::Decimal)
    }

    /// Whether the column would store this value, and give it back unchanged.
    pub fn keeps(&self, value: Shown) -> bool {
        let text = match value {
            Shown::Value(value) => value.to_string(),
            Shown::Null => return self.nullable,
            Shown::Unknown => return false,
        };
        let Self { unsigned, ref arguments, max, .. } = *self;
        match self.field {
            FieldType::Bool => true,
            FieldType::Integer => {
                text.parse().is_ok_and(|number| (if unsigned { 0 } else { -max }..=max).contains(&number))
            }
            // Every character set has these letters.
            FieldType::Text => {
                text.len() <= arguments.first().map_or(SHORT_TEXT, |&length| length.min(SHORT_TEXT))
                    && text.bytes().all(|byte| byte.is_ascii() && byte != 0)
            }
            FieldType::Decimal => {
                let digits = text.strip_prefix('-').filter(|_| !unsigned).unwrap_or(&text);
                let (whole, places) = digits.split_once('.').unwrap_or((digits, ""));
                let (whole, scale) = (whole.trim_start_matches('0'), arguments.get(1).copied().unwrap_or(0));
                // A value with fewer places comes back with more, and prints differently.
                let fits = |&precision: &usize| places.len() == scale && whole.len() + scale <= precision;
                whole.chars().chain(places.chars()).all(|digit| digit.is_ascii_digit())
                    && arguments.first().is_none_or(fits)
            }
            FieldType::Bytes | FieldType::Other => false,
        }
    }

    /// What goes around a bound number, so that an expression treats it as this column's.
    pub fn cast(&self, dialect: &dyn Dialect) -> [String; 2] {
        let precision_and_scale =
            <[usize; 2]>::try_from(&self.arguments[..]).ok().filter(|_| self.field == FieldType::Decimal);
        let target = dialect.cast_target(precision_and_scale, self.unsigned);
        target.map(|target| ["CAST(".into(), format!(" AS {target})")]).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_kept_only_if_it_needs_no_rounding_padding_or_cutting() {
        use FieldType::{Decimal, Integer, Text};
        for (field, sql_type, kept, changed) in [
            (Decimal, "numeric(4,2)", &["0.50", "-99.99"][..], &["0.5", "0.505", "100.00", "1E+2", "7"][..]),
            (Decimal, "decimal(4,0) unsigned", &["9999"], &["-1", "1.0"]),
            (Decimal, "numeric(4,-1)", &[], &["15"]),
            (Decimal, "numeric", &["0.123456789", "7"], &["1e-9"]),
            (Integer, "mediumint(9)", &["8388607"], &["8388608"]),
            (Integer, "tinyint unsigned", &["0", "255"], &["-1", "256"]),
            (Text, "character varying(3)", &["", "abc"], &["abc ", "é", "\0"]),
            (Text, "char(3)", &[], &["abc"]),
            (Integer, "double", &[], &["1"]),
        ] {
            let (name, max, sql_type) =
                (String::new(), crate::backend::catalog::largest_by_name(sql_type), sql_type.into());
            let column = Column {
                name,
                sql_type,
                max,
                nullable: false,
                invisible: false,
                computed: false,
                never_repeats: false,
            };
            let storage = Storage::of(true, field, &column);
            let is_kept =
                |text: &&str| storage.as_ref().is_some_and(|storage| storage.keeps(Shown::Value(text)));
            assert!(kept.iter().all(is_kept) && !changed.iter().any(is_kept), "{}", column.sql_type);
            assert!(storage.is_none_or(|storage| !storage.keeps(Shown::Null)));
        }
    }
}
