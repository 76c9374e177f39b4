//! Features of several depths.

use super::*;

pub(super) fn open_several(shapes: &Shapes, size: (usize, usize)) -> Backbone {
    let weights = safetensors(shapes);
    let opened = open_at(hub::WEIGHTS_FILE, &weights, Some(size), Depths::Several);
    opened.unwrap().0
}

fn layout(backbone: &Backbone) -> Vec<String> {
    let blocks = backbone.info().blocks.iter();
    blocks
        .map(|block| format!("{} {:?} {}", block.depth, block.pooling, block.width))
        .collect()
}

fn every_32nd(values: &[f32]) -> Vec<f32> {
    values.iter().copied().step_by(32).collect()
}

#[test]
fn a_resnet_matches_torchvision() {
    let backbone = open_several(&tiny_resnet(), (70, 45));
    assert_eq!(
        layout(&backbone),
        [
            "2 Mean 5", "2 Max 5", "3 Mean 6", "3 Max 6", "4 Mean 7", "4 Max 7"
        ]
    );
    let images = pattern("images", &[2, 70, 45, 3]);
    for backbone in [&backbone, &as_onnx(&backbone, Constants::Compact)] {
        let features = backbone.features(&images, &exact(1)).unwrap();
        assert_close(&features, &oracle("resnet several"));
    }
}

#[test]
fn a_mobilenet_matches_timm() {
    let backbone = open_several(&mobilenet(), (70, 45));
    let images = pattern("images", &[2, 70, 45, 3]);
    for backbone in [&backbone, &as_onnx(&backbone, Constants::Compact)] {
        let features = backbone.features(&images, &exact(2)).unwrap();
        assert_close(&every_32nd(&features), &oracle("mobilenet several"));
    }
}

#[test]
fn a_convolutional_backbone_moves_up_to_the_opset_of_dinov2_but_not_the_reverse() {
    let graph_of = |shapes: Shapes| {
        open_several(&shapes, (32, 32))
            .to_onnx(Constants::Compact)
            .unwrap()
    };
    let splice = |host: Shapes, guest: Shapes| {
        let mut graph = crate::onnx::Graph::around(&graph_of(host));
        let image = graph.input("image", crate::onnx::Element::F32, &[3, 32, 32]);
        graph.splice(graph_of(guest), image).map(drop)
    };
    splice(tiny_dinov2(), tiny_resnet()).unwrap();
    splice(tiny_dinov2(), mobilenet()).unwrap();
    assert_refused(splice(tiny_resnet(), tiny_dinov2()), "opset 20");
}

#[test]
fn dinov2_matches_transformers() {
    let backbone = open_several(&tiny_dinov2(), (9, 20));
    assert_eq!(
        layout(&backbone),
        [
            "2 Token 128",
            "2 Mean 128",
            "2 Max 128",
            "1 Mean 128",
            "1 Max 128"
        ]
    );
    for backbone in [&backbone, &as_onnx(&backbone, Constants::Compact)] {
        let features = backbone.features(&whole_patches(9, 20), &exact(2)).unwrap();
        assert_close(&every_32nd(&features), &oracle("dinov2 several"));
    }
}

#[test]
fn a_wide_dinov2_keeps_the_class_token_and_the_last_mean() {
    let mut shapes = tiny_dinov2();
    shapes.retain(|name, _| !name.starts_with("encoder.layer.1."));
    for size in shapes.values_mut().flatten().filter(|size| **size == 128) {
        *size = 768;
    }
    let backbone = open_several(&shapes, (4, 4));
    assert_eq!(layout(&backbone), ["1 Token 768", "1 Mean 768"]);
    assert_eq!(
        backbone.features(&[0.5; 48], &exact(1)).unwrap().len(),
        1536
    );
}

#[test]
fn one_pass_gives_the_maps_that_the_features_are_pooled_from() {
    for (shapes, depths, expected) in [
        (tiny_dinov2(), [2, 1], [[4, 6, 128], [4, 6, 128]]),
        (tiny_resnet(), [2, 1], [[2, 3, 5], [4, 6, 4]]),
    ] {
        let backbone = open_several(&shapes, (16, 24));
        let images = pattern("images", &[2, 16, 24, 3]);
        let first_channels_maximum = |maps: &[Map<'_>]| {
            assert_eq!([maps[0].shape, maps[1].shape], expected);
            assert_eq!(maps[1].patches.len(), expected[1].iter().product::<usize>());
            let channel = maps[0].patches.iter().step_by(expected[0][2]);
            channel.copied().fold(f32::MIN, f32::max)
        };
        let found = backbone.read_maps(&images, &depths, &exact(2), first_channels_maximum);
        let blocks = backbone.info().blocks.iter();
        let before = blocks.take_while(|block| block.pooling != blocks::BlockPooling::Max);
        let start = before.map(|block| block.width).sum();
        let features = backbone.features(&images, &exact(1)).unwrap();
        let maxima = features
            .into_iter()
            .skip(start)
            .step_by(backbone.info().dim);
        assert_eq!(found.unwrap(), Vec::from_iter(maxima));
        assert_refused(
            backbone.read_maps(&images, &[5], &exact(1), |_| ()),
            "has maps at the depths 1 to",
        );
    }
}

#[test]
fn a_large_image_is_its_tiles_stitched_here_and_in_the_export() {
    // 60 × 23 patches are two tiles of 32 × 23.
    const ROW: usize = 92 * 3;
    let mut shapes = tiny_dinov2();
    shapes.retain(|name, _| !name.starts_with("encoder.layer.1."));
    let large = open_several(&shapes, (240, 92));
    let image = pattern("images", &[1, 240, 92, 3]);
    let runtime = exact(2);
    let tokens = |backbone: &Backbone, images: &[f32]| {
        let read = |maps: &[Map<'_>]| (maps[0].class_token.to_vec(), maps[0].patches.to_vec());
        backbone.read_maps(images, &[1], &runtime, read).unwrap()
    };
    let halves = [&image[..128 * ROW], &image[112 * ROW..]].concat();
    let tiles = tokens(&open_several(&shapes, (128, 92)), &halves);
    let [(top_token, top), (bottom_token, bottom)] = &tiles[..] else {
        panic!("two images give two results");
    };
    let (token, patches) = tokens(&large, &image).remove(0);
    assert!(patches == [&top[..30 * 23 * 128], &bottom[2 * 23 * 128..]].concat());
    let mean = top_token
        .iter()
        .zip(bottom_token)
        .map(|(a, b)| (a + b) / 2.0);
    assert_close(&token, &Vec::from_iter(mean));

    let exported = as_onnx(&large, Constants::Compact).features(&image, &runtime);
    assert_close(
        &exported.unwrap(),
        &large.features(&image, &runtime).unwrap(),
    );
}
