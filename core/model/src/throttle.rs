//! Limits on how often one source may do something, in bounded memory.

use std::{
    collections::HashMap,
    fmt,
    net::{IpAddr, Ipv6Addr},
    time::{Duration, Instant},
};

use parking_lot::Mutex;

/// Past this many, the half of the sources that owe least are forgotten. No newcomer is refused
/// for what others did.
const MAX_SOURCES: usize = 16_384;

/// An IPv4 address, an IPv6 /64 (which one subscriber holds whole), or this machine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Source(Option<IpAddr>);

impl Source {
    /// From an address as `Origin` has it: none, or one that cannot be read, is this machine.
    pub fn of(address: Option<&str>) -> Self {
        let address = address.and_then(|text| text.parse::<IpAddr>().ok());
        Self(address.map(|address| match address.to_canonical() {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        }))
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(IpAddr::V4(address)) => write!(f, "{address}"),
            Some(IpAddr::V6(network)) => write!(f, "{network}/64"),
            None => f.write_str("local"),
        }
    }
}

/// Each source may take `turns` at once, and regains them evenly over `period`.
pub struct Throttle {
    period: Duration,
    cost: Duration,
    /// When each source will have all its turns again.
    rested: Mutex<HashMap<Source, Instant>>,
}

impl Throttle {
    pub fn new(turns: u32, period: Duration) -> Self {
        Self { period, cost: period / turns.max(1), rested: Mutex::default() }
    }

    /// Takes one turn, or says how long it is until the next. A refusal costs nothing.
    pub fn take(&self, source: Source) -> Result<(), Duration> {
        self.take_at(source, Instant::now())
    }

    /// Undoes one `take`, for an attempt that turned out to be welcome.
    pub fn give_back(&self, source: Source) {
        if let Some(rested) = self.rested.lock().get_mut(&source) {
            *rested = rested.checked_sub(self.cost).unwrap_or(*rested);
        }
    }

    fn take_at(&self, source: Source, now: Instant) -> Result<(), Duration> {
        let mut sources = self.rested.lock();
        let rested = sources.get(&source).map_or(now, |rested| now.max(*rested)) + self.cost;
        if rested > now + self.period {
            return Err(rested - (now + self.period));
        }
        if sources.len() >= MAX_SOURCES && !sources.contains_key(&source) {
            let mut all: Vec<_> = sources.drain().collect();
            all.select_nth_unstable_by_key(MAX_SOURCES / 2, |(_, rested)| *rested);
            sources.extend(all.drain(MAX_SOURCES / 2..));
        }
        sources.insert(source, rested);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    fn source(address: &str) -> Source {
        Source::of(Some(address))
    }

    #[test]
    fn turns_run_out_for_one_source_and_come_back_evenly() {
        let (throttle, now, one) = (Throttle::new(3, 3 * MINUTE), Instant::now(), source("192.0.2.1"));
        let turns: Vec<_> = (0..5).map(|_| throttle.take_at(one, now)).collect();
        assert_eq!(turns, [Ok(()), Ok(()), Ok(()), Err(MINUTE), Err(MINUTE)]);
        assert_eq!(throttle.take_at(source("192.0.2.2"), now), Ok(()));

        assert_eq!(throttle.take_at(one, now + MINUTE), Ok(()));
        assert_eq!(throttle.take_at(one, now + MINUTE), Err(MINUTE));
        throttle.give_back(one);
        assert_eq!(throttle.take_at(one, now + MINUTE), Ok(()));
    }

    #[test]
    fn an_ipv6_network_is_one_source() {
        assert_eq!(source("2001:db8:0:1::1"), source("2001:db8:0:1:ffff::2"));
        assert_ne!(source("2001:db8:0:1::1"), source("2001:db8:0:2::1"));
        assert_eq!(source("::ffff:192.0.2.1"), source("192.0.2.1"));
        assert_ne!(source("127.0.0.1"), Source::of(None));
    }

    #[test]
    fn a_crowd_neither_grows_the_table_nor_frees_an_offender() {
        let (throttle, now, offender) = (Throttle::new(2, MINUTE), Instant::now(), source("192.0.2.1"));
        while throttle.take_at(offender, now).is_ok() {}
        for n in 0..3 * MAX_SOURCES {
            assert_eq!(throttle.take_at(source(&format!("2001:db8:{n:x}::1")), now), Ok(()));
        }
        assert!(throttle.rested.lock().len() <= MAX_SOURCES);
        assert!(throttle.take_at(offender, now).is_err());
    }
}
