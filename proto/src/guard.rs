//! Marks and standing approvals in words, the same on every page and terminal.

use std::fmt;

use crate::v1::{Condition, Mark, StandingApproval, UntrustedRead};

/// How many reads a mark names.
const MAX_READS: usize = 8;

impl Mark {
    /// Keeps the first read and the latest others.
    pub fn add(&mut self, mut read: UntrustedRead) {
        let is_same = |known: &UntrustedRead| {
            (&known.connector, &known.tool, &known.reader) == (&read.connector, &read.tool, &read.reader)
        };
        if let Some(known) = self.reads.iter_mut().find(|known| is_same(known)) {
            if read.at.get() > known.at.get() {
                read.via = known.via.take();
                *known = read;
            }
            return;
        }
        if self.reads.len() == MAX_READS {
            self.reads.remove(1);
            self.has_more = true;
        }
        self.reads.push(read);
    }

    pub fn merge(&mut self, other: Self) {
        self.has_more |= other.has_more;
        other.reads.into_iter().for_each(|read| self.add(read));
    }

    /// As it is stored.
    pub fn without_arguments(mut self) -> Self {
        self.reads.iter_mut().for_each(|read| read.arguments.clear());
        self
    }
}

/// Without its time.
impl fmt::Display for UntrustedRead {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { connector, tool, reader, via, arguments, .. } = self;
        let gap = if arguments.is_empty() { "" } else { " " };
        write!(out, "{connector}/{tool}{gap}{arguments}, read by {reader}")?;
        via.iter().try_for_each(|item| write!(out, " and passed on in {item}"))
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} is {}", self.argument, self.values.join(" or "))
    }
}

impl fmt::Display for StandingApproval {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} may call {}/{}", self.agent, self.connector, self.tool)?;
        for (index, condition) in self.when.iter().enumerate() {
            write!(out, " {} {condition}", if index == 0 { "when" } else { "and" })?;
        }
        self.workspace.iter().try_for_each(|folder| write!(out, ", in {folder}"))?;
        self.until.iter().try_for_each(|until| write!(out, ", until {:.0}", until.get()))
    }
}
