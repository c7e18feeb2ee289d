//! The dated JSON Lines files in `logs/`.

mod audit;
mod counts;
mod daily;
mod events;
mod journal;
mod line;
mod read;
mod record;

pub use audit::Audit;
pub use counts::{Counts, Totals};
pub use daily::prune;
pub use events::EventLog;
pub(crate) use line::argument_shapes;
pub use read::{Cursor, Filter, read_audit};
pub use record::Record;
