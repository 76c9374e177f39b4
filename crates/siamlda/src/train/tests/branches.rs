//! Runs of several candidates, and the models that they give.

use super::*;
use crate::model::Space;
use crate::score;

/// A linear model of the pixels cannot find a spot that moves, and a pooled one cannot tell where a
/// band lies.
const TWO_CANDIDATES: &str = r#"
    backbone = "auto"
    val_fraction = 0.3
    [[candidates]]
    arch = "lda"
    img_size = 6
    [[candidates]]
    epochs = 20
    batch_size = 32
    augment = "none"
    network = { global_pool = "max", conv = [{ channels = 8 }] }
"#;

/// Colour images of 12×12 in four classes: whether the left or the right half is a little
/// brighter, and whether a small spot is red or blue on top of a random tint.
fn halves_and_spots(count: usize, seed: u64) -> Dataset {
    let mut rng = Rng::new(seed, "test");
    let mut images = Vec::new();
    for index in 0..count {
        let tint = [0; 3].map(|_| rng.below(40));
        let value = |at: usize| {
            let is_bright = at / 3 % 12 / 6 == index % 2;
            (tint[at % 3] + rng.below(60) + 8 * usize::from(is_bright)) as u8
        };
        let mut pixels: Vec<u8> = (0..12 * 12 * 3).map(value).collect();
        pixels[3 * rng.below(12 * 12) + index / 2 % 2 * 2] = 255;
        images.push(Image::from_u8(12, 12, 3, pixels).unwrap());
    }
    let labels: Vec<String> = (0..count).map(|index| (index % 4).to_string()).collect();
    Dataset::from_images(images).with_labels(&labels).unwrap()
}

fn with_config(data: &Dataset, toml: &str) -> Training {
    Training::new(data).settings(toml::from_str(toml).unwrap())
}

fn accuracy(model: &Model, data: &Dataset) -> f64 {
    let evaluation = score::evaluate_all(model, data, &in_f32()).unwrap();
    evaluation.metrics.accuracy.unwrap()
}

#[test]
fn branches_that_see_different_things_are_joined_stored_and_exported() {
    let training = with_config(&halves_and_spots(400, 0), TWO_CANDIDATES);
    let model = training.run(&in_f32()).unwrap().model;
    let info = model.info();
    assert_eq!((info.branches.len(), info.dim), (2, 3));
    let new = halves_and_spots(200, 1);
    assert!(accuracy(&model, &new) > 0.9);

    let stored = Model::from_bytes(&model.to_bytes().unwrap()).unwrap();
    for space in [Space::Discriminant, Space::Features] {
        let embed = |model: &Model| model.embed(&new, space, &in_f32()).unwrap();
        assert_eq!(embed(&model), embed(&stored));
    }

    // The export takes the larger input, channels first, and shrinks it for the other branch.
    let mut planes = Vec::new();
    for index in 0..new.len() {
        let image = new.image(index).unwrap();
        planes.extend((0..3 * 144).map(|at| image.pixels().unit(at % 144 * 3 + at / 144)));
    }
    let onnx = rten::Model::load(
        model
            .export_onnx(Some(crate::data::ImageSize::new(12, 12)))
            .unwrap(),
    )
    .unwrap();
    let input = rten::ValueView::from_shape([new.len(), 3, 12, 12], &planes).unwrap();
    let [from, to] = ["image", "descriptor"].map(|name| onnx.node_id(name).unwrap());
    let [found] = onnx.run_n(vec![(from, input.into())], [to], None).unwrap();
    let (_, found) = found.into_shape_vec::<f32, 2>().unwrap();
    let expected = model.embed(&new, Space::Discriminant, &in_f32()).unwrap();
    // The library rounds the shrunk image to whole grey levels.
    assert!(relative_error(&found, expected.values()) < 0.03);
}

#[test]
fn a_branch_that_adds_nothing_is_dropped() {
    let twice = "[[candidates]]\narch = 'lda'\n[[candidates]]\nepochs = 1\n";
    let model = with_config(&three_classes(150), twice)
        .run(&runtime(2))
        .unwrap()
        .model;
    let branches = model.info().branches;
    assert_eq!(
        (branches.len(), &*branches[0].network),
        (1, "one linear map")
    );
}

#[test]
fn no_validation_image_has_a_say_in_the_model_that_scores_it() {
    let data = halves_and_spots(40, 0);
    let confidences = |relabel: fn(usize) -> usize| {
        let labels: Vec<String> = (0..40).map(|row| (relabel(row) % 4).to_string()).collect();
        let held_out = halves_and_spots(40, 1).with_labels(&labels).unwrap();
        let trained = [2, 3].map(|side| {
            let settings = settings(&format!("arch=lda img_size={side}"));
            let job = Arc::new(job_of(&data, Some(&held_out), settings));
            let weights = initial_state(&job.recipe, &job.training_rows())
                .unwrap()
                .weights;
            let learned = crate::train::Learned {
                network: job.recipe.trained_network(weights.into_owned()).unwrap(),
                history: Vec::new(),
                diverged: None,
            };
            job.finish(learned, &in_f32()).unwrap()
        });
        let outcome = crate::train::conclude(trained.into(), true, &in_f32());
        let (_, scores) = outcome.unwrap().validation.unwrap();
        let verdicts = scores.outputs.verdicts.iter();
        Vec::from_iter(verdicts.map(|verdict| verdict.log_confidence))
    };
    // Wrong labels in the first of the five folds change how the others are judged, and only that.
    let before = confidences(|row| row);
    let after = confidences(|row| row + usize::from(row % 5 == 0));
    for (row, (before, after)) in before.iter().zip(after).enumerate() {
        assert_eq!(*before == after, row % 5 == 0, "row {row}");
    }
}

#[test]
fn a_stopped_plan_resumes_to_the_same_bytes_and_its_config_repeats_it() {
    let data = halves_and_spots(160, 0);
    let folder = tempfile::tempdir().unwrap();
    let training = with_config(&data, TWO_CANDIDATES);
    let straight = training.run(&runtime(2)).unwrap().model.to_bytes().unwrap();

    let training = training.folder(folder.path());
    let error = training.run(&stopping_at(40)).unwrap_err();
    assert!(error.to_string().contains("add `resume=True`"), "{error}");
    let again = Training::new(&data).folder(folder.path());
    assert_eq!(
        again.run(&runtime(2)).unwrap_err().kind(),
        ErrorKind::Exists
    );
    let resumed = again.resume(true).run(&runtime(2)).unwrap();
    assert!(resumed.model.to_bytes().unwrap() == straight);
    assert!(!folder.path().join(".siamlda-candidates").exists());

    let recorded = Settings::read(folder.path().join("config.toml")).unwrap();
    let repeated = Training::new(&data).settings(recorded).run(&runtime(2));
    assert!(repeated.unwrap().model.to_bytes().unwrap() == straight);
}

#[test]
fn each_branch_of_an_earlier_model_is_trained_further() {
    let folder = tempfile::tempdir().unwrap();
    let first = with_config(&halves_and_spots(400, 0), TWO_CANDIDATES).folder(folder.path());
    first.run(&runtime(2)).unwrap();
    let mut further = settings("epochs=2 augment=none val_fraction=0.3");
    further.init = Some(folder.path().display().to_string());
    let training = Training::new(&halves_and_spots(400, 2)).settings(further);
    let model = training.run(&runtime(2)).unwrap().model;
    assert_eq!(model.info().branches.len(), 2);
    assert!(accuracy(&model, &halves_and_spots(200, 1)) > 0.9);
}

#[test]
fn new_images_lie_about_one_deviation_from_their_class() {
    // Many more pixels than images, so that the training images collapse on their means.
    let data = halves_and_spots(100, 0);
    let new = halves_and_spots(400, 1);
    let labels: Vec<usize> = (0..400).map(|index| index % 4).collect();
    let model = train(&data, "epochs=60 augment=none val_fraction=0.6").model;
    let descriptors = model.embed(&new, Space::Discriminant, &runtime(2)).unwrap();
    let variance = descriptors.variance_about(&model.means.discriminant, &labels);
    assert!((0.6..1.6).contains(&variance), "{variance}");
    // The training images have drawn far closer together.
    assert!(model.scatter[0] < 0.05, "{:?}", model.scatter);
}
