//! A data set decoded and resized once, for the many reads of training.

use super::limits::memory_budget;
use super::store::Store;
use super::{Dataset, parallel};
use crate::base::error::ensure;
use crate::data::hub;
use crate::data::image::{Normaliser, Preprocess};
use crate::{Monitor, Result};

/// The bytes of prepared images that may wait to be stored.
const PENDING_BYTES: usize = 16 << 20;
/// Beyond this many at once, more images no longer help to keep the threads busy.
const PENDING_IMAGES: usize = 4096;

/// Images at the network's size and their own depth, in memory or, beyond the budget, in a
/// temporary file.
pub(crate) struct Samples {
    store: Store,
    count: usize,
    sample_bytes: usize,
    normaliser: Normaliser,
}

impl Samples {
    pub(crate) fn load(
        data: &Dataset,
        preprocess: &Preprocess,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        let store = Store::growing(memory_budget()?, hub::cache_dir());
        Self::load_into(store, data, preprocess, monitor)
    }

    pub(super) fn load_into(
        mut store: Store,
        data: &Dataset,
        preprocess: &Preprocess,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        preprocess.validate()?;
        let count = data.len();
        let sample_bytes = preprocess.len() * preprocess.depth.bytes();
        let total = count as u64 * sample_bytes as u64;
        store.reserve(total)?;
        if store.is_on_disk() {
            monitor.note(format!(
                "the prepared images take {} MB, more than SIAMLDA_MEMORY_MB allows in memory, so \
                 they are kept in a temporary file in the cache folder",
                total.div_ceil(1 << 20)
            ));
        }
        let prepare = |index| data.input(index, preprocess);
        let pending = (PENDING_BYTES / sample_bytes).min(PENDING_IMAGES);
        parallel::in_order("loading", count, pending, monitor, prepare, |image| {
            store.append(image?.pixels().as_bytes())
        })?;
        Ok(Self {
            store,
            count,
            sample_bytes,
            normaliser: preprocess.normaliser(),
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.count
    }

    /// Writes what [`Preprocess::apply`] would write for this image.
    pub(crate) fn read(&self, index: usize, out: &mut [f32]) -> Result<()> {
        ensure!(
            index < self.count,
            "there is no image {index} among {}",
            self.count
        );
        let offset = index as u64 * self.sample_bytes as u64;
        let bytes = self.store.read(offset, self.sample_bytes)?;
        self.normaliser.apply(&bytes, out)
    }
}
