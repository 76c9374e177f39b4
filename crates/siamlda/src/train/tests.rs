mod branches;
mod defaults;
mod transfer;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use siamlda_kernels::Backend;

use super::{Batches, Job, Plan, Recipe, Screened, Splits, initial_state, loss_of_step};
use crate::base::rng::Rng;
use crate::data::fuzz::fuzz;
use crate::net::{Batch, CpuLearner, Engine, Learner, Network, Role, Share, State, norm};
use crate::*;

fn fixture(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "src/train/fixtures", name]
        .iter()
        .collect()
}

fn runtime(threads: usize) -> Runtime {
    Runtime::new(Some(threads), Precision::Auto).unwrap()
}

fn settings(pairs: &str) -> Settings {
    let mut settings = Settings::default();
    for pair in pairs.split_whitespace() {
        let (key, value) = pair.split_once('=').unwrap();
        settings.set(key, value).unwrap();
    }
    settings
}

/// Noisy 7×6 images of two channels, in which each class has its own bright row.
fn stripes(labels: impl IntoIterator<Item = usize>) -> Dataset {
    let mut rng = Rng::new(0, "stripes");
    let labels: Vec<usize> = labels.into_iter().collect();
    let mut image = |label: usize| {
        let pixels = (0..7 * 6 * 2)
            .map(|at| (rng.below(100) + 150 * usize::from(at / 12 == 2 * label % 7)) as u8);
        Image::from_u8(7, 6, 2, pixels.collect()).unwrap()
    };
    let images = labels.iter().map(|&label| image(label)).collect();
    Dataset::from_images(images)
        .with_labels(&labels.iter().map(usize::to_string).collect::<Vec<_>>())
        .unwrap()
}

fn three_classes(count: usize) -> Dataset {
    stripes((0..count).map(|index| index % 3))
}

fn job_of(data: &Dataset, validation: Option<&Dataset>, settings: Settings) -> Job {
    let screened = Screened::new(data, validation, false, &Silent).unwrap();
    let splits = Splits::of(&screened, &settings).unwrap();
    let plan = Plan::of_one_network(settings, splits, &runtime(2)).unwrap();
    Job::untried(&plan, &runtime(2)).unwrap()
}

/// A job of two steps on a fixture's network.
fn two_steps(network: &str, more: &str) -> Job {
    let mut settings = settings(&format!(
        "epochs=2 batch_size=24 val_fraction=0 lr=0.01 weight_decay=0.1 softmax_weight=0 {more}"
    ));
    settings.arch = Some(fixture(&format!("{network}.toml")).display().to_string());
    job_of(&three_classes(24), None, settings)
}

fn relative_error(actual: &[f32], expected: &[f32]) -> f64 {
    assert_eq!(actual.len(), expected.len());
    let differences: Vec<f32> = actual.iter().zip(expected).map(|(a, b)| a - b).collect();
    norm(&differences) / norm(expected)
}

fn learner_of(job: &Job, state: State<'_>, backend: Backend) -> CpuLearner {
    let Recipe {
        network,
        update_rule,
        seed,
        ..
    } = &job.recipe;
    CpuLearner::new(network, update_rule, *seed, state, Engine::on(backend)).unwrap()
}

/// Leaves the gradient in the learner, and returns the loss.
fn differentiate(job: &Job, learner: &mut CpuLearner, batch: &Batch) -> f64 {
    let (outputs, labels) = learner.forward(0, batch).unwrap();
    let loss = loss_of_step(&job.recipe, 0, outputs, &labels).unwrap();
    learner.backward(batch, &loss.gradient).unwrap();
    loss.value
}

/// `benches/step_oracle.py` writes the expected values.
fn assert_steps_match_pytorch(network: &str, optimizer: &str, backend: Backend) {
    let bytes = std::fs::read(fixture("pytorch_steps.safetensors")).unwrap();
    let file = safetensors::SafeTensors::deserialize(&bytes).unwrap();
    let oracle = |name: &str| -> Vec<f32> {
        let tensor = file.tensor(&format!("{network}.{name}")).unwrap();
        tensor
            .data()
            .chunks(4)
            .map(bytemuck::pod_read_unaligned)
            .collect()
    };
    let what = format!("{network} with {optimizer} on {}", backend.name());
    let job = two_steps(network, &format!("optimizer={optimizer}"));
    let mut learner = learner_of(&job, State::starting_from(oracle("weights")), backend);
    let batch = Batch {
        pixels: oracle("pixels"),
        labels: (0..24).map(|row| row % 3).collect(),
    };

    let loss = differentiate(&job, &mut learner, &batch);
    let loss_error = (loss - f64::from(oracle("loss")[0])).abs();
    let gradient_error = relative_error(&learner.gradient, &oracle("gradient"));
    // In so small a network, rounding to bf16 flips enough ReLUs and pooling winners to show.
    let limits = if backend.is_bf16() {
        [0.05, 0.2]
    } else {
        [1e-5, 1e-4]
    };
    assert!(
        loss_error < limits[0],
        "{what}: the loss is off by {loss_error}"
    );
    assert!(
        gradient_error < limits[1],
        "{what}: the gradient is off by {gradient_error}"
    );
    if backend.is_bf16() {
        return;
    }
    for step in 0..2 {
        differentiate(&job, &mut learner, &batch);
        learner.update(step, job.recipe.schedule(step)).unwrap();
    }
    // The loss ignores a shift of the descriptors, so some slopes are mere rounding, which Adam
    // magnifies.
    let change = |after: &[f32]| -> Vec<f32> {
        let all = after.iter().zip(oracle("weights")).zip(oracle("gradient"));
        let sloped = all.filter(|(_, slope)| slope.abs() > 1e-5);
        sloped.map(|((after, before), _)| after - before).collect()
    };
    let error = relative_error(
        &change(&learner.network.weights),
        &change(&oracle(optimizer)),
    );
    assert!(error < 1e-3, "{what}: the update is off by {error}");
}

#[test]
fn whole_steps_match_pytorch_on_every_back_end() {
    for backend in Backend::available() {
        for network in ["flatten", "max", "average"] {
            assert_steps_match_pytorch(network, "sgd", backend);
            assert_steps_match_pytorch(network, "adamw", backend);
        }
    }
}

#[test]
fn the_gradient_through_dropout_matches_finite_differences() {
    let mut job = two_steps("flatten", "");
    let mut architecture = job.recipe.network.architecture.clone();
    architecture.conv[0].dropout = 0.2;
    architecture.conv[1].dropout = 0.3;
    architecture.head_dropout = 0.2;
    architecture.hidden[0].dropout = 0.3;
    job.recipe.network = Network::plan(architecture, job.recipe.network.input, 2).unwrap();
    let rows = job.training_rows();
    let state = initial_state(&job.recipe, &rows).unwrap();
    let mut learner = learner_of(&job, state, in_f32().backend());
    let mut batches = Batches::new(&job.recipe, &rows.labels, 0, Share::ALL);
    let batch = batches.advance(&rows).unwrap();
    differentiate(&job, &mut learner, batch);

    let weights = learner.network.weights.clone();
    let gradient = learner.gradient.clone();
    let slots = job.recipe.network.slots();
    for slot in slots.filter(|slot| [Role::Filter, Role::Linear].contains(&slot.role)) {
        let length = norm(slot.of(&gradient));
        let mut loss_at = |distance: f32| {
            learner.network.weights.clone_from(&weights);
            for at in slot.range() {
                learner.network.weights[at] += distance * gradient[at] / length as f32;
            }
            differentiate(&job, &mut learner, batch)
        };
        let slope = (loss_at(1e-4) - loss_at(-1e-4)) / 2e-4;
        assert!(
            (slope / length - 1.0).abs() < 0.03,
            "{}: {slope} against {length}",
            slot.name
        );
    }
}

fn train(data: &Dataset, pairs: &str) -> Trained {
    Training::new(data)
        .settings(settings(pairs))
        .run(&runtime(2))
        .unwrap()
}

#[test]
fn every_loss_and_optimiser_learns() {
    let losses = [
        "kl",
        "deeplda",
        "softmax",
        "contrastive",
        "triplet",
        "supcon",
    ]
    .map(|loss| format!("loss={loss}"));
    for choice in losses.iter().map(String::as_str).chain([
        "optimizer=sgd",
        "optimizer=adamw",
        "average=0.3",
        "kl_image_weight=1",
        "softmax_weight=10",
    ]) {
        let trained = train(
            &three_classes(150),
            &format!("epochs=8 batch_size=30 {choice}"),
        );
        assert!(
            trained.history[7].loss < trained.history[0].loss,
            "{choice}"
        );
        assert!(
            trained.validation.unwrap().accuracy.unwrap() > 0.9,
            "{choice}"
        );
    }
}

#[test]
fn descriptors_of_the_training_set_have_unit_covariance() {
    let data = three_classes(300);
    let labels: Vec<usize> = (0..300).map(|row| row % 3).collect();
    let [plain, refitted] = [0, 30].map(|steps| {
        let pairs = format!("epochs=2 val_fraction=0 refit_steps={steps}");
        let model = train(&data, &pairs).model;
        let descriptors = model.embed(&data, Space::Discriminant, &runtime(2));
        let scatter = stats::lda::Scatter::from_f32(descriptors.unwrap().values(), 2, &labels);
        let within = scatter.within.to_f32();
        assert!(
            relative_error(&within, &[1.0, 0.0, 0.0, 1.0]) < 0.01,
            "{within:?}"
        );
        assert!(scatter.centre.iter().all(|mean| mean.abs() < 0.01));
        let stored = model.means.discriminant.values();
        assert!(relative_error(&scatter.means.to_f32(), stored) < 0.01);
        model.eigenvalues
    });
    assert!(refitted[1] > plain[1], "{plain:?}, {refitted:?}");
}

#[test]
fn a_refit_is_refused_where_there_are_no_features_to_read() {
    let data = three_classes(30);
    let training = Training::new(&data).settings(settings("arch=lda refit_steps=5"));
    let error = training.run(&runtime(2)).unwrap_err();
    assert!(
        error.to_string().contains("set refit_steps to 0"),
        "{error}"
    );
}

/// Stops training at a percentage of its steps.
struct StopAt {
    reached: AtomicU64,
    percent: u64,
}

impl Monitor for StopAt {
    fn event(&self, event: Event<'_>) {
        if let Event::Progress {
            task: "training",
            done,
            total,
            ..
        } = event
        {
            self.reached.store(100 * done / total, Ordering::Relaxed);
        }
    }

    fn should_stop(&self) -> bool {
        self.reached.load(Ordering::Relaxed) >= self.percent
    }
}

fn stopping_at(percent: u64) -> Runtime {
    let reached = AtomicU64::new(0);
    runtime(1).with_monitor(Arc::new(StopAt { reached, percent }))
}

#[test]
fn neither_an_interrupt_nor_the_threads_change_a_bit() {
    let data = three_classes(90);
    let folder = tempfile::tempdir().unwrap();
    let training = Training::new(&data).settings(settings(
        "epochs=10 batch_size=18 dropout=0.2 augment=flips,shifts,colour average=0.3",
    ));
    let straight = training.run(&runtime(3)).unwrap();
    let training = training.folder(folder.path()).resume(true);
    for percent in [50, 83] {
        assert_eq!(
            training.run(&stopping_at(percent)).unwrap_err().kind(),
            ErrorKind::Interrupted
        );
    }
    let other_data = Training::new(&three_classes(91))
        .folder(folder.path())
        .resume(true)
        .run(&runtime(2));
    assert!(other_data.unwrap_err().to_string().contains("other images"));
    let other_rate = training
        .clone()
        .settings(settings("lr=0.5"))
        .run(&runtime(2));
    assert!(
        other_rate
            .unwrap_err()
            .to_string()
            .contains("did not begin with `lr = 0.5`")
    );
    let resumed = training.run(&runtime(2)).unwrap();
    assert!(straight.model.to_bytes().unwrap() == resumed.model.to_bytes().unwrap());
    let losses = |trained: &Trained| {
        trained
            .history
            .iter()
            .map(|epoch| epoch.loss)
            .collect::<Vec<_>>()
    };
    assert_eq!(losses(&straight), losses(&resumed));
}

#[test]
fn a_run_folder_of_version_1_resumes() {
    let data = three_classes(90);
    let folder = tempfile::tempdir().unwrap();
    for name in ["config.toml", "checkpoint.safetensors"] {
        std::fs::copy(
            fixture("stopped-run-v1").join(name),
            folder.path().join(name),
        )
        .unwrap();
    }
    let trained = Training::new(&data)
        .folder(folder.path())
        .resume(true)
        .run(&in_f32())
        .unwrap();
    // The first half of the history can only have come from the file.
    assert_eq!(
        (trained.history.len(), trained.history[0].seconds),
        (20, 0.00170065)
    );
    assert_same_weights(&trained.model, "stopped-run-v1/final.safetensors");
}

/// It pins the streams of the initial weights, the batches, the augmentation and each layer's
/// dropout.
#[test]
fn a_config_of_version_1_repeats_its_run() {
    let stored = Settings::read(fixture("finished-run-v1/config.toml")).unwrap();
    let trained = Training::new(&three_classes(90))
        .settings(stored)
        .run(&in_f32())
        .unwrap();
    assert_same_weights(&trained.model, "finished-run-v1/model.safetensors");
}

fn in_f32() -> Runtime {
    Runtime::new(Some(2), Precision::F32).unwrap()
}

/// Against a model from `tools/make_v1_fixtures.py`. The tolerance is for kernels that round
/// differently, which training amplifies to about 5e-3.
fn assert_same_weights(model: &Model, released: &str) {
    let released = Model::load(fixture(released)).unwrap();
    // Distances are now in the units of held-out images, which scales the last layer.
    let factor = (released.eigenvalues[0] / model.eigenvalues[0]).sqrt() as f32;
    let factors = model::Both {
        discriminant: factor,
        features: 1.0,
    };
    let error = relative_error(
        &model.scaled(&factors).unwrap().branches[0]
            .encoder
            .network
            .weights,
        &released.branches[0].encoder.network.weights,
    );
    assert!(error < 2e-2, "the weights are off by {error}");
}

#[test]
fn a_diverged_run_stops_with_advice_and_keeps_good_weights() {
    let data = three_classes(60);
    let folder = tempfile::tempdir().unwrap();
    let training = Training::new(&data)
        .settings(settings("optimizer=sgd lr=1e30 epochs=20 softmax_weight=0"))
        .folder(folder.path());
    let error = training.run(&runtime(2)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Diverged);
    assert!(
        error.to_string().contains("lower `lr=`")
            && error.to_string().contains("last-good.safetensors"),
        "{error}"
    );
    let model = Model::load(folder.path().join("last-good.safetensors")).unwrap();
    let scores = score::evaluate_all(&model, &data, &runtime(2)).unwrap();
    assert!(scores.metrics.accuracy.unwrap() > 0.5);
}

#[test]
fn data_that_cannot_teach_is_refused_with_the_reason() {
    let refusal = |data: Dataset| {
        Training::new(&data)
            .run(&runtime(1))
            .unwrap_err()
            .to_string()
    };
    assert!(refusal(stripes([0, 1, 2])).contains("every class has one image"));
    assert!(refusal(stripes([1, 1, 1])).contains("only one class"));
    let same = Dataset::from_vectors(1, vec![1.0; 6])
        .unwrap()
        .with_labels(&["a", "b", "a", "b", "a", "b"])
        .unwrap();
    assert!(refusal(same).contains("all the same"));
}

#[test]
fn a_lone_image_and_a_last_batch_of_one_do_no_harm() {
    let data = stripes((0..60).map(|index| index % 2).chain([2]));
    let model = train(&data, "epochs=10 batch_size=12 val_fraction=0").model;
    let scores = score::evaluate_all(&model, &data, &runtime(2));
    let metrics = scores.unwrap().metrics;
    assert_eq!(metrics.count, 61);
    assert_eq!(metrics.left_out_of_retrieval, 1);
    assert_eq!(metrics.accuracy, Some(1.0));
}

#[test]
fn validation_classes_are_matched_by_name() {
    let training =
        Training::new(&three_classes(90)).validation(&stripes((0..30).map(|index| 1 + index % 3)));
    let metrics = training
        .settings(settings("epochs=10"))
        .run(&runtime(2))
        .unwrap()
        .validation
        .unwrap();
    assert_eq!(metrics.unseen_classes, ["3"]);
    assert_eq!(metrics.unseen_count, 10);
    assert_eq!(metrics.accuracy, Some(1.0));
}

#[test]
fn seven_hundred_classes_train_with_a_batch_of_64() {
    let mut rng = Rng::new(0, "classes");
    let values = (0..2100 * 12).map(|at| {
        Rng::new((at / 12 % 700) as u64, "mean")
            .at(at % 12)
            .normal()
            + 0.05 * rng.normal()
    });
    let labels: Vec<String> = (0..2100).map(|row| (row % 700).to_string()).collect();
    let data = Dataset::from_vectors(12, values.collect())
        .unwrap()
        .with_labels(&labels)
        .unwrap();
    let metrics = train(&data, "epochs=2 batch_size=64 val_fraction=0.3")
        .validation
        .unwrap();
    assert!(
        metrics.count == 700 && metrics.accuracy.unwrap() > 0.95,
        "{metrics}"
    );
}

#[test]
fn degenerate_vectors_give_finite_numbers_and_their_labels() {
    let columns: [&[f32]; 3] = [
        &[0.0, 1.0, 1.0],
        &[0.0, 7.0, 1.0, 7.0, 1.0, 7.0],
        &[0.0, 0.0, 1.0, 1.0, 1.0, 1.0],
    ];
    for (values, arch) in columns
        .into_iter()
        .flat_map(|values| [(values, "lda"), (values, "auto")])
    {
        let data = Dataset::from_vectors(values.len() / 3, values.to_vec())
            .unwrap()
            .with_labels(&["0", "1", "1"])
            .unwrap();
        let predictions = train(&data, &format!("arch={arch}"))
            .model
            .predict(&data, &runtime(1))
            .unwrap();
        assert_eq!(
            predictions
                .iter()
                .map(|prediction| prediction.class)
                .collect::<Vec<_>>(),
            [0, 1, 1],
            "{arch}"
        );
        assert!(
            predictions
                .iter()
                .flat_map(|one| one.probabilities.iter().chain(&one.distances))
                .all(|value| value.is_finite())
        );
    }
}

#[test]
fn the_papers_networks_have_their_sizes() {
    let weights = |name| {
        let (architecture, input) = net::Architecture::paper(name).unwrap();
        let network = net::Network::plan(architecture, input, 9).unwrap();
        let first_linear = network
            .slots()
            .find(|slot| slot.role == Role::Linear)
            .unwrap();
        (network.convs().count(), first_linear.shape.clone())
    };
    assert_eq!(
        ["mnist", "cifar10", "stl10"].map(weights),
        [
            (6, vec![1152, 128]),
            (13, vec![512, 512]),
            (13, vec![4608, 512])
        ]
    );
}

#[test]
fn fuzzing_the_model_reader() {
    let data = three_classes(90);
    let runtime = runtime(1);
    let mut small = settings("epochs=1");
    small.arch = Some(fixture("average.toml").display().to_string());
    let model = Training::new(&data)
        .settings(small)
        .run(&runtime)
        .unwrap()
        .model;
    let few = data.subset(&[0, 1]);
    fuzz("model", &[model.to_bytes().unwrap()], |bytes| {
        Model::from_bytes(bytes)
            .and_then(|model| model.predict(&few, &runtime))
            .is_ok()
    });
}
