//! Aligned memory that is kept from step to step.

use std::ops::Deref;

use bytemuck::{Pod, Zeroable};

/// Channels are handled in groups of this many, whatever the width of the CPU's vectors.
pub(crate) const LANES: usize = 16;

pub(crate) const LANE_INDICES: [u32; LANES] =
    [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];

/// One cache line: sixteen f32 values, or sixteen pairs of bf16 values.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C, align(64))]
pub(crate) struct Line(pub(crate) [f32; LANES]);

// SAFETY: sixteen floats fill the 64 bytes, and every bit pattern is a float.
#[allow(unsafe_code)]
unsafe impl Zeroable for Line {}
#[allow(unsafe_code)]
unsafe impl Pod for Line {}

impl Line {
    /// The first sixteen values, or all of fewer followed by zeros.
    #[inline(always)]
    pub(crate) fn padded(values: &[f32]) -> Self {
        if let Some(full) = values.first_chunk() {
            return Self(*full);
        }
        Self::from_few(values)
    }

    /// Out of line, like [`Line::write_start_to`].
    #[inline(never)]
    fn from_few(values: &[f32]) -> Self {
        let mut line = Self::default();
        line.0[..values.len()].copy_from_slice(values);
        line
    }

    /// Writes as many values as `out` has room for.
    #[inline(always)]
    pub(crate) fn write_to(&self, out: &mut [f32]) {
        match out.first_chunk_mut() {
            Some(full) => *full = self.0,
            None => self.write_start_to(out),
        }
    }

    /// Out of line, or the compiler would merge both cases into one slow call of `memcpy`.
    #[inline(never)]
    fn write_start_to(self, out: &mut [f32]) {
        out.copy_from_slice(&self.0[..out.len()]);
    }
}

/// Memory that only grows, so that a training step allocates nothing after the first.
///
/// It is floats aligned by hand: those come from the system already zero, where aligned lines
/// would be cleared again.
#[derive(Debug, Default)]
pub(crate) struct Buffer(Vec<f32>);

impl Buffer {
    /// The first `count` lines, with unspecified content.
    pub(crate) fn take(&mut self, count: usize) -> &mut [Line] {
        if self.len() < count {
            // Free the old memory first: its content is not needed, and the peak stays lower.
            self.0 = Vec::new();
            self.0 = vec![0.0; (count + 1) * LANES];
            ask_for_huge_pages(&mut self.0);
        }
        &mut bytemuck::pod_align_to_mut(&mut self.0).1[..count]
    }

    pub(crate) fn zeroed(&mut self, count: usize) -> &mut [Line] {
        let lines = self.take(count);
        lines.fill(Line::default());
        lines
    }
}

impl Deref for Buffer {
    type Target = [Line];

    #[inline]
    fn deref(&self) -> &[Line] {
        bytemuck::pod_align_to(&self.0).1
    }
}

/// Asks that a large, untouched allocation get 2 MiB pages, which take far fewer page faults and
/// TLB misses.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
pub fn ask_for_huge_pages<T>(memory: &mut Vec<T>) {
    const HUGE_PAGE: usize = 2 << 20;
    let start = memory.as_mut_ptr().cast::<u8>();
    let skipped = start.align_offset(HUGE_PAGE);
    let bytes = memory.capacity() * size_of::<T>();
    let length = bytes.saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if length > 0 {
        // SAFETY: the range lies inside the allocation, and the advice changes no content. A
        // refusal is harmless.
        unsafe { libc::madvise(start.add(skipped).cast(), length, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(not(target_os = "linux"))]
pub fn ask_for_huge_pages<T>(_: &mut Vec<T>) {}
