//! Loading what a pass needs next while it multiplies.
//!
//! The CPU's own prefetcher stops at each pause for a matrix product, and a burst of prefetches
//! stalls on the few buffers for cache misses. So a pass lists the memory that it will touch next,
//! and the product asks for it a line at a time, at an even pace.

use crate::buffer::Line;

const LINE_BYTES: usize = size_of::<Line>();

/// Ranges of addresses to load into the L2 cache, in order. They are never dereferenced.
#[derive(Default)]
pub(crate) struct Lookahead {
    /// The start and the end of each range.
    runs: Vec<(usize, usize)>,
    started_runs: usize,
    /// What is left of the current range.
    next: usize,
    end: usize,
    /// Bytes to ask for with each unit of work, in 1/`SCALE`.
    pace: usize,
    /// Bytes that are due and not yet asked for, in 1/`SCALE`.
    due: usize,
}

const SCALE: usize = 1 << 12;

impl Lookahead {
    /// Forgets what was listed.
    pub(super) fn clear(&mut self) {
        self.runs.clear();
        self.started_runs = 0;
        self.next = self.end;
        self.pace = 0;
        self.due = 0;
    }

    /// Lists `count` values from `start`.
    #[inline]
    pub(super) fn push_raw<T>(&mut self, start: *const T, count: usize) {
        let start = start.addr();
        let end = start + count * size_of::<T>();
        match self.runs.last_mut() {
            Some(last) if last.1 == start => last.1 = end,
            _ => self.runs.push((start, end)),
        }
    }

    #[inline]
    pub(super) fn push<T>(&mut self, values: &[T]) {
        self.push_raw(values.as_ptr(), values.len());
    }

    /// Sets the pace so that everything listed is asked for after `work` units of work.
    pub(super) fn spread_over(&mut self, work: usize) {
        let bytes: usize = self.runs.iter().map(|(start, end)| end - start).sum();
        self.pace = (bytes * SCALE).div_ceil(work.max(1));
    }

    /// Asks for the share of `work` units of work.
    #[inline(always)]
    pub(super) fn advance(&mut self, work: usize) {
        let due = self.due + work * self.pace;
        self.due = due % (LINE_BYTES * SCALE);
        let mut next = self.next;
        for _ in 0..due / (LINE_BYTES * SCALE) {
            if next >= self.end {
                let Some(&run) = self.runs.get(self.started_runs) else {
                    self.pace = 0;
                    break;
                };
                (next, self.end) = run;
                self.started_runs += 1;
            }
            prefetch(next);
            next += LINE_BYTES;
        }
        self.next = next;
    }
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub(super) fn prefetch(address: usize) {
    use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
    // SAFETY: a prefetch never faults, whatever the address.
    unsafe { _mm_prefetch::<_MM_HINT_T1>(std::ptr::without_provenance(address)) };
}

#[cfg(not(target_arch = "x86_64"))]
pub(super) fn prefetch(_: usize) {}
