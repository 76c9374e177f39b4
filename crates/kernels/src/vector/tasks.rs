//! Splitting a pass into tasks, and the memory that tasks use.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::Pod;
use rayon::prelude::*;

use super::strided::StridedMut;
use crate::buffer::{Buffer, Line};

/// The most tasks that a pass splits its images into: enough to balance 64 cores.
pub(super) const MAX_SLICES: usize = 256;

/// With this many tasks for each thread, it matters little whether they come out even.
const TASKS_PER_THREAD: usize = 4;

/// Part `index` of `0..total` cut into `parts` nearly equal ranges.
pub(super) fn part(total: usize, parts: usize, index: usize) -> Range<usize> {
    total * index / parts..total * (index + 1) / parts
}

/// `range` cut into the fewest nearly equal pieces of at most `limit`.
pub(super) fn pieces(range: Range<usize>, limit: usize) -> impl Iterator<Item = Range<usize>> {
    let count = range.len().div_ceil(limit);
    (0..count).map(move |index| {
        let piece = part(range.len(), count, index);
        range.start + piece.start..range.start + piece.end
    })
}

pub(super) fn for_each_task(count: usize, task: &(dyn Fn(usize) + Sync)) {
    (0..count).into_par_iter().with_max_len(1).for_each(task);
}

/// Whether this many equal tasks keep every thread busy to the end, or nearly.
pub(super) fn is_balanced(tasks: usize) -> bool {
    let threads = rayon::current_num_threads();
    tasks.is_multiple_of(threads) || tasks >= TASKS_PER_THREAD * threads
}

/// Runs `task(slice, groups)` for every slice. With few slices, threads share out the groups of
/// output channels too, in multiples of `unit`. That changes no sum's order.
pub(super) fn for_each_share(
    slices: usize,
    groups: usize,
    unit: usize,
    task: &(dyn Fn(usize, Range<usize>) + Sync),
) {
    let units = groups.div_ceil(unit);
    // Each share reads the input again, so there are only as many as it takes to balance.
    let shares = (1..units)
        .find(|shares| is_balanced(slices * shares))
        .unwrap_or(units);
    for_each_task(slices * shares, &|index| {
        let units = part(units, shares, index % shares);
        task(
            index / shares,
            units.start * unit..groups.min(units.end * unit),
        );
    });
}

/// Lends this thread's scratch memory, cut to `sizes`. It stays in that core's cache from task to
/// task.
pub(super) fn with_scratch<const N: usize>(sizes: [usize; N], work: impl FnOnce([&mut [Line]; N])) {
    thread_local!(static SCRATCH: RefCell<Buffer> = RefCell::default());
    SCRATCH.with_borrow_mut(|buffer| {
        let mut rest = buffer.take(sizes.iter().sum());
        work(sizes.map(|size| rest.split_off_mut(..size).expect("the sizes add up")));
    });
}

/// A slice whose interleaved parts are written by different tasks.
pub(super) struct Shared<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: it is a `&mut [T]` whose users promise to touch disjoint elements.
unsafe impl<T: Send> Sync for Shared<'_, T> {}

impl<'a, T> Shared<'a, T> {
    pub(super) fn new(slice: &'a mut [T]) -> Self {
        Self {
            start: slice.as_mut_ptr(),
            len: slice.len(),
            borrow: PhantomData,
        }
    }

    /// The same memory as elements of a smaller type.
    pub(super) fn cast<Part: Pod>(&self) -> Shared<'_, Part>
    where
        T: Pod,
    {
        assert!(align_of::<Part>() <= align_of::<T>());
        Shared {
            start: self.start.cast(),
            len: self.len * size_of::<T>() / size_of::<Part>(),
            borrow: PhantomData,
        }
    }

    pub(super) fn as_ptr(&self) -> *const T {
        self.start
    }

    /// # Safety
    /// No other reference to this element may be alive, in this task or another.
    #[inline(always)]
    #[allow(clippy::mut_from_ref)]
    pub(super) unsafe fn at(&self, index: usize) -> &mut T {
        assert!(index < self.len);
        // SAFETY: in bounds by the assertion, and unique by the caller's promise.
        unsafe { &mut *self.start.add(index) }
    }

    /// # Safety
    /// As for [`Shared::at`], for `len` elements from `start` that are `stride` apart.
    #[inline(always)]
    pub(super) unsafe fn strided(
        &self,
        start: usize,
        stride: usize,
        len: usize,
    ) -> StridedMut<'_, T>
    where
        T: Copy,
    {
        assert!(start + len.saturating_sub(1) * stride < self.len);
        // SAFETY: in bounds by the assertion, and unique by the caller's promise.
        unsafe { StridedMut::from_raw(self.start.add(start), stride, len) }
    }

    /// # Safety
    /// As for [`Shared::at`], for each of the `len` elements from `start`.
    #[allow(clippy::mut_from_ref)]
    pub(super) unsafe fn run(&self, start: usize, len: usize) -> &mut [T] {
        assert!(start + len <= self.len);
        // SAFETY: in bounds by the assertion, and unique by the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(start), len) }
    }
}
