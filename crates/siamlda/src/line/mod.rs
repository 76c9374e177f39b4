//! A model on the line: answering one image at a time, sorting the images, and timing it.

mod predictor;
mod sorter;
mod timing;

pub use self::predictor::Predictor;
pub use self::sorter::Sorter;
pub use self::timing::ModelBenchmark;
pub(crate) use timing::sorted_times;
