//! Asking for rows before a pass gets to them.

/// The CPU's own prefetcher stops at each pause for a matrix product. This far ahead was the
/// fastest of 2 to 16 KiB.
#[cfg(target_arch = "x86_64")]
const AHEAD_BYTES: usize = 16 << 10;

/// Starts loading into the L2 cache as many values as `count`, some way past `start`.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub(super) fn prefetch_ahead<T>(start: *const T, count: usize) {
    use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
    for at in (0..count * size_of::<T>()).step_by(size_of::<crate::buffer::Line>()) {
        let line = start.cast::<i8>().wrapping_add(at + AHEAD_BYTES);
        // SAFETY: a prefetch never faults, whatever the address.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(line) };
    }
}

#[cfg(not(target_arch = "x86_64"))]
pub(super) fn prefetch_ahead<T>(_: *const T, _: usize) {}
