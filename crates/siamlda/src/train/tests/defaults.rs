//! With no setting changed, a run gives the right model and an honest score.

use super::*;

/// Colour pictures of 20×20 in two classes. Each shows a wedge that points the way of its label, or
/// else any way, at a random place if it `moves`.
fn wedges(count: usize, points_its_way: bool, moves: bool, seed: u64) -> Dataset {
    let mut rng = Rng::new(seed, "wedges");
    let mut images = Vec::new();
    for index in 0..count {
        let points_left = if points_its_way {
            index % 2
        } else {
            rng.below(2)
        } == 0;
        let [top, left] = [0; 2].map(|_| if moves { 1 + rng.below(9) } else { 5 });
        let mut pixels: Vec<u8> = (0..20 * 20 * 3).map(|_| rng.below(40) as u8).collect();
        for (row, column) in (0..100).map(|at: usize| (at / 10, at % 10)) {
            let from_tip = if points_left { column } else { 9 - column };
            if (2 * row).abs_diff(9) <= from_tip {
                pixels[3 * ((top + row) * 20 + left + column)..][..3].fill(200);
            }
        }
        images.push(Image::from_u8(20, 20, 3, pixels).unwrap());
    }
    let labels: Vec<_> = (0..count)
        .map(|index| ["left", "right"][index % 2])
        .collect();
    let data = Dataset::from_images(images).with_labels(&labels).unwrap();
    // Each is a picture of its own, however alike they look.
    let groups: Vec<String> = (0..count).map(|index| index.to_string()).collect();
    data.with_groups(&groups).unwrap()
}

#[test]
fn flips_are_off_only_where_one_class_mirrors_another() {
    for seed in 0..3 {
        for (points_its_way, moves) in [(true, false), (true, true), (false, false), (false, true)]
        {
            let job = job_of(&wedges(40, points_its_way, moves, seed), None, settings(""));
            let augment = job.without_harmful_flips(&Silent).unwrap();
            assert_eq!(augment.flips, !points_its_way, "{seed}, moves: {moves}");
        }
    }
    let model = train(&wedges(40, true, false, 0), "epochs=20").model;
    let metrics = model.evaluate(&wedges(40, true, false, 1), &runtime(2));
    assert_eq!(metrics.unwrap().accuracy, Some(1.0));
}

#[test]
fn copies_of_training_images_are_in_no_score() {
    let all = three_classes(90);
    let rows: Vec<usize> = (0..90).chain(0..12).chain(12..18).collect();
    let data = all.subset(&rows).with_splits(|at| match at {
        ..60 => Some(Split::Train),
        60..75 | 102.. => Some(Split::Val),
        _ => Some(Split::Test),
    });
    let trained = train(&data, "arch=lda");
    let counts = [trained.validation, trained.test].map(|metrics| metrics.unwrap().count);
    assert_eq!(counts, [15, 15]);
}

#[test]
fn cross_validation_scores_nothing_that_the_earlier_model_learnt_from() {
    let folder = tempfile::tempdir().unwrap();
    let all = three_classes(90);
    let old = all.subset(&Vec::from_iter(0..60));
    let first = Training::new(&old).settings(settings("epochs=1 val_fraction=0"));
    first.folder(folder.path()).run(&runtime(2)).unwrap();
    let mut further = settings("epochs=1");
    further.init = Some(folder.path().display().to_string());
    let validate = |data| {
        let validation = CrossValidation::new(data).settings(further.clone());
        validation.folds(2).run(&runtime(2))
    };
    let names = validate(&all)
        .unwrap()
        .predictions
        .into_iter()
        .map(|it| it.name);
    assert!(names.eq((60..90).map(|row| all.name(row))));
    let refusal = validate(&old).unwrap_err().to_string();
    assert!(refusal.contains("learnt from all of these"), "{refusal}");
}

#[test]
fn resuming_refuses_another_earlier_model() {
    let [earlier, folder] = [0; 2].map(|_| tempfile::tempdir().unwrap());
    let data = three_classes(60);
    let make_earlier = |seed: u64| {
        let pairs = format!("epochs=1 val_fraction=0 seed={seed}");
        let training = Training::new(&data).settings(settings(&pairs)).force(true);
        training.folder(earlier.path()).run(&runtime(2)).unwrap();
    };
    make_earlier(0);
    let mut further = settings("epochs=10");
    further.init = Some(earlier.path().display().to_string());
    let training = Training::new(&data).settings(further);
    let training = training.folder(folder.path()).resume(true);
    training.run(&stopping_at(50)).unwrap_err();
    make_earlier(1);
    let refusal = training.run(&runtime(2)).unwrap_err().to_string();
    assert!(refusal.contains("other weights"), "{refusal}");
}

#[test]
fn a_sweep_trains_again_what_would_now_be_trained_otherwise() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    let grid = format!("[base]\nepochs = 1\narch = {:?}", path("net.toml"));
    std::fs::write(path("grid.toml"), grid).unwrap();
    let sweep_with = |channels: usize| {
        let network = format!("conv = [{{ channels = {channels} }}]");
        std::fs::write(path("net.toml"), network).unwrap();
        let grid = Grid::read(path("grid.toml")).unwrap();
        Sweep::new(&three_classes(60), grid, path("sweep"))
    };
    sweep_with(4).run(&runtime(2)).unwrap();
    assert_eq!(sweep_with(4).estimate(&runtime(2)).unwrap(), 0.0);
    sweep_with(12).run(&runtime(2)).unwrap();
    let record = std::fs::read_dir(path("sweep/cells"))
        .unwrap()
        .next()
        .unwrap();
    let text = std::fs::read_to_string(record.unwrap().path()).unwrap();
    assert!(text.contains("channels = 12") && !text.contains("channels = 4"));
}
