//! What a process and its descendants are doing, as the kernel sees it.

use std::{fs, path::Path, sync::LazyLock, time::Duration};

use super::processes::{descendants, stat_fields};

const CLOCK_TICK: Duration = Duration::from_millis(10);
/// Where `/proc/PID/stat` has its own and its ended children's user and system time.
const TIME_FIELDS: std::ops::Range<usize> = 11..15;

#[derive(Clone, Default)]
pub(crate) struct Activity {
    pub cpu_time: Duration,
    /// A thread is running, or waits for a processor or a disk.
    pub is_runnable: bool,
}

impl Activity {
    pub(crate) async fn of(root: u32) -> Self {
        tokio::task::spawn_blocking(move || Self::read(root)).await.unwrap_or_default()
    }

    fn read(root: u32) -> Self {
        let mut activity = Self::default();
        for pid in descendants(root).into_iter().chain([root]) {
            let fields = stat_fields(Path::new(&format!("/proc/{pid}")));
            let times =
                fields.get(TIME_FIELDS).into_iter().flatten().filter_map(|time| time.parse::<u32>().ok());
            activity.cpu_time += times.map(|ticks| CLOCK_TICK * ticks).sum::<Duration>();
            let mut threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
            activity.is_runnable |= threads.any(|thread| {
                stat_fields(&thread.path()).first().is_some_and(|state| state == "R" || state == "D")
            });
        }
        activity
    }
}

/// The part of a processor that a thread which wants one gets just now, from 0 to 1.
pub(crate) fn processor_share() -> f64 {
    // The whole machine's, like the run queue, whatever this process is limited to.
    static PROCESSORS: LazyLock<usize> = LazyLock::new(|| {
        let stat = fs::read_to_string("/proc/stat").unwrap_or_default();
        stat.lines().filter(|line| line.starts_with("cpu") && !line.starts_with("cpu ")).count()
    });
    share(&fs::read_to_string("/proc/loadavg").unwrap_or_default(), *PROCESSORS).unwrap_or(1.0)
}

/// `None` unless more threads want a processor than there are.
fn share(loadavg: &str, processors: usize) -> Option<f64> {
    let running: usize = loadavg.split(' ').nth(3)?.split_once('/')?.0.parse().ok()?;
    // One of them is the reader.
    let others = running.saturating_sub(1);
    (1..others).contains(&processors).then(|| processors as f64 / others as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_run_queue_longer_than_the_processors_lessens_the_share() {
        assert_eq!(share("6.01 1.81 1.60 9/221 28962", 2), Some(0.25));
        assert_eq!(share("6.01 1.81 1.60 3/221 28962", 2), None);
        assert_eq!(share("6.01 1.81 1.60 9/221 28962", 0), None);
        assert_eq!(share("", 2), None);
    }
}
