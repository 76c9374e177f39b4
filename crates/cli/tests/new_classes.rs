//! Classes that training never saw: the descriptor that is chosen for them, and enrolling.

mod desk;
mod stand_ins;

use std::fs;

use crate::desk::Desk;

const CLASSES: u32 = 30;
const EACH: u32 = 6;

/// Noisy pictures in `train/` and, of other classes, in `new/`. Each class has its own two colours,
/// unless the labels are to `mean_nothing`.
fn with_many_classes(mean_nothing: bool) -> Desk {
    let desk = Desk::new();
    stand_ins::write(&desk.path("networks"));
    let mut state = 1_u32;
    let mut below = |limit: u32| {
        // The generator of Numerical Recipes.
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        (state >> 16) % limit
    };
    for class in 0..CLASSES + 10 {
        let split = if class < CLASSES { "train" } else { "new" };
        let folder = desk.path(&format!("{split}/c{class}"));
        fs::create_dir_all(&folder).unwrap();
        let colours = [0; 6].map(|_| if mean_nothing { 80 } else { below(160) });
        for index in 0..EACH {
            let colours = colours.map(|value| value + below(30));
            let image = image::RgbImage::from_fn(48, 48, |x, _| {
                let first = 3 * usize::from(x < 24);
                image::Rgb([0, 1, 2].map(|at| (colours[first + at] + below(60)) as u8))
            });
            image.save(folder.join(format!("{index}.png"))).unwrap();
        }
    }
    desk
}

/// What the run says as it goes.
fn train(desk: &Desk, flags: &str) -> String {
    let mut command = desk.command(&format!("train train --group none --out run {flags}"));
    let output = command.env("SIAMLDA_BACKBONES", "networks").output();
    let output = output.unwrap();
    let said = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(output.status.success(), "{said}");
    said
}

const FROZEN: &str = "--backbone dinov2-small --img-size 28 --arch lda";

#[test]
fn eval_scores_the_chosen_descriptor_which_embed_gives() {
    let desk = with_many_classes(false);
    assert!(train(&desk, FROZEN).contains("(the bare backbone: "));
    let info = desk.json("info run --json");
    assert_eq!(info["embedding_space"], info["pair_space"]);
    assert_eq!(info["false_reject_rate"], 0.05);

    desk.ok("embed run new --out new.npy");
    let bytes = desk.bytes("new.npy");
    let values = bytes[128..].as_chunks().0.iter().copied();
    let values: Vec<f32> = values.map(f32::from_le_bytes).collect();
    let labels = desk.rows("new.paths.csv");
    let rows: Vec<&[f32]> = values.chunks(values.len() / labels.len()).collect();
    let finds_its_class = |&query: &usize| {
        let distance = |row: usize| -> f32 {
            let pairs = rows[row].iter().zip(rows[query]);
            pairs.map(|(a, b)| (a - b).powi(2)).sum()
        };
        let others = (0..rows.len()).filter(|&row| row != query);
        let nearest = others.min_by(|&a, &b| distance(a).total_cmp(&distance(b)));
        labels[nearest.unwrap()]["label"] == labels[query]["label"]
    };
    let share = (0..rows.len()).filter(finds_its_class).count() as f64 / rows.len() as f64;
    let scores = desk.json("eval run new --group none --json");
    assert!(share > 0.5 && scores["precision_at_1"] == share, "{share}");

    let bare = desk.json("eval networks/dinov2-small new --img-size 28 --group none --json");
    assert!(bare["accuracy"].is_null() && bare["class_recall_at_5"].as_f64() > Some(0.6));

    train(&desk, &format!("{FROZEN} --dim 3 --force"));
    assert_eq!(
        desk.json("info run --json")["embedding_space"],
        "discriminant"
    );
}

#[test]
fn a_flag_that_is_no_better_than_chance_is_given_only_on_request() {
    let desk = with_many_classes(true);
    assert!(train(&desk, FROZEN).contains("is about chance"));
    let flag = |flags: &str| {
        desk.json(&format!("predict run new/c30/0.png {flags}"))["is_unknown"].clone()
    };
    assert!(flag("--json").is_null());
    assert!(flag("--json --false-reject-rate 0.1").is_boolean());
}
