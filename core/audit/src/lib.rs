//! What is written down and told: the audit and event logs in `logs/`, the usage that is summed from
//! them, traces, and notices to the operator.

mod audit;
mod counts;
mod daily;
mod events;
mod journal;
mod line;
pub mod notices;
mod read;
mod record;
pub mod traces;
pub mod usage;

pub use audit::{Audit, QueuedLine};
pub use counts::{Counts, Totals};
pub use daily::prune;
pub use events::EventLog;
pub use line::Shaped;
pub use read::{Cursor, Filter, read_audit};
pub use record::Record;
