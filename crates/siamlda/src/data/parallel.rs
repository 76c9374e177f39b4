//! One parallel pass over many images, with progress and bounded memory.

use std::time::{Duration, Instant};

use rayon::prelude::*;

use crate::{Monitor, Result};

/// How often the user should see progress and be able to stop.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

/// Runs `work` on each of `0..count` in parallel, and gives the results to `collect` in order, so
/// that the outcome does not depend on the threads. About `most_pending` results exist at once.
pub(super) fn in_order<T: Send>(
    task: &str,
    count: usize,
    most_pending: usize,
    monitor: &dyn Monitor,
    work: impl Fn(usize) -> T + Sync,
    mut collect: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    let threads = rayon::current_num_threads();
    let mut done = 0;
    let mut batch = threads;
    while done < count {
        let started = Instant::now();
        let end = count.min(done + batch);
        let results: Vec<T> = (done..end).into_par_iter().map(&work).collect();
        for result in results {
            collect(result)?;
        }
        done = end;
        monitor.progress(task, "images", done, count)?;
        // Threads wait for each other at the end of a batch, so quick work gets larger ones.
        if started.elapsed() < PROGRESS_INTERVAL {
            batch = (2 * batch).min(most_pending.max(threads));
        }
    }
    Ok(())
}
