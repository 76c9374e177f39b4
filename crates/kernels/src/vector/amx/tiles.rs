//! The tile registers and their instructions, which stable Rust only has through `asm!`.
//!
//! A tile is sixteen lines. One instruction adds a left tile (16 rows of 32 bf16 factors) times a
//! right tile (16 pairs of rows, interleaved, of 16 columns) to a tile of 16 × 16 f32 sums. The
//! eight registers hold 2 × 2 tiles of sums and two tiles of each operand, so each tile that is
//! loaded is used twice.

use std::arch::asm;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::OnceLock;

use crate::buffer::{LANES, Line};
use crate::vector::prefetch::Lookahead;

/// The lines of a tile.
pub(super) const TILE: usize = LANES;
/// The bf16 factors in a line: the depth of one product of tiles.
pub(super) const DEPTH: usize = 2 * LANES;

/// Steps between two calls on the lookahead: about 200 cycles, or one miss of the caches.
const STEPS_IN_SWEEP: usize = 3;
const REGISTERS: usize = 8;
/// The registers of the operands. Those of the sums are `2 · row + column`.
const LEFT: [usize; 2] = [4, 5];
const RIGHT: [usize; 2] = [6, 7];

/// Proof that the CPU has AMX with bf16, and that the system lets this process use it.
#[derive(Clone, Copy)]
pub(super) struct Permit(());

impl Permit {
    pub(super) fn request() -> Option<Self> {
        static GRANTED: OnceLock<bool> = OnceLock::new();
        let granted = *GRANTED.get_or_init(|| cpu_has_amx() && system_allows_amx());
        granted.then_some(Self(()))
    }

    /// Runs `work` with the registers set up on this thread. It must not wait for other tasks,
    /// since rayon may run one here that releases the registers.
    pub(super) fn with_tiles<R>(self, work: impl FnOnce(&mut Tiles) -> R) -> R {
        // Palette 1: each register's bytes in a row from offset 16, and its rows from offset 48.
        let mut configuration = [0_u8; 64];
        configuration[0] = 1;
        for register in 0..REGISTERS {
            configuration[16 + 2 * register] = size_of::<Line>() as u8;
            configuration[48 + register] = TILE as u8;
        }
        // SAFETY: `self` proves that AMX may be used, and the configuration is valid.
        unsafe { asm!("ldtilecfg [{}]", in(reg) &configuration, options(nostack, readonly)) };
        work(&mut Tiles {
            tall: false,
            wide: false,
            thread: PhantomData,
        })
    }
}

fn cpu_has_amx() -> bool {
    const AMX_BF16: u32 = 1 << 22;
    const AMX_TILE: u32 = 1 << 24;
    // Leaf 7 exists wherever AVX-512 does.
    let features = std::arch::x86_64::__cpuid_count(7, 0).edx;
    is_x86_feature_detected!("avx512f") && features & AMX_BF16 != 0 && features & AMX_TILE != 0
}

/// Linux saves the 8 KiB of tiles only for a process that asks. It refuses before version 5.16,
/// and when a signal stack is too small for them.
#[cfg(target_os = "linux")]
fn system_allows_amx() -> bool {
    const ARCH_REQ_XCOMP_PERM: libc::c_long = 0x1023;
    const XFEATURE_XTILEDATA: libc::c_long = 18;
    // SAFETY: the call takes two numbers and touches no memory.
    unsafe {
        libc::syscall(
            libc::SYS_arch_prctl,
            ARCH_REQ_XCOMP_PERM,
            XFEATURE_XTILEDATA,
        ) == 0
    }
}

/// These kernels have only run on Linux.
#[cfg(not(target_os = "linux"))]
fn system_allows_amx() -> bool {
    false
}

/// One operand of a run of products. If the block is two tiles tall or wide, a step's second tile
/// lies `gap` lines after its first.
#[derive(Clone, Copy)]
pub(super) struct Operand<'a> {
    pub lines: &'a [Line],
    pub gap: usize,
}

/// The steps of a run of products: where in each operand their tiles start.
///
/// A step takes 64 cycles. Listing them ahead keeps index arithmetic and bounds checks out of it.
#[derive(Default)]
pub(super) struct Steps {
    starts: Vec<[usize; 2]>,
    /// No step starts after these.
    last: [usize; 2],
}

impl Steps {
    pub(super) fn clear(&mut self) {
        self.starts.clear();
        self.last = [0; 2];
    }

    /// Adds `count` steps from the lines `left` and `right`, which move on by `strides`.
    #[inline]
    pub(super) fn push(&mut self, left: usize, right: usize, strides: [usize; 2], count: usize) {
        for step in 0..count {
            let start = [left + step * strides[0], right + step * strides[1]];
            self.last = [self.last[0].max(start[0]), self.last[1].max(start[1])];
            self.starts.push(start);
        }
    }

    pub(super) fn len(&self) -> usize {
        self.starts.len()
    }
}

/// Where a block of sums lies: tile (row, column) is at `row · down + column · across`.
#[derive(Clone, Copy)]
pub(super) struct Placement {
    pub down: usize,
    pub across: usize,
}

/// The configured registers of this thread, which hold a block of one or two tiles each way.
///
/// The compiler never uses these registers, so their content lasts from one `asm!` to the next.
pub(super) struct Tiles {
    tall: bool,
    wide: bool,
    thread: PhantomData<*const ()>,
}

impl Drop for Tiles {
    /// Released registers need not be saved when the thread is switched out.
    fn drop(&mut self) {
        // SAFETY: AMX may be used.
        unsafe { asm!("tilerelease", options(nostack, nomem)) };
    }
}

impl Tiles {
    /// Starts a block of zeros. `rows` and `columns` count the tiles that are left, at least one.
    #[inline(always)]
    pub(super) fn start(&mut self, rows: usize, columns: usize) {
        self.tall = rows > 1;
        self.wide = columns > 1;
        // SAFETY: the registers are configured.
        unsafe {
            asm!(
                "tilezero tmm0",
                "tilezero tmm1",
                "tilezero tmm2",
                "tilezero tmm3",
                options(nostack, nomem)
            );
        }
    }

    /// Like [`Tiles::start`], from the sums that [`Tiles::store`] wrote.
    #[inline(always)]
    pub(super) fn resume(&mut self, rows: usize, columns: usize, sums: &[Line], at: Placement) {
        self.tall = rows > 1;
        self.wide = columns > 1;
        self.load::<0>(sums);
        if self.wide {
            self.load::<1>(&sums[at.across..]);
        }
        if self.tall {
            self.load::<2>(&sums[at.down..]);
        }
        if self.tall && self.wide {
            self.load::<3>(&sums[at.down + at.across..]);
        }
    }

    /// Adds the products of some of `steps` to the block. Each is one unit of work for `lookahead`.
    #[inline(always)]
    pub(super) fn multiply(
        &mut self,
        left: Operand<'_>,
        right: Operand<'_>,
        steps: &Steps,
        some: Range<usize>,
        lookahead: &mut Lookahead,
    ) {
        assert!(steps.last[0] + usize::from(self.tall) * left.gap + TILE <= left.lines.len());
        assert!(steps.last[1] + usize::from(self.wide) * right.gap + TILE <= right.lines.len());
        let Self { tall, wide, .. } = *self;
        for starts in steps.starts[some].chunks(STEPS_IN_SWEEP) {
            for start in starts {
                // SAFETY: the assertions cover both tiles of every step.
                unsafe {
                    let left_tile = left.lines.as_ptr().add(start[0]);
                    let right_tile = right.lines.as_ptr().add(start[1]);
                    self.load_raw::<{ LEFT[0] }>(left_tile);
                    self.load_raw::<{ RIGHT[0] }>(right_tile);
                    self.dot::<0, 0>();
                    if wide {
                        self.load_raw::<{ RIGHT[1] }>(right_tile.add(right.gap));
                        self.dot::<0, 1>();
                    }
                    if tall {
                        self.load_raw::<{ LEFT[1] }>(left_tile.add(left.gap));
                        self.dot::<1, 0>();
                    }
                    if tall && wide {
                        self.dot::<1, 1>();
                    }
                }
            }
            lookahead.advance(starts.len());
        }
    }

    #[inline(always)]
    pub(super) fn store(&mut self, sums: &mut [Line], at: Placement) {
        self.store_one::<0>(sums);
        if self.wide {
            self.store_one::<1>(&mut sums[at.across..]);
        }
        if self.tall {
            self.store_one::<2>(&mut sums[at.down..]);
        }
        if self.tall && self.wide {
            self.store_one::<3>(&mut sums[at.down + at.across..]);
        }
    }

    /// Multiplies in registers, `rounds` times for each tile of sums. Returns the operations done.
    pub(super) fn peak_flops_loop(&mut self, rounds: usize) -> f64 {
        for _ in 0..rounds {
            self.dot::<0, 0>();
            self.dot::<0, 1>();
            self.dot::<1, 0>();
            self.dot::<1, 1>();
        }
        rounds as f64 * (4 * 2 * TILE * TILE * DEPTH) as f64
    }

    #[inline(always)]
    fn load<const REGISTER: usize>(&mut self, lines: &[Line]) {
        // SAFETY: the slice holds a whole tile.
        unsafe { self.load_raw::<REGISTER>(lines[..TILE].as_ptr()) };
    }

    /// # Safety
    /// A whole tile must be readable at `start`.
    #[inline(always)]
    unsafe fn load_raw<const REGISTER: usize>(&mut self, start: *const Line) {
        // SAFETY: the registers are configured.
        unsafe {
            asm!(
                "tileloadd tmm{register}, [{start} + {stride} * 1]",
                register = const REGISTER,
                start = in(reg) start,
                stride = in(reg) size_of::<Line>(),
                options(nostack, readonly, preserves_flags),
            );
        }
    }

    #[inline(always)]
    fn store_one<const REGISTER: usize>(&mut self, lines: &mut [Line]) {
        // SAFETY: the registers are configured, and the slice holds a whole tile.
        unsafe {
            asm!(
                "tilestored [{start} + {stride} * 1], tmm{register}",
                register = const REGISTER,
                start = in(reg) lines[..TILE].as_mut_ptr(),
                stride = in(reg) size_of::<Line>(),
                options(nostack, preserves_flags),
            );
        }
    }

    #[inline(always)]
    fn dot<const ROW: usize, const COLUMN: usize>(&mut self) {
        // SAFETY: the registers are configured, all with one shape.
        unsafe {
            asm!(
                "tdpbf16ps tmm{sums}, tmm{left}, tmm{right}",
                sums = const 2 * ROW + COLUMN,
                left = const LEFT[ROW],
                right = const RIGHT[COLUMN],
                options(nostack, nomem, preserves_flags),
            );
        }
    }
}
