//! Choosing an implementation at run time.

use fearless_simd::Level;

use crate::Kernels;
use crate::reference::Reference;
#[cfg(target_arch = "aarch64")]
use crate::vector::factors::NeonDot;
#[cfg(target_arch = "x86_64")]
use crate::vector::factors::{Avx2Pairs, Avx2Vnni, Avx512Vnni};
use crate::vector::transformer::Multiply;
#[cfg(target_arch = "x86_64")]
use crate::vector::{Amx, Avx512, Bf16};
use crate::vector::{Portable, Vector, Winograd};

/// An implementation of the kernels that this CPU can run.
#[derive(Clone, Copy, Debug)]
pub struct Backend {
    name: &'static str,
    bf16: bool,
    create: fn() -> Option<Box<dyn Kernels>>,
    integers: fn() -> Option<Integers>,
}

/// Products of a transformer's eight-bit weights with tokens that are rounded to integers too.
pub struct Integers(pub(crate) Box<dyn Multiply>);

/// Fastest first. Each `create` checks the CPU.
///
/// As a `const`, it would make each crate that uses it compile all the kernels again, at that
/// crate's optimisation level.
static BACKENDS: &[Backend] = &[
    #[cfg(target_arch = "x86_64")]
    Backend {
        name: "amx-bf16",
        bf16: true,
        create: || Some(Vector::boxed(Amx::detect()?)),
        integers: || Some(Integers(Box::new(Avx512Vnni::detect()?))),
    },
    #[cfg(target_arch = "x86_64")]
    Backend {
        name: "avx512-bf16",
        bf16: true,
        create: || Some(Vector::boxed(Winograd(Bf16::detect()?))),
        integers: || Some(Integers(Box::new(Avx512Vnni::detect()?))),
    },
    #[cfg(target_arch = "x86_64")]
    Backend {
        name: "avx512",
        bf16: false,
        create: || Some(Vector::boxed(Winograd(Avx512::detect()?))),
        integers: || Some(Integers(Box::new(Avx512Vnni::detect()?))),
    },
    #[cfg(target_arch = "x86_64")]
    Backend {
        name: "avx2-vnni",
        bf16: false,
        create: || Avx2Vnni::detect().and_then(|_| avx2()),
        integers: || Some(Integers(Box::new(Avx2Vnni::detect()?))),
    },
    #[cfg(target_arch = "x86_64")]
    Backend {
        name: "avx2",
        bf16: false,
        create: avx2,
        integers: || Some(Integers(Box::new(Avx2Pairs::detect()?))),
    },
    #[cfg(target_arch = "x86_64")]
    Backend {
        name: "sse2",
        bf16: false,
        create: || Some(Vector::boxed(Winograd(Portable(Level::new().as_sse2()?)))),
        integers: || None,
    },
    #[cfg(target_arch = "aarch64")]
    Backend {
        name: "neon",
        bf16: false,
        create: || Some(Vector::boxed(Winograd(Portable(Level::new().as_neon()?)))),
        integers: || Some(Integers(Box::new(NeonDot::detect()?))),
    },
    Backend {
        name: "reference",
        bf16: false,
        create: || Some(Box::new(Reference)),
        integers: || None,
    },
];

#[cfg(target_arch = "x86_64")]
fn avx2() -> Option<Box<dyn Kernels>> {
    Some(Vector::boxed(Winograd(Portable(Level::new().as_avx2()?))))
}

impl Backend {
    /// The back ends that this CPU can run, fastest first. The last is the plain reference.
    pub fn available() -> impl Iterator<Item = Self> {
        BACKENDS
            .iter()
            .copied()
            .filter(|backend| (backend.create)().is_some())
    }

    /// Such as `avx2`.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Whether feature maps and the factors of products are bf16.
    pub fn is_bf16(&self) -> bool {
        self.bf16
    }

    /// Its integer products, if the CPU has any that beat its floats.
    pub fn integers(&self) -> Option<Integers> {
        (self.integers)()
    }

    pub fn kernels(&self) -> Box<dyn Kernels> {
        (self.create)().expect("only back ends that the CPU supports are handed out")
    }
}
