use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::*;
use crate::Silent;
use crate::base::rng::Rng;
use crate::data::{Samples, Split, fit_preprocess};
use crate::net::{Precision, Runtime};
use crate::run::Training;

/// Noise of several shapes, which counts how often each image is read.
struct Counted {
    shapes: &'static [(usize, usize)],
    reads: Arc<[AtomicUsize]>,
}

impl Source for Counted {
    fn len(&self) -> usize {
        self.reads.len()
    }

    fn image(&self, row: usize) -> Result<Image> {
        self.reads[row].fetch_add(1, Ordering::Relaxed);
        let (height, width) = self.shapes[row % self.shapes.len()];
        let mut rng = Rng::new(0, "noise").at(row);
        let value = |at: usize| (rng.below(100) + 100 * usize::from(at % 3 == row % 2)) as u8;
        Image::from_u8(
            height,
            width,
            3,
            (0..height * width * 3).map(value).collect(),
        )
    }

    fn name(&self, row: usize) -> String {
        format!("counted#{row}")
    }
}

const ONE_SHAPE: &[(usize, usize)] = &[(20, 30)];
const MANY_SHAPES: &[(usize, usize)] = &[(10, 40), (33, 9), (25, 25)];

/// Images of two classes, and a function that gives the most reads of any of them so far.
fn counted(shapes: &'static [(usize, usize)]) -> (Dataset, impl Fn() -> usize) {
    let reads: Arc<[AtomicUsize]> = (0..40).map(|_| AtomicUsize::new(0)).collect();
    let data = Dataset::from_source(Counted {
        shapes,
        reads: reads.clone(),
    });
    let labels: Vec<String> = (0..data.len()).map(|row| (row % 2).to_string()).collect();
    let most = move || {
        reads
            .iter()
            .map(|count| count.load(Ordering::Relaxed))
            .max()
            .unwrap()
    };
    (data.with_labels(&labels).unwrap(), most)
}

fn fitted(data: &Dataset, size: ImageSize) -> Preprocess {
    fit_preprocess(data, (size.height, size.width), None, &Silent).unwrap()
}

#[test]
fn every_branch_reads_the_kept_frame_and_gets_what_the_original_gives() {
    let sizes = [ImageSize::new(16, 12), ImageSize::new(8, 14)];
    for (shapes, rule) in [(ONE_SHAPE, Resize::Stretch), (MANY_SHAPES, Resize::Pad)] {
        let (data, most_reads) = counted(shapes);
        let (originals, _) = counted(shapes);
        let framed = data
            .screened(false, &Silent)
            .unwrap()
            .0
            .framed(&sizes)
            .unwrap();
        let rows = [31, 4, 17, 8];
        let part = framed.subset(&rows);
        for size in sizes {
            let preprocess = fitted(&framed, size);
            assert_eq!(
                (preprocess.frame_size(), preprocess.resize),
                ((16, 14), rule)
            );
            Samples::load(&framed, &preprocess, &Silent).unwrap();
            for (index, row) in rows.into_iter().enumerate() {
                let original = originals.image(row).unwrap();
                let expected = preprocess.conform(&original).unwrap();
                assert_eq!(part.input(index, &preprocess).unwrap(), expected);
                assert_eq!(
                    part.traits(index).unwrap().fingerprint,
                    original.fingerprint()
                );
            }
        }
        assert_eq!(most_reads(), 2);
    }
}

#[test]
fn a_trial_at_a_larger_size_costs_no_further_read() {
    let (data, most_reads) = counted(MANY_SHAPES);
    let [small, large] = [8, 24].map(|side| ImageSize::new(side, side));
    let usual = data
        .screened(false, &Silent)
        .unwrap()
        .0
        .framed(&[small])
        .unwrap();
    let detailed = usual.framed(&[small, large]).unwrap();
    assert_eq!(fitted(&detailed, large).frame_size(), (24, 24));
    assert_eq!(fitted(&usual, small).frame_size(), (8, 8));
    assert_eq!(most_reads(), 2);
}

#[test]
fn a_frame_does_not_enlarge_the_images_of_one_camera() {
    let size = ImageSize::new(40, 24);
    let framed = counted(ONE_SHAPE).0.framed(&[size]).unwrap();
    let frame = fitted(&framed, size).frame.unwrap();
    assert_eq!((frame.size(), frame.camera), ((20, 24), Some((20, 30))));
}

#[test]
fn checking_images_for_a_model_is_their_only_read() {
    let size = ImageSize::new(8, 8);
    let preprocess = fitted(&counted(MANY_SHAPES).0.framed(&[size]).unwrap(), size);
    let (data, most_reads) = counted(MANY_SHAPES);
    let checked = data.checked_for(&preprocess, false, &Silent).unwrap();
    Samples::load(&checked, &preprocess, &Silent).unwrap();
    assert_eq!(most_reads(), 1);
}

#[test]
fn a_run_of_several_branches_reads_each_image_three_times_at_most() {
    let candidates = "[[candidates]]\narch = 'lda'\nimg_size = 4\n\
                      [[candidates]]\narch = 'lda'\nimg_size = 6\n";
    let (data, most_reads) = counted(MANY_SHAPES);
    let data = data.with_splits(|row| Some([Split::Train, Split::Test][usize::from(row >= 32)]));
    let folder = tempfile::tempdir().unwrap();
    let training = Training::new(&data).settings(toml::from_str(candidates).unwrap());
    let runtime = Runtime::new(Some(1), Precision::F32).unwrap();
    training
        .folder(folder.path().join("run"))
        .run(&runtime)
        .unwrap();
    assert!(folder.path().join("run/report.html").exists());
    assert_eq!(most_reads(), 3);
}
