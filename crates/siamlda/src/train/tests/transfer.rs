//! Starting from other weights, and training to a time.

use std::path::Path;

use safetensors::Dtype;
use safetensors::tensor::TensorView;

use super::*;
use crate::net::{Architecture, Body};

/// Writes random weights of a well-known network with timm's names and axes, and returns them.
fn write_pretrained(body: Body, folder: &Path) -> Network {
    let mut network = Network::plan(Architecture::of(body), [32, 32, 3], 1).unwrap();
    network.initialise(7, false);
    let mut tensors = Vec::new();
    for (_, conv) in network.convs() {
        let [height, width, inputs, outputs] = conv.filter.shape[..] else {
            unreachable!()
        };
        let ours = conv.filter.of(&network.weights);
        let mut theirs = Vec::new();
        for output in 0..outputs {
            for input in 0..inputs {
                theirs.extend(
                    ours[input * outputs + output..]
                        .iter()
                        .step_by(inputs * outputs),
                );
            }
        }
        let name = conv.filter.name.replace(".filter", ".weight");
        tensors.push((name, vec![outputs, inputs, height, width], theirs));
        let norm = &conv.norm;
        for (slot, part) in [
            (&norm.gain, "weight"),
            (&norm.bias, "bias"),
            (&norm.mean, "running_mean"),
            (&norm.variance, "running_var"),
        ] {
            let (layer, _) = slot.name.rsplit_once('.').unwrap();
            let values = slot.of(&network.weights).to_vec();
            tensors.push((format!("{layer}.{part}"), vec![outputs], values));
        }
    }
    let views = tensors.iter().map(|(name, shape, values)| {
        let bytes = bytemuck::cast_slice::<f32, u8>(values);
        (
            name,
            TensorView::new(Dtype::F32, shape.clone(), bytes).unwrap(),
        )
    });
    let file = safetensors::serialize(views, None).unwrap();
    std::fs::write(folder.join("model.safetensors"), file).unwrap();
    network
}

/// Grey images in which each class has its own bright band.
fn bands(classes: usize, count: usize, seed: u64) -> Dataset {
    let mut rng = Rng::new(seed, "bands");
    let mut image = |index: usize| {
        let value =
            |at: usize| (rng.below(100) + 150 * usize::from(at / 24 == index % classes)) as u8;
        Image::from_u8(12, 12, 1, (0..144).map(value).collect()).unwrap()
    };
    let labels: Vec<String> = (0..count)
        .map(|index| (index % classes).to_string())
        .collect();
    let images = Dataset::from_images((0..count).map(&mut image).collect());
    images.with_labels(&labels).unwrap()
}

fn from_folder(folder: &Path, pairs: &str) -> Settings {
    Settings {
        backbone: Some(folder.display().to_string()),
        ..settings(&format!("fine_tune=true img_size=32 batch_size=12 {pairs}"))
    }
}

#[test]
fn fine_tuning_starts_from_the_files_weights() {
    for body in [Body::MobileNetV4Small, Body::ResNet18] {
        let folder = tempfile::tempdir().unwrap();
        let written = write_pretrained(body, folder.path());
        let settings = from_folder(folder.path(), "");
        let job = job_of(&bands(3, 30, 0), None, settings);
        let state = initial_state(&job.recipe, &job.training_rows()).unwrap();
        let mut compared = 0;
        for ((_, ours), (_, theirs)) in job.recipe.network.convs().zip(written.convs()) {
            assert!(ours.filter.of(&state.weights) == theirs.filter.of(&written.weights));
            compared += 1;
        }
        assert!(compared >= 20);
    }
}

#[test]
fn a_stopped_fine_tuning_resumes_to_the_same_bytes() {
    let weights = tempfile::tempdir().unwrap();
    write_pretrained(Body::MobileNetV4Small, weights.path());
    let training = Training::new(&bands(3, 30, 0)).settings(from_folder(weights.path(), "steps=7"));
    let straight = training.run(&runtime(2)).unwrap();
    // Two steps make an epoch, and the last is cut short.
    assert_eq!(straight.history.len(), 4);

    let folder = tempfile::tempdir().unwrap();
    let training = training.folder(folder.path()).resume(true);
    training.run(&stopping_at(40)).unwrap_err();
    let resumed = training.run(&runtime(2)).unwrap().model;
    assert!(resumed.to_bytes().unwrap() == straight.model.to_bytes().unwrap());
    assert_eq!(Model::load(folder.path()).unwrap().classes().len(), 3);
}

#[test]
fn settings_that_contradict_each_other_are_refused_before_any_download() {
    for (pairs, cure) in [
        (
            "fine_tune=true backbone=dinov2-small",
            "drop `fine_tune=True`",
        ),
        ("fine_tune=true backbone=none", "one pretrained network"),
        ("fine_tune=true arch=mnist", "drop `arch=`"),
        ("init=old backbone=resnet18", "brings its own networks"),
        ("backbone=auto lr=0.1", "`backbone=none`"),
    ] {
        let training = Training::new(&bands(3, 30, 0)).settings(settings(pairs));
        let message = training.run(&runtime(1)).unwrap_err().to_string();
        assert!(message.contains(cure), "{pairs}: {message}");
    }
}

#[test]
fn an_earlier_model_gives_its_weights_and_keeps_its_images_out_of_validation() {
    let folder = tempfile::tempdir().unwrap();
    let old = bands(3, 90, 0);
    let first = Training::new(&old).settings(settings("epochs=3"));
    let earlier = first.folder(folder.path()).run(&runtime(2)).unwrap().model;

    let all = Dataset::concat(&[old, bands(5, 100, 1)]);
    let mut further = settings("epochs=3 seed=5");
    further.init = Some(folder.path().display().to_string());
    let job = job_of(&all, None, further.clone());
    let held_out = job.splits.validation.as_ref().unwrap();
    assert_eq!(held_out.classes().len(), 5);
    for index in 0..held_out.len() {
        assert!(!earlier.has_seen(held_out.image(index).unwrap().fingerprint()));
    }
    let state = initial_state(&job.recipe, &job.training_rows()).unwrap();
    let old_network = &earlier.branches[0].encoder.network;
    let (_, last) = old_network.convs().last().unwrap();
    assert!(last.filter.of(&state.weights) == last.filter.of(&old_network.weights));

    let trained = Training::new(&all)
        .settings(further)
        .run(&runtime(2))
        .unwrap();
    assert_eq!(trained.model.info().dim, 4);
    assert!(trained.validation.unwrap().accuracy.unwrap() > 0.9);
}

#[test]
fn a_time_is_stored_as_steps_which_repeat_the_run() {
    let data = bands(3, 60, 0);
    let timed = train(&data, "time=0.5s batch_size=12");
    assert!(timed.settings.steps.is_some() && timed.settings.epochs.is_none());
    let stored = toml::from_str(&timed.settings.to_toml()).unwrap();
    let repeated = Training::new(&data).settings(stored).run(&runtime(2));
    assert!(repeated.unwrap().model.to_bytes().unwrap() == timed.model.to_bytes().unwrap());
}
