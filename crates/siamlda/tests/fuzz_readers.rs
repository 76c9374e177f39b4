//! A fuzz target that refused even valid files would run for ever and find nothing.

#[path = "../../../fuzz/src/readers.rs"]
mod readers;

use std::path::Path;

#[track_caller]
fn assert_reads(read: fn(&[u8]) -> siamlda::Result<()>, valid: &[u8]) {
    read(valid).unwrap();
    assert!(read(&valid[..5]).is_err());
}

fn fixture(name: &str) -> Vec<u8> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../cli/tests/fixtures");
    std::fs::read(folder.join(name)).unwrap()
}

#[test]
fn each_fuzz_target_reads_a_valid_file_and_refuses_its_start() {
    let two_pixels = [0, 0, 8, 3, 0, 0, 0, 2, 0, 0, 0, 1, 0, 0, 0, 1, 7, 9];
    assert_reads(readers::idx, &two_pixels);
    assert_reads(readers::image, b"P5 2 1 255\nab");
    assert_reads(readers::index, &fixture("index-v1.safetensors"));
    assert_reads(readers::manifest, b"path,label\na.png,x\nb.png,y\n");
    assert_reads(readers::model, &fixture("v1/default.safetensors"));
    assert_reads(readers::model, &fixture("v1/backbone.safetensors"));
    assert_reads(readers::npy, &fixture("v1/queries.npy"));
    assert_reads(readers::settings, b"epochs = 3\n");
}
