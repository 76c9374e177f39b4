//! Where work runs: the threads, the kernels, and who watches.

use std::fmt;
use std::sync::Arc;

use siamlda_kernels::{Backend, Integers};

use super::Device;
use crate::base::choices::named_choices;
use crate::base::error::ensure;
use crate::{Error, ErrorKind, Event, Monitor, Result, Silent};

/// Names the kernels to use, whatever the precision asks for.
const KERNELS_VARIABLE: &str = "SIAMLDA_KERNELS";
const MAX_THREADS: usize = 1024;
/// That of a main thread on Linux, since whole commands run on the pool.
const STACK_BYTES: usize = 8 << 20;

named_choices! {
    /// The precision of feature maps and of the factors in products. Weights that are trained, and
    /// sums, are always f32.
    #[derive(Default)]
    Precision "precision" {
        /// The fastest that the CPU has: bf16 or else f32, and in a frozen backbone integers or
        /// else f32.
        #[default]
        Auto "auto",
        /// f32 throughout. A transformer that is opened with it keeps its f32 weights.
        F32 "f32",
        /// bf16, or an error on a CPU without it.
        Bf16 "bf16",
        /// As `Auto`, but an error on a CPU without integer products.
        Int8 "int8",
    }
}

/// A pool of threads, the kernels for this CPU, and a [`Monitor`].
///
/// The number of threads never changes a result. After a `fork`, make a new one in the child.
#[derive(Clone)]
pub struct Runtime {
    pool: Arc<rayon::ThreadPool>,
    backend: Backend,
    precision: Precision,
    device: Option<Arc<dyn Device>>,
    monitor: Arc<dyn Monitor + Send>,
}

impl Runtime {
    /// A silent runtime. `None` uses every core.
    pub fn new(threads: Option<usize>, precision: Precision) -> Result<Self> {
        let every_core = || std::thread::available_parallelism().map_or(1, usize::from);
        let threads = threads.unwrap_or_else(every_core);
        ensure!(
            (1..=MAX_THREADS).contains(&threads),
            "threads must be from 1 to {MAX_THREADS}, not {threads}"
        );
        let backend = match std::env::var(KERNELS_VARIABLE) {
            Ok(name) if !name.is_empty() => backend_named(&name)?,
            _ => fastest_backend(precision)?,
        };
        let builder = rayon::ThreadPoolBuilder::new()
            .num_threads(threads)
            .stack_size(STACK_BYTES);
        let pool = builder.build().map_err(|cause| {
            let message = format!("cannot start threads: {cause}");
            Error::new(ErrorKind::Io, message).caused_by(cause)
        })?;
        Ok(Self {
            pool: Arc::new(pool),
            backend,
            precision,
            device: None,
            monitor: Arc::new(Silent),
        })
    }

    /// Sends progress, notes and warnings to `monitor`.
    #[must_use]
    pub fn with_monitor(self, monitor: Arc<dyn Monitor + Send>) -> Self {
        Self { monitor, ..self }
    }

    /// The same runtime, whose events go to `relay`. It is also given the present monitor, to pass
    /// them on to, and that monitor still says when to stop.
    #[must_use]
    pub fn with_relay(
        &self,
        relay: impl Fn(Event<'_>, &dyn Monitor) + Send + Sync + 'static,
    ) -> Self {
        let monitor = Relay(relay, self.monitor.clone());
        self.clone().with_monitor(Arc::new(monitor))
    }

    /// Runs every network on `device`. Internal: no stable interface.
    #[doc(hidden)]
    #[must_use]
    pub fn with_device(self, device: Arc<dyn Device>) -> Self {
        Self {
            device: Some(device),
            ..self
        }
    }

    /// The monitor, for calls that take one directly.
    pub fn monitor(&self) -> &dyn Monitor {
        &*self.monitor
    }

    /// The number of threads.
    pub fn threads(&self) -> usize {
        self.pool.current_num_threads()
    }

    /// The name of the kernels in use, such as `avx512-bf16` or `avx2`.
    pub fn kernels(&self) -> &'static str {
        self.backend.name()
    }

    /// Runs `work` on these threads. Calls that take a runtime do so themselves.
    pub fn install<R: Send>(&self, work: impl FnOnce() -> R + Send) -> R {
        self.pool.install(work)
    }

    pub(crate) fn backend(&self) -> Backend {
        self.backend
    }

    pub(crate) fn precision(&self) -> Precision {
        self.precision
    }

    /// What multiplies by a frozen transformer's eight-bit weights, unless floats do.
    pub(crate) fn integers(&self) -> Option<Integers> {
        let is_wanted = matches!(self.precision, Precision::Auto | Precision::Int8);
        self.backend.integers().filter(|_| is_wanted)
    }

    /// Where networks run, unless that is on our own kernels.
    pub(crate) fn device(&self) -> Option<&Arc<dyn Device>> {
        self.device.as_ref()
    }

    /// The same threads, with the fastest kernels that compute in f32.
    pub(crate) fn in_f32(&self) -> Self {
        Self {
            backend: fastest_backend(Precision::F32).unwrap_or(self.backend),
            precision: Precision::F32,
            ..self.clone()
        }
    }

    /// The same threads, kernels and device, with nobody watching.
    pub(crate) fn silenced(&self) -> Self {
        self.clone().with_monitor(Arc::new(Silent))
    }
}

struct Relay<F>(F, Arc<dyn Monitor + Send>);

impl<F: Fn(Event<'_>, &dyn Monitor) + Sync> Monitor for Relay<F> {
    fn event(&self, event: Event<'_>) {
        self.0(event, &*self.1);
    }

    fn should_stop(&self) -> bool {
        self.1.should_stop()
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "Runtime({} threads, {})",
            self.threads(),
            self.kernels()
        )
    }
}

fn backend_named(name: &str) -> Result<Backend> {
    Backend::available()
        .find(|backend| backend.name() == name)
        .ok_or_else(|| {
            let names: Vec<_> = Backend::available().map(|backend| backend.name()).collect();
            let names = names.join(", ");
            Error::invalid(format_args!(
                "{KERNELS_VARIABLE} is {name:?}, but this CPU runs {names}"
            ))
        })
}

fn fastest_backend(precision: Precision) -> Result<Backend> {
    let suits = |backend: &Backend| match precision {
        Precision::Auto => true,
        Precision::F32 => !backend.is_bf16(),
        Precision::Bf16 => backend.is_bf16(),
        Precision::Int8 => backend.integers().is_some(),
    };
    Backend::available().find(suits).ok_or_else(|| {
        let products = match precision {
            Precision::Int8 => "integer products that siamlda uses",
            _ => "AVX-512 bf16 products",
        };
        Error::invalid(format_args!(
            "this CPU has no {products}; use the precision auto or f32"
        ))
    })
}
