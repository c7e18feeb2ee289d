//! Listings in columns. Every cell is escaped for the terminal.

use std::fmt::Display;

pub use Column::{Gap, Left, Right};
use switchboard_process::text::clip;

/// One long name must not push every figure off the screen.
const MAX_FITTED_WIDTH: usize = 60;
const SUMMARY_CHARS: usize = 80;

#[derive(Clone, Copy)]
pub enum Column {
    /// A cell that is padded to at least this width.
    Left(usize),
    Right(usize),
    /// One more space between two cells.
    Gap,
}

/// Lays cells out with a space between them. Those beyond the last column are not padded.
pub fn line(columns: &[Column], cells: &[&dyn Display]) -> String {
    let mut cells = cells.iter().map(ToString::to_string);
    let padded = columns.iter().filter_map(|column| match *column {
        Left(width) => Some(format!("{:<width$}", cells.next()?)),
        Right(width) => Some(format!("{:>width$}", cells.next()?)),
        Gap => Some(String::new()),
    });
    padded.collect::<Vec<_>>().into_iter().chain(cells).collect::<Vec<_>>().join(" ")
}

pub fn row(columns: &[Column], cells: &[&dyn Display]) {
    say!("{}", line(columns, cells));
}

/// Prints a mark, a name that is padded to `width`, and a text.
pub fn marked_row(mark: char, name: &str, width: usize, text: &str) {
    row(&[Left(1), Left(width)], &[&mark, &name, &text]);
}

/// Prints a column of names and columns of figures, each as wide as its longest cell.
pub fn figures<const N: usize>(header: [&str; N], mut rows: Vec<[String; N]>) {
    rows.insert(0, header.map(str::to_owned));
    let width =
        |at: usize| rows.iter().map(|row| row[at].chars().count().min(MAX_FITTED_WIDTH)).max().unwrap_or(0);
    let columns: Vec<_> =
        [Left(width(0))].into_iter().chain((1..N).flat_map(|at| [Gap, Right(width(at))])).collect();
    rows.iter().for_each(|cells| row(&columns, &cells.each_ref().map(|cell| cell as &dyn Display)));
}

/// The start of a description's first line.
pub fn summary(description: &str) -> &str {
    clip(description.trim().lines().next().unwrap_or_default(), SUMMARY_CHARS)
}

pub fn mark(is_good: bool) -> char {
    if is_good { '✓' } else { '✗' }
}
