//! Timestamps as versions. Their number is nanoseconds since 1970.

use std::time::{SystemTime, UNIX_EPOCH};

use super::version::{Advance, Version};

const MICROSECOND: i128 = 1_000;
const SECOND: i128 = 1_000_000_000;

fn next(stored: i128) -> Option<i128> {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).ok()?.as_micros();
    Some(after(stored, i128::try_from(now).ok()? * MICROSECOND))
}

/// A time that is later than `stored` however its column rounds or truncates it.
///
/// The column's precision is unknown, but it divides the stored value, so a step of the largest power of ten
/// that does so too always survives. The finer units are added as well: on a precise column they end the run
/// of zeros, so that the version does not hurry ahead of the clock.
fn after(stored: i128, now: i128) -> i128 {
    let units = (0..=6).map(|power| MICROSECOND * 10_i128.pow(power));
    let step: i128 = units.take_while(|&unit| unit == MICROSECOND || stored % unit == 0).sum();
    now.max(stored + step)
}

macro_rules! timestamp {
    ($feature:literal, $ty:ty, $to:expr, $from:expr) => {
        #[cfg(feature = $feature)]
        #[diagnostic::do_not_recommend]
        impl Version for $ty {
            const ADVANCE: Advance = Advance::With(next);
            const IS_TIME: bool = true;

            fn to_number(&self) -> i128 {
                let to: fn(&Self) -> i128 = $to;
                to(self)
            }

            fn from_number(number: i128) -> Option<Self> {
                // Every library spans the years that a database does, and some panic far outside them.
                (number.unsigned_abs() / SECOND.unsigned_abs() < 253_402_200_000)
                    .then_some(number)
                    .and_then($from)
            }
        }
    };
}

timestamp!(
    "chrono",
    chrono::DateTime<chrono::Utc>,
    |time| i128::from(time.timestamp()) * SECOND + i128::from(time.timestamp_subsec_nanos()),
    |nanos| Self::from_timestamp(
        nanos.div_euclid(SECOND).try_into().ok()?,
        nanos.rem_euclid(SECOND).try_into().ok()?
    )
);
timestamp!("chrono", chrono::NaiveDateTime, |time| time.and_utc().to_number(), |nanos| {
    chrono::DateTime::from_number(nanos).map(|time| time.naive_utc())
});
timestamp!("time", time::OffsetDateTime, |time| time.unix_timestamp_nanos(), |nanos| {
    Self::from_unix_timestamp_nanos(nanos).ok()
});
timestamp!("time", time::PrimitiveDateTime, |time| time.assume_utc().to_number(), |nanos| {
    time::OffsetDateTime::from_number(nanos).map(|time| Self::new(time.date(), time.time()))
});
timestamp!("jiff", jiff::Timestamp, |time| time.as_nanosecond(), |nanos| Self::from_nanosecond(nanos).ok());
timestamp!(
    "jiff",
    jiff::civil::DateTime,
    |time| time.duration_since(Self::constant(1970, 1, 1, 0, 0, 0, 0)).as_nanos(),
    |nanos| jiff::Timestamp::from_number(nanos).map(|time| jiff::tz::Offset::UTC.to_datetime(time))
);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_value_rises_at_every_precision_whether_rounded_or_truncated() {
        let mut random = fastrand::Rng::with_seed(8);
        for unit in (0..=6).map(|power| MICROSECOND * 10_i128.pow(power)) {
            for half in [0, unit / 2] {
                let mut stored = 1_700_000_000 * SECOND;
                for _ in 0..2_000 {
                    let now =
                        stored + random.i128(-3..3) * random.i128(0..unit / MICROSECOND + 1) * MICROSECOND;
                    let written = (after(stored, now) + half) / unit * unit;
                    assert!(written > stored, "unit {unit}: {stored} became {written}");
                    stored = written;
                }
            }
        }
    }

    #[test]
    fn a_precise_column_that_starts_on_a_whole_second_does_not_keep_stepping_by_seconds() {
        let start = 1_700_000_000 * SECOND;
        let end = (0..1_000).fold(start, |stored, _| after(stored, start));
        assert!(end - start < 2 * SECOND);
    }
}
