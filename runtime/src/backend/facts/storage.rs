//! Tells whether a column stores a value just as it is given. In doubt the answer is no, which only costs time.

use crate::backend::catalog::Column;
use crate::model::layout::FieldType;
use crate::model::probe::Shown;

/// Every text column holds this many bytes unless it declares fewer, and so does every index.
const SHORT_TEXT: usize = 255;

/// A column for any Unicode text holds this many bytes, unless it is tiny or declares a length.
const LONG_TEXT: usize = 65_535;

/// A column that stores at least some values of its field unchanged.
#[derive(Clone, PartialEq, Eq)]
pub struct Storage {
    field: FieldType,
    nullable: bool,
    unsigned: bool,
    /// The numbers in the type's parentheses: a length, or a precision and a scale.
    arguments: Vec<usize>,
    /// The largest value of an integer column.
    max: i128,
    /// How many bytes of any Unicode text it holds, if it can hold every character.
    unicode_bytes: Option<usize>,
    /// The first and the last year of which it holds every day.
    years: [u32; 2],
}

impl Storage {
    pub(crate) fn of(has_decimals: bool, field: FieldType, column: &Column) -> Option<Self> {
        let names: &[&str] = match field {
            FieldType::Integer | FieldType::Bool => {
                &["tinyint", "smallint", "mediumint", "int", "integer", "bigint", "bool", "boolean"]
            }
            FieldType::Text => {
                &["text", "tinytext", "mediumtext", "longtext", "varchar", "character varying"]
            }
            FieldType::Decimal if has_decimals => &["decimal", "numeric"],
            FieldType::Bytes if column.refuses_overflow => &["varbinary", "blob", "mediumblob", "longblob"],
            FieldType::Float => &["double"],
            FieldType::Time => &["date", "datetime", "timestamp"],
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
            unicode_bytes: column.holds_unicode.then_some(if name == "tinytext" {
                SHORT_TEXT
            } else {
                LONG_TEXT
            }),
            years: if name == "timestamp" { [1971, 2037] } else { [1000, 9999] },
        })
    }

    pub(crate) fn holds_numbers(&self) -> bool {
        matches!(self.field, FieldType::Integer | FieldType::Decimal)
    }

    /// Whether the column would store this value, and give it back unchanged.
    pub(crate) fn keeps(&self, value: Shown) -> bool {
        let text = match value {
            Shown::Value(value) => value.to_string(),
            Shown::Null => return self.nullable,
            Shown::Unknown => return self.field == FieldType::Bytes,
        };
        let Self { unsigned, ref arguments, max, .. } = *self;
        match self.field {
            FieldType::Bool => true,
            FieldType::Integer => {
                text.parse().is_ok_and(|number| (if unsigned { 0 } else { -max }..=max).contains(&number))
            }
            FieldType::Text => {
                // Every character set has ASCII's letters.
                let has_letters =
                    self.unicode_bytes.is_some() || text.bytes().all(|byte| byte.is_ascii() && byte != 0);
                has_letters
                    && text.len() <= self.unicode_bytes.unwrap_or(SHORT_TEXT)
                    && arguments.first().is_none_or(|&length| text.chars().count() <= length)
            }
            FieldType::Float => arguments.is_empty() && !unsigned && text.parse().is_ok_and(f64::is_finite),
            FieldType::Time => {
                let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
                let year = whole.split('-').next().and_then(|year| year.parse().ok());
                year.is_some_and(|year| (self.years[0]..=self.years[1]).contains(&year))
                    && fraction.trim_end_matches('0').len() <= arguments.first().copied().unwrap_or(0)
                    && !whole.ends_with(":60")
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
    #[cfg(any(feature = "r2d2", feature = "deadpool", feature = "bb8"))]
    pub(crate) fn cast(&self, dialect: &dyn crate::backend::Dialect) -> [String; 2] {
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
        use FieldType::{Decimal, Float, Integer, Text, Time};
        for (field, sql_type, kept, changed) in [
            (Decimal, "numeric(4,2)", &["0.50", "-99.99"][..], &["0.5", "0.505", "100.00", "1E+2", "7"][..]),
            (Decimal, "decimal(4,0) unsigned", &["9999"], &["-1", "1.0"]),
            (Decimal, "numeric(4,-1)", &[], &["15"]),
            (Decimal, "numeric", &["0.123456789", "7"], &["1e-9"]),
            (Integer, "mediumint(9)", &["8388607"], &["8388608"]),
            (Integer, "tinyint unsigned", &["0", "255"], &["-1", "256"]),
            (Text, "character varying(3)", &["", "abc"], &["abc ", "é", "\0"]),
            (Text, "char(3)", &[], &["abc"]),
            (Text, "varchar(2)", &["é🔒", "a "], &["abc", "ab "]),
            (Integer, "double", &[], &["1"]),
            (Float, "double", &["0.1"], &["NaN", "inf"]),
            (Float, "double(5,2)", &[], &["0.125"]),
            (
                Time,
                "datetime(3)",
                &["2020-01-02 03:04:05.120000"],
                &["2020-01-02 03:04:05.1204", "2016-12-31 23:59:60"],
            ),
            (Time, "timestamp", &["2020-01-02T03:04:05"], &["2020-01-02 03:04:05.5", "2040-01-02 03:04:05"]),
        ] {
            let holds_unicode = sql_type.starts_with("varchar");
            let (name, max, sql_type) =
                (String::new(), crate::backend::catalog::largest_by_name(sql_type), sql_type.into());
            let column = Column {
                stamp_digits: None,
                name,
                sql_type,
                max,
                nullable: false,
                invisible: false,
                computed: false,
                never_repeats: false,
                holds_unicode,
                refuses_overflow: false,
            };
            let storage = Storage::of(true, field, &column);
            let is_kept =
                |text: &&str| storage.as_ref().is_some_and(|storage| storage.keeps(Shown::Value(text)));
            assert!(kept.iter().all(is_kept) && !changed.iter().any(is_kept), "{}", column.sql_type);
            assert!(storage.is_none_or(|storage| !storage.keeps(Shown::Null)));
        }
    }
}
