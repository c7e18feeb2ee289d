//! The time used for retention. A clock that jumps ahead must not expire everything, so a reading is
//! trusted only after the clock has advanced a day beyond it.

use rusqlite::{Connection, OptionalExtension, Result};

const DAY: i64 = 86_400;

#[derive(Clone, Copy, PartialEq)]
struct Readings {
    confirmed: i64,
    pending: i64,
}

impl Readings {
    fn advance(self, now: i64) -> Self {
        if now < self.pending {
            Self { confirmed: self.confirmed.min(now), pending: now }
        } else if now - self.pending >= DAY {
            Self { confirmed: self.pending, pending: now }
        } else {
            self
        }
    }

    /// While the core runs, `confirmed` is one to two days behind.
    fn trusted_time(self, now: i64) -> i64 {
        now.min(self.confirmed + 2 * DAY)
    }
}

/// `now`, or less if the clock has jumped. In Unix seconds. Call it inside a write.
pub fn retention_time(db: &Connection, now: i64) -> Result<i64> {
    let read = |row: &rusqlite::Row| Ok(Readings { confirmed: row.get(0)?, pending: row.get(1)? });
    let stored = db.query_one("SELECT confirmed, pending FROM clock", [], read).optional()?;
    let readings = stored.map_or(Readings { confirmed: now, pending: now }, |stored| stored.advance(now));
    if stored != Some(readings) {
        db.execute("INSERT OR REPLACE INTO clock VALUES (1, ?, ?)", [readings.confirmed, readings.pending])?;
    }
    Ok(readings.trusted_time(now))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jump_counts_only_once_the_clock_has_run_on_for_a_day() {
        let db = crate::in_memory().unwrap();
        let day = |day: f64| retention_time(&db, (day * DAY as f64) as i64).unwrap() as f64 / DAY as f64;
        for steady in [100.0, 100.5, 101.0, 101.75, 102.0, 103.0] {
            assert_eq!(day(steady), steady);
        }
        assert_eq!([day(468.0), day(468.5), day(103.5)], [105.0, 105.0, 103.5]);
        assert_eq!([day(200.0), day(200.5), day(201.0)], [105.5, 105.5, 201.0]);
        assert_eq!([day(0.0), day(202.0), day(203.0)], [0.0, 2.0, 203.0]);
    }
}
