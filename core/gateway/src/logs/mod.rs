//! The dated JSON Lines files in `logs/`.

mod audit;
mod daily;
mod events;
mod read;

pub(crate) use audit::argument_shapes;
pub use audit::{Audit, Record};
pub use events::EventLog;
pub use read::{Cursor, Filter, read_audit};
