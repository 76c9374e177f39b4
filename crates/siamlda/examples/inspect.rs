//! An inspection line with frames from memory: train on two kinds of part, notice a third, and enrol it.
//!
//! `cargo run --release --example inspect`

use siamlda::{Dataset, Enrollment, Image, Precision, Result, Runtime, Settings, Training};

const SIDE: usize = 12;

/// Stands in for a camera.
struct Camera {
    noise: u32,
}

impl Camera {
    fn frames(&mut self, kinds: &[&str], each: usize) -> Result<Dataset> {
        let labels = kinds.repeat(each);
        let images = labels
            .iter()
            .map(|kind| self.frame(kind))
            .collect::<Result<_>>()?;
        Dataset::from_images(images).with_labels(&labels)
    }

    fn frame(&mut self, kind: &str) -> Result<Image> {
        let pixels = (0..SIDE * SIDE).map(|at| {
            self.noise = self
                .noise
                .wrapping_mul(1_664_525)
                .wrapping_add(1_013_904_223);
            let marked =
                (kind == "scratch" && at / SIDE == 5) || (kind == "crack" && at % SIDE / 3 == 1);
            (self.noise >> 27) as u8 + if marked { 200 } else { 80 }
        });
        Image::from_u8(SIDE, SIDE, 1, pixels.collect())
    }
}

fn main() -> Result<()> {
    let (runtime, mut camera) = (Runtime::new(None, Precision::Auto)?, Camera { noise: 1 });
    let mut settings = Settings::default();
    settings.epochs = Some(4);
    let model = Training::new(&camera.frames(&["good", "scratch"], 150)?)
        .settings(settings)
        .run(&runtime)?
        .model;

    let cracks = camera.frames(&["crack"], 20)?;
    let flagged = model
        .predict(&cracks, &runtime)?
        .iter()
        .filter(|one| one.is_unknown == Some(true))
        .count();
    println!("{flagged} of {} cracks are unknown", cracks.len());

    let kinds = ["good", "scratch", "crack"];
    let model = model.enroll(&camera.frames(&["crack"], 5)?, Enrollment::New, &runtime)?;
    let model = model.calibrate(&camera.frames(&kinds, 50)?, Default::default(), &runtime)?;
    println!(
        "accuracy with cracks enrolled: {:?}",
        model
            .evaluate(&camera.frames(&kinds, 50)?, &runtime)?
            .accuracy
    );

    let verdicts = model.verify(
        &camera.frames(&["good"], 1)?,
        &camera.frames(&kinds, 1)?,
        &runtime,
    )?;
    for (kind, verdict) in kinds.iter().zip(verdicts) {
        println!(
            "good against {kind}: distance {:.1}, same: {:?}",
            verdict.distance, verdict.same
        );
    }
    Ok(())
}
