//! The kinds of value that can be a version.

/// A type that can be a version field.
///
/// Each value corresponds to one number, by which it is compared, advanced and shown in a [`Tag`](crate::Tag).
///
/// ```
/// use diesel_lock::{Advance, Version};
///
/// struct Revision(i32);
///
/// impl Version for Revision {
///     const ADVANCE: Advance = i32::ADVANCE;
///
///     fn to_number(&self) -> i128 {
///         self.0.to_number()
///     }
///
///     fn from_number(number: i128) -> Option<Self> {
///         i32::from_number(number).map(Self)
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a version",
    label = "use `i64` here",
    note = "a version is an integer, a timestamp (features `chrono`, `time`, `jiff`), a UUID (feature `uuid`), \
            `Xmin`, or a type of yours that implements `diesel_lock::Version`"
)]
pub trait Version: Sized + 'static {
    /// How a write moves the version on.
    const ADVANCE: Advance;

    /// Whether the number is a time in nanoseconds, which follows the clock.
    #[doc(hidden)]
    const IS_TIME: bool = false;

    /// The number that stands for this value. Different values have different numbers.
    fn to_number(&self) -> i128;

    /// The value that a number stands for, if there is one.
    fn from_number(number: i128) -> Option<Self>;
}

/// How a write moves a version on.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Advance {
    /// The column is an integer that counts up. Only this kind can advance without being read.
    ByOne {
        /// The largest value that the column and the field can hold.
        max: i128,
    },
    /// The function gives the next number from the stored one, or from zero for a new row. It returns `None`
    /// when there is no next one. The row is read back after a write, in case the column rounds the value.
    With(fn(i128) -> Option<i128>),
    /// The database changes the column by itself on every write.
    ByDatabase,
}

impl Advance {
    /// The version of a new row. Counting from a random start keeps a copy of a deleted row from matching a
    /// later row with its key, and leaves at least half the range, below 2^53, to count in.
    pub(crate) fn first(self) -> Option<i128> {
        match self {
            Self::ByOne { max } => Some(super::random::generator().i128(1..=(max / 2).clamp(1, 1 << 52))),
            Self::With(next) => next(0),
            Self::ByDatabase => None,
        }
    }
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl Version for $integer {
            const ADVANCE: Advance = Advance::ByOne { max: <$integer>::MAX as i128 };

            fn to_number(&self) -> i128 {
                i128::from(*self)
            }

            fn from_number(number: i128) -> Option<Self> {
                number.try_into().ok()
            }
        }
    )*};
}

integers!(i8, i16, i32, i64, u8, u16, u32, u64);

#[cfg(feature = "uuid")]
#[diagnostic::do_not_recommend]
impl Version for uuid::Uuid {
    const ADVANCE: Advance = Advance::With(|_| Some(Self::new_v4().to_number()));

    fn to_number(&self) -> i128 {
        self.as_u128().cast_signed()
    }

    fn from_number(number: i128) -> Option<Self> {
        Some(Self::from_u128(number.cast_unsigned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_first_version_does_not_follow_the_users_seed() {
        let seeded = || {
            fastrand::seed(1);
            i64::ADVANCE.first()
        };
        assert_ne!(seeded(), seeded());
        assert_ne!(std::thread::spawn(seeded).join().unwrap(), std::thread::spawn(seeded).join().unwrap());
    }

    #[test]
    fn a_first_version_leaves_half_its_range() {
        for (advance, most) in [(i8::ADVANCE, 63), (i32::ADVANCE, 1 << 30), (u64::ADVANCE, 1 << 52)] {
            assert!((0..1_000).all(|_| advance.first().is_some_and(|first| (1..=most).contains(&first))));
        }
    }
}
