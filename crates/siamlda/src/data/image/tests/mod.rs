mod formats;
mod frames;
mod preprocessing;
mod tiffs;

use super::{Depth, Image, Preprocess, Resize};

fn grey(height: usize, width: usize, values: &[u8]) -> Image {
    Image::from_u8(height, width, 1, values.to_vec()).unwrap()
}

#[track_caller]
fn assert_refused(bytes: &[u8], cause: &str) {
    let message = Image::decode(bytes).unwrap_err().to_string();
    assert!(message.contains(cause), "{cause:?} is not in {message:?}");
}
