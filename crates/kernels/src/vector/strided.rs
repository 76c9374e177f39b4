//! One group of channels along a row: evenly spaced values, whose bounds are checked once.
//!
//! The check on each index is against the length of the loop that uses it, so it compiles away.

use std::marker::PhantomData;

/// Where the values of a row lie: `x · pixel + column · group`.
#[derive(Clone, Copy)]
pub(super) struct Strides {
    pub pixel: usize,
    pub group: usize,
}

impl Strides {
    /// A row that is `[x][group]`.
    pub(super) fn channels_last(groups: usize) -> Self {
        Self {
            pixel: groups,
            group: 1,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Strided<'a, T> {
    values: &'a [T],
    stride: usize,
    len: usize,
}

impl<'a, T> Strided<'a, T> {
    /// `values[start + x · stride]` for `x` below `len`.
    #[inline(always)]
    pub(super) fn new(values: &'a [T], start: usize, stride: usize, len: usize) -> Self {
        let values = &values[start..];
        assert!(len.saturating_sub(1) * stride < values.len());
        Self {
            values,
            stride,
            len,
        }
    }

    /// The four places of each pooling window, which lie at `offsets` from its corner.
    #[inline(always)]
    pub(super) fn windows(
        values: &'a [T],
        start: usize,
        offsets: [usize; 4],
        stride: usize,
        len: usize,
    ) -> [Self; 4] {
        [
            Self::new(values, start + offsets[0], stride, len),
            Self::new(values, start + offsets[1], stride, len),
            Self::new(values, start + offsets[2], stride, len),
            Self::new(values, start + offsets[3], stride, len),
        ]
    }

    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub(super) fn at(&self, x: usize) -> &'a T {
        assert!(x < self.len);
        // SAFETY: `new` checked the last index.
        unsafe { self.values.get_unchecked(x * self.stride) }
    }
}

/// It borrows only its own values, so those between them may belong to another task.
pub(super) struct StridedMut<'a, T> {
    start: *mut T,
    stride: usize,
    len: usize,
    borrow: PhantomData<&'a mut T>,
}

impl<'a, T: Copy> StridedMut<'a, T> {
    /// `values[start + x · stride]` for `x` below `len`.
    #[inline(always)]
    pub(super) fn new(values: &'a mut [T], start: usize, stride: usize, len: usize) -> Self {
        assert!(start + len.saturating_sub(1) * stride < values.len());
        // SAFETY: the values are in bounds and borrowed.
        unsafe { Self::from_raw(values.as_mut_ptr().add(start), stride, len) }
    }

    /// # Safety
    /// For `'a`, the values must be valid and nothing else may touch them.
    #[inline(always)]
    pub(super) unsafe fn from_raw(start: *mut T, stride: usize, len: usize) -> Self {
        Self {
            start,
            stride,
            len,
            borrow: PhantomData,
        }
    }

    #[inline(always)]
    pub(super) fn set(&mut self, x: usize, value: T) {
        assert!(x < self.len);
        // SAFETY: the constructors vouch for every index below `len`.
        unsafe { *self.start.add(x * self.stride) = value };
    }
}
