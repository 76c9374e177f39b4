//! Eight-bit weights, and backbones that come back from a file.

use serde_json::json;

use super::depths::open_several;
use super::*;

fn rounded_dinov2() -> Backbone {
    let weights = safetensors(&tiny_dinov2());
    let (info, network) =
        from_safetensors(&weights, (12, 12), Depths::Several, &fastest(2)).unwrap();
    Backbone::new(info, network)
}

/// As a share of the length of `expected`.
fn error(found: &[f32], expected: &[f32]) -> f32 {
    assert_eq!(found.len(), expected.len());
    let errors = found.iter().zip(expected).map(|(a, b)| (a - b).powi(2));
    (errors.sum::<f32>() / expected.iter().map(|value| value * value).sum::<f32>()).sqrt()
}

#[test]
fn eight_bits_are_small_and_near_the_exact_weights() {
    let rounded = rounded_dinov2();
    let unrounded = open_several(&tiny_dinov2(), (12, 12));
    let images = pattern("images", &[3, 12, 12, 3]);
    let expected = unrounded.features(&images, &exact(1)).unwrap();
    for runtime in [exact(1), fastest(2)] {
        let error = error(&rounded.features(&images, &runtime).unwrap(), &expected);
        assert!(error > 0.0 && error < 0.05, "{error}");
    }
    let stored_size = |backbone: &Backbone| backbone.identity().unwrap().len();
    assert!(3 * stored_size(&rounded) < stored_size(&unrounded));
    let export_size = |backbone: &Backbone| {
        backbone
            .to_onnx(Constants::Compact)
            .unwrap()
            .to_bytes()
            .len()
    };
    assert!(3 * export_size(&rounded) < export_size(&unrounded));
}

#[test]
fn both_exports_of_eight_bits_give_our_features() {
    let rounded = rounded_dinov2();
    let images = pattern("images", &[3, 12, 12, 3]);
    let expected = rounded.features(&images, &exact(1)).unwrap();
    for constants in [Constants::Compact, Constants::Plain] {
        let found = as_onnx(&rounded, constants).features(&images, &exact(1));
        assert!(error(&found.unwrap(), &expected) < 1e-4);
    }
}

#[test]
fn neither_threads_nor_company_nor_storing_change_a_bit() {
    let open = |shapes| open_several(&shapes, (12, 12));
    for backbone in [open(tiny_resnet()), open(tiny_dinov2()), rounded_dinov2()] {
        let stored = stored(&backbone, |_| ()).unwrap();
        let images = pattern("images", &[33, 12, 12, 3]);
        let features = backbone.features(&images, &fastest(1)).unwrap();
        for threads in [2, 7] {
            assert!(stored.features(&images, &fastest(threads)).unwrap() == features);
        }
        let alone = backbone.features(&images[32 * 432..], &fastest(2)).unwrap();
        assert!(!alone.is_empty() && features.ends_with(&alone));
        assert!(backbone.features(&[], &fastest(2)).unwrap().is_empty());
    }
}

#[test]
fn a_description_that_does_not_fit_the_tensors_is_refused() {
    let resnet = open_several(&tiny_resnet(), (12, 12));
    let dinov2 = rounded_dinov2();
    for (backbone, place, value) in [
        (&resnet, "/blocks", json!([])),
        (&resnet, "/blocks/0/depth", json!(0)),
        (&resnet, "/blocks/0/depth", json!(3)),
        (&resnet, "/blocks/0/depth", json!(9)),
        (&resnet, "/blocks/0/pooling", json!("token")),
        (&resnet, "/layers/convolutional/resnet/stem", json!(0)),
        (
            &resnet,
            "/layers/convolutional/resnet/stem",
            json!(usize::MAX),
        ),
        (&resnet, "/layers/convolutional/resnet/stages/1", json!([])),
        (&dinov2, "/height", json!(13)),
        (&dinov2, "/height", json!(16)),
        (&dinov2, "/blocks/0/depth", json!(3)),
        (&dinov2, "/layers/transformer/patch", json!(0)),
        (&dinov2, "/layers/transformer/patch", json!(usize::MAX)),
        (&dinov2, "/layers/transformer/tile", json!([0, 3])),
        (&dinov2, "/layers/transformer/tile", json!([1, 9])),
        (&dinov2, "/layers/transformer/hidden", json!(usize::MAX)),
        (&dinov2, "/layers/transformer/layers", json!(usize::MAX)),
        (&dinov2, "/layers/transformer/rounded", json!(false)),
    ] {
        let changed = stored(backbone, |info| *info.pointer_mut(place).unwrap() = value);
        assert_refused(changed, "the stored backbone");
    }
}

#[test]
fn a_patch_layers_scores_survive_storing_and_the_export() {
    let bare = open_several(&tiny_dinov2(), (12, 12));
    let [_, _, width] = bare.shape_of_patches().unwrap();
    let plan = PatchPlan {
        classes: vec!["dent".into(), "good".into()],
        best: 2,
    };
    let weights = pattern("patch layer", &[2, width]);
    let backbone = bare.with_patch_layer(Some(PatchLayer { plan, weights }));
    let scores_of = |backbone: &Backbone| {
        let images = pattern("images", &[3, 12, 12, 3]);
        let features = backbone.features(&images, &exact(1)).unwrap();
        let rows = features.chunks(bare.info.dim + 2);
        Vec::from_iter(rows.flat_map(|row| &row[bare.info.dim..]).copied())
    };
    let expected = scores_of(&backbone);
    assert_eq!(expected.len(), 6);
    assert_eq!(scores_of(&stored(&backbone, |_| ()).unwrap()), expected);
    let exported = scores_of(&as_onnx(&backbone, Constants::Plain));
    assert!(error(&exported, &expected) < 1e-4);
}
