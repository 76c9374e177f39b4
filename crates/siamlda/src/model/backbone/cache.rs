//! A backbone's features on disk, so that training on the same images again does not run it.
//!
//! An entry is one file: an image's features, then a checksum. Its name is a hash of the network
//! and of the values that go into it, so an entry is never out of date. One that cannot be read or
//! written only costs the time to compute it. A reader that meets a half-written file sees a wrong
//! checksum, so runs at the same time need no locks.

use std::env;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rayon::prelude::*;
use sha2::{Digest, Sha256};

use super::Backbone;
use crate::base::rng::Rng;
use crate::data::hub;
use crate::net::Runtime;
use crate::{Error, Result};

const LIMIT_VARIABLE: &str = "SIAMLDA_FEATURE_CACHE_MB";
/// About 130,000 images of a named backbone.
const DEFAULT_MEGABYTES: u64 = 1024;
const EXTENSION: &str = "features";
/// Most file systems give a file whole blocks of this size.
const BLOCK_BYTES: u64 = 4096;

/// A SHA-256 digest.
type Hash = [u8; 32];

/// Where features are kept, and how many bytes of them.
#[derive(Clone, Debug)]
pub(crate) struct Cache {
    pub(super) folder: PathBuf,
    pub(super) limit: u64,
}

impl Cache {
    /// The user's cache, or `None` if it is turned off.
    pub(crate) fn from_env() -> Result<Option<Self>> {
        let given = env::var_os(LIMIT_VARIABLE).filter(|text| !text.is_empty());
        let megabytes: u64 = match given {
            None => DEFAULT_MEGABYTES,
            Some(text) => text.to_string_lossy().trim().parse().map_err(|_| {
                Error::invalid(format_args!(
                    "{LIMIT_VARIABLE} is {text:?}; give a whole number of megabytes, or 0 for no \
                     cache"
                ))
            })?,
        };
        Ok((megabytes > 0).then(|| Self {
            folder: hub::cache_dir().join("features"),
            limit: megabytes.saturating_mul(1 << 20),
        }))
    }

    /// Features tell something of their images, so only the user may enter the folder. That also
    /// closes one that was open before.
    fn create_folder(&self) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        #[cfg(unix)]
        {
            use std::os::unix::fs::PermissionsExt;
            fs::set_permissions(&self.folder, fs::Permissions::from_mode(0o700))?;
        }
        Ok(())
    }

    /// Removes the entries that were used longest ago, until the rest are within the limit.
    fn trim(&self) -> io::Result<()> {
        let mut entries = Vec::new();
        for found in fs::read_dir(&self.folder)? {
            let path = found?.path();
            // Another run may have removed it just now.
            if let Ok(metadata) = path.symlink_metadata()
                && path.extension() == Some(EXTENSION.as_ref())
            {
                entries.push((metadata.modified()?, on_disk(metadata.len()), path));
            }
        }
        entries.sort_unstable();
        let mut total: u64 = entries.iter().map(|(_, bytes, _)| bytes).sum();
        for (_, bytes, path) in entries {
            if total <= self.limit {
                break;
            }
            let _ = fs::remove_file(path);
            total -= bytes;
        }
        Ok(())
    }
}

/// One pass of a backbone over some images, through a cache. Dropping it trims the cache.
pub(crate) struct CachedPass<'a> {
    cache: &'a Cache,
    backbone: &'a Backbone,
    runtime: &'a Runtime,
    /// Of all that decides the features, other than the image.
    network: Hash,
    /// The images whose features were read, and not computed.
    pub(super) reused: usize,
    stored: usize,
}

impl<'a> CachedPass<'a> {
    pub(crate) fn new(
        cache: &'a Cache,
        backbone: &'a Backbone,
        runtime: &'a Runtime,
    ) -> Result<Self> {
        // Another CPU, or other kernels, round differently. A test image shows that, whatever the
        // cause.
        let mut rng = Rng::new(0, "cache");
        let length = backbone.info.image_len();
        let noise: Vec<f32> = (0..length).map(|_| rng.within(1.0)).collect();
        let rounding = backbone.features(&noise, runtime)?;
        Ok(Self {
            cache,
            backbone,
            runtime,
            network: hash(&[&backbone.identity()?, bytemuck::cast_slice(&rounding)]),
            reused: 0,
            stored: 0,
        })
    }

    /// The same bits as [`Backbone::features`].
    pub(crate) fn features(&mut self, images: &[f32]) -> Result<Vec<f32>> {
        let info = &self.backbone.info;
        let keys = self.keys(images);
        let mut rows: Vec<_> = keys.par_iter().map(|key| self.read(key)).collect();
        if !self.backbone.treats_images_apart() && rows.contains(&None) {
            rows.fill(None);
        }
        let missing: Vec<usize> = (0..rows.len()).filter(|&at| rows[at].is_none()).collect();
        self.reused += rows.len() - missing.len();
        if !missing.is_empty() {
            let image = |&at: &usize| &images[at * info.image_len()..][..info.image_len()];
            let pixels = missing.iter().map(image).collect::<Vec<_>>().concat();
            let computed = self.backbone.features(&pixels, self.runtime)?;
            for (at, row) in missing.into_iter().zip(computed.chunks(info.dim)) {
                self.store(&keys[at], row);
                rows[at] = Some(row.to_vec());
            }
        }
        Ok(rows.into_iter().flatten().flatten().collect())
    }

    fn keys(&self, images: &[f32]) -> Vec<Hash> {
        let own_keys: Vec<Hash> = images
            .par_chunks(self.backbone.info.image_len())
            .map(|image| hash(&[&self.network, bytemuck::cast_slice(image)]))
            .collect();
        if self.backbone.treats_images_apart() {
            return own_keys;
        }
        // Such features hold only for this place in this batch.
        let batch = hash(&[
            own_keys.as_flattened(),
            &self.runtime.threads().to_le_bytes(),
        ]);
        (0..own_keys.len())
            .map(|place| hash(&[&batch, &place.to_le_bytes()]))
            .collect()
    }

    fn path(&self, key: &Hash) -> PathBuf {
        let name: String = key[..16].iter().map(|byte| format!("{byte:02x}")).collect();
        self.cache.folder.join(name).with_extension(EXTENSION)
    }

    fn entry_bytes(&self) -> usize {
        self.backbone.info.dim * size_of::<f32>() + size_of::<Hash>()
    }

    fn read(&self, key: &Hash) -> Option<Vec<f32>> {
        let path = self.path(key);
        let metadata = fs::metadata(&path).ok()?;
        if metadata.len() != self.entry_bytes() as u64 {
            return None;
        }
        let mut content = vec![0; self.entry_bytes()];
        File::open(&path).ok()?.read_exact(&mut content).ok()?;
        let (values, checksum) = content.split_last_chunk()?;
        if hash(&[key, values]) != *checksum {
            return None;
        }
        let _ = mark_as_used(&path);
        let (words, _) = values.as_chunks();
        Some(words.iter().copied().map(f32::from_ne_bytes).collect())
    }

    fn store(&mut self, key: &Hash, features: &[f32]) {
        // More would only push this pass's own entries out.
        let entries = (self.reused + self.stored + 1) as u64;
        if entries * on_disk(self.entry_bytes() as u64) > self.cache.limit {
            return;
        }
        let path = self.path(key);
        let values = bytemuck::cast_slice(features);
        let content = [values, &hash(&[key, values])].concat();
        let write = || {
            self.cache.create_folder()?;
            // A damaged entry may be in the way.
            let _ = fs::remove_file(&path);
            File::create_new(&path)?.write_all(&content)
        };
        match write() {
            Ok(()) => self.stored += 1,
            // Another run is writing the same bytes.
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {}
            Err(_) => drop(fs::remove_file(&path)),
        }
    }
}

impl Drop for CachedPass<'_> {
    fn drop(&mut self) {
        if self.stored > 0 {
            let _ = self.cache.trim();
        }
    }
}

fn mark_as_used(path: &Path) -> io::Result<()> {
    let file = File::options().write(true).open(path)?;
    file.set_modified(SystemTime::now())
}

fn on_disk(bytes: u64) -> u64 {
    bytes.max(1).next_multiple_of(BLOCK_BYTES)
}

fn hash(parts: &[&[u8]]) -> Hash {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update(part);
    }
    hasher.finalize().into()
}
