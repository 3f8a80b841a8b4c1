//! Every call on every kind of table, beside an oracle. `SEED=7 tests/run zoo` tries other calls.

use super::*;

mod every_row {
    use crate::zoo::Animal as Model;
    const HAS_BASE_QUERY: bool = false;
    include!("calls.rs");
    include!("oracle.rs");
}

mod shown_rows {
    use crate::zoo::Shown as Model;
    const HAS_BASE_QUERY: bool = true;
    include!("calls.rs");
    include!("oracle.rs");
}
