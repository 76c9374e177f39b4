//! Choosing an implementation at run time.

use fearless_simd::Level;

use crate::Kernels;
use crate::reference::Reference;
#[cfg(target_arch = "x86_64")]
use crate::vector::{Amx, Avx512, Bf16};
use crate::vector::{Portable, Vector, Winograd};

/// An implementation of the kernels that this CPU can run.
#[derive(Clone, Copy, Debug)]
pub struct Backend {
    name: &'static str,
    bf16: bool,
    create: fn() -> Option<Box<dyn Kernels>>,
}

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
    },
    #[cfg(target_arch = "x86_64")]
    Backend {
        name: "avx512-bf16",
        bf16: true,
        create: || Some(Vector::boxed(Winograd(Bf16::detect()?))),
    },
    #[cfg(target_arch = "x86_64")]
    Backend {
        name: "avx512",
        bf16: false,
        create: || Some(Vector::boxed(Winograd(Avx512::detect()?))),
    },
    #[cfg(target_arch = "x86_64")]
    Backend {
        name: "avx2",
        bf16: false,
        create: || Some(Vector::boxed(Winograd(Portable(Level::new().as_avx2()?)))),
    },
    #[cfg(target_arch = "x86_64")]
    Backend {
        name: "sse2",
        bf16: false,
        create: || Some(Vector::boxed(Winograd(Portable(Level::new().as_sse2()?)))),
    },
    #[cfg(target_arch = "aarch64")]
    Backend {
        name: "neon",
        bf16: false,
        create: || Some(Vector::boxed(Winograd(Portable(Level::new().as_neon()?)))),
    },
    Backend {
        name: "reference",
        bf16: false,
        create: || Some(Box::new(Reference)),
    },
];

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

    pub fn kernels(&self) -> Box<dyn Kernels> {
        (self.create)().expect("only back ends that the CPU supports are handed out")
    }
}
