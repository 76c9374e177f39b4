//! The cache of features.

use std::fs;
use std::time::{Duration, SystemTime};

use super::depths::open_several;
use super::*;

const SIZE: (usize, usize) = (20, 16);
const IMAGE: usize = 20 * 16 * 3;

fn cache_in(folder: &Path) -> Cache {
    Cache {
        folder: folder.join("features"),
        limit: 1 << 20,
    }
}

fn images(count: usize) -> Vec<f32> {
    pattern("images", &[count, SIZE.0, SIZE.1, 3])
}

/// Checks that the features have the bits that they have without a cache, and returns the number of
/// images that were not run.
fn reused(cache: &Cache, backbone: &Backbone, images: &[f32]) -> usize {
    let bits = |features: Vec<f32>| features.into_iter().map(f32::to_bits).collect::<Vec<_>>();
    let runtime = exact(2);
    let mut pass = CachedPass::new(cache, backbone, &runtime).unwrap();
    let features = pass.features(images).unwrap();
    assert!(bits(features) == bits(backbone.features(images, &exact(2)).unwrap()));
    pass.reused
}

fn entries(cache: &Cache) -> Vec<PathBuf> {
    let found = fs::read_dir(&cache.folder).unwrap();
    found.map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn an_image_is_run_once_whatever_its_company() {
    let folder = tempfile::tempdir().unwrap();
    let cache = cache_in(folder.path());
    let images = images(9);
    for shapes in [tiny_resnet(), mobilenet(), tiny_dinov2()] {
        let last = open_weights(&shapes, SIZE).unwrap().0;
        for backbone in [last, open_several(&shapes, SIZE)] {
            assert_eq!(reused(&cache, &backbone, &images[4 * IMAGE..5 * IMAGE]), 0);
            assert_eq!(reused(&cache, &backbone, &images[2 * IMAGE..]), 1);
            assert_eq!(reused(&cache, &backbone, &images), 7);
            assert_eq!(reused(&cache, &backbone, &images[..3 * IMAGE]), 3);
        }
    }
}

#[test]
fn other_pixels_or_other_rounding_are_other_entries() {
    let folder = tempfile::tempdir().unwrap();
    let cache = cache_in(folder.path());
    let backbone = open_several(&tiny_resnet(), SIZE);
    let mut images = images(3);
    reused(&cache, &backbone, &images);
    images[IMAGE + 100] += 0.01;
    assert_eq!(reused(&cache, &backbone, &images), 2);

    // Only some CPUs have kernels that round otherwise.
    let runtime = fastest(2);
    let mut pass = CachedPass::new(&cache, &backbone, &runtime).unwrap();
    assert!(pass.features(&images).unwrap() == backbone.features(&images, &runtime).unwrap());
}

#[test]
fn a_network_that_mixes_its_images_is_reused_by_whole_batches() {
    let body: Layers = |graph, map| {
        let mean = graph.reduce("ReduceMean", map, &[0]);
        graph.node("Sub", &[map, mean], &[])
    };
    let (backbone, _) = open("net.onnx", &network(None, &[3, 20, 16], body), None).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let cache = cache_in(folder.path());
    let images = images(4);
    assert_eq!(reused(&cache, &backbone, &images), 0);
    assert_eq!(reused(&cache, &backbone, &images), 4);
    fs::remove_file(&entries(&cache)[0]).unwrap();
    assert_eq!(reused(&cache, &backbone, &images), 0);
    assert_eq!(reused(&cache, &backbone, &images[..3 * IMAGE]), 0);
}

#[test]
fn damaged_entries_are_computed_again_and_mended() {
    let folder = tempfile::tempdir().unwrap();
    let cache = cache_in(folder.path());
    let backbone = open_several(&tiny_resnet(), SIZE);
    let images = images(5);
    reused(&cache, &backbone, &images);
    let paths = entries(&cache);
    let mut flipped = fs::read(&paths[0]).unwrap();
    flipped[7] ^= 1;
    fs::write(&paths[0], &flipped).unwrap();
    fs::write(&paths[1], &flipped[..40]).unwrap();
    fs::write(&paths[2], []).unwrap();
    fs::copy(&paths[4], &paths[3]).unwrap();
    assert_eq!(reused(&cache, &backbone, &images), 1);
    assert_eq!(reused(&cache, &backbone, &images), 5);
}

#[test]
fn a_cache_that_cannot_be_written_does_no_harm() {
    let folder = tempfile::tempdir().unwrap();
    let cache = cache_in(folder.path());
    fs::write(&cache.folder, "a file is in the way").unwrap();
    let backbone = open_several(&tiny_resnet(), SIZE);
    for _ in 0..2 {
        assert_eq!(reused(&cache, &backbone, &images(3)), 0);
    }
}

#[test]
fn a_full_cache_drops_what_was_used_longest_ago_and_nothing_foreign() {
    let folder = tempfile::tempdir().unwrap();
    let mut cache = cache_in(folder.path());
    cache.limit = 4 * 4096;
    let backbone = open_several(&tiny_resnet(), SIZE);
    let images = images(6);
    let image = |nth: usize| &images[nth * IMAGE..][..IMAGE];
    reused(&cache, &backbone, &images);
    assert_eq!(entries(&cache).len(), 4);

    let notes = cache.folder.join("notes.txt");
    fs::write(&notes, "mine").unwrap();
    for path in entries(&cache) {
        let file = fs::File::options().write(true).open(path).unwrap();
        let yesterday = SystemTime::now() - Duration::from_secs(86_400);
        file.set_modified(yesterday).unwrap();
    }
    let kept = [image(0), image(2)].concat();
    assert_eq!(reused(&cache, &backbone, &kept), 2);
    assert_eq!(reused(&cache, &backbone, &images[4 * IMAGE..]), 0);
    assert_eq!(entries(&cache).len(), 5);
    assert!(notes.exists());
    assert_eq!(reused(&cache, &backbone, &kept), 2);
    assert_eq!(reused(&cache, &backbone, image(1)), 0);
}

#[test]
fn runs_at_the_same_time_share_a_cache_that_is_too_small() {
    let folder = tempfile::tempdir().unwrap();
    let mut cache = cache_in(folder.path());
    cache.limit = 6 * 4096;
    let backbone = open_several(&tiny_resnet(), SIZE);
    let images = images(12);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for first in 0..8 {
                    reused(&cache, &backbone, &images[first * IMAGE..][..5 * IMAGE]);
                }
            });
        }
    });
    assert!(entries(&cache).len() <= 6);
}

#[cfg(unix)]
#[test]
fn other_users_cannot_enter_the_cache() {
    use std::os::unix::fs::PermissionsExt;
    let folder = tempfile::tempdir().unwrap();
    let cache = cache_in(folder.path());
    fs::create_dir(&cache.folder).unwrap();
    fs::set_permissions(&cache.folder, fs::Permissions::from_mode(0o755)).unwrap();
    reused(&cache, &open_several(&tiny_resnet(), SIZE), &images(1));
    let mode = fs::metadata(&cache.folder).unwrap().permissions().mode();
    assert_eq!((mode & 0o077, entries(&cache).len()), (0, 1));
}
