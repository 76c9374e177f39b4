//! Choosing an implementation at run time.

use fearless_simd::Level;

use crate::Kernels;
use crate::reference::Reference;
use crate::vector::{Portable, Vector};

/// An implementation of the kernels that this CPU can run.
#[derive(Clone, Copy, Debug)]
pub struct Backend {
    name: &'static str,
    create: fn() -> Option<Box<dyn Kernels>>,
}

/// Fastest first. Each `create` checks the CPU.
/// As a `const`, it would make each crate that uses it compile all the kernels again, at its own optimisation level.
static PATHS: &[Backend] = &[
    #[cfg(target_arch = "x86_64")]
    Backend {
        name: "avx512-bf16",
        create: || Some(Vector::boxed(crate::vector::Bf16::detect()?)),
    },
    #[cfg(target_arch = "x86_64")]
    Backend {
        name: "avx512",
        create: || Some(Vector::boxed(Portable::<_, 4>(Level::new().as_avx512()?))),
    },
    #[cfg(target_arch = "x86_64")]
    Backend {
        name: "avx2",
        create: || Some(Vector::boxed(Portable::<_, 1>(Level::new().as_avx2()?))),
    },
    #[cfg(target_arch = "x86_64")]
    Backend {
        name: "sse2",
        create: || Some(Vector::boxed(Portable::<_, 1>(Level::new().as_sse2()?))),
    },
    #[cfg(target_arch = "aarch64")]
    Backend {
        name: "neon",
        create: || Some(Vector::boxed(Portable::<_, 1>(Level::new().as_neon()?))),
    },
    Backend {
        name: "reference",
        create: || Some(Box::new(Reference)),
    },
];

impl Backend {
    /// The paths that this CPU can run, fastest first. The last is the plain reference.
    pub fn available() -> impl Iterator<Item = Self> {
        PATHS
            .iter()
            .copied()
            .filter(|path| (path.create)().is_some())
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Whether feature maps and the factors of products are bf16.
    pub fn is_bf16(&self) -> bool {
        self.name.ends_with("bf16")
    }

    pub fn kernels(&self) -> Box<dyn Kernels> {
        (self.create)().expect("only paths that the CPU supports are handed out")
    }
}
