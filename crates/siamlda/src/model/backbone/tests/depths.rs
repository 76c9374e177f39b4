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
    for backbone in [&backbone, &without_the_key(&backbone)] {
        let features = backbone.features(&images, 1).unwrap();
        assert_close(&features, &oracle("resnet several"));
    }
}

#[test]
fn a_mobilenet_matches_timm() {
    let backbone = open_several(&mobilenet(), (70, 45));
    let images = pattern("images", &[2, 70, 45, 3]);
    for backbone in [&backbone, &without_the_key(&backbone)] {
        let features = backbone.features(&images, 2).unwrap();
        assert_close(&every_32nd(&features), &oracle("mobilenet several"));
    }
}

#[test]
fn a_convolutional_backbone_moves_up_to_the_opset_of_dinov2_but_not_the_reverse() {
    let graph_of = |shapes: Shapes| {
        crate::onnx::Model::from_bytes(open_several(&shapes, (32, 32)).onnx()).unwrap()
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
    let images = pattern("images", &[2, 9, 20, 3]);
    let features = backbone.features(&images, 2).unwrap();
    assert_close(&every_32nd(&features), &oracle("dinov2 several"));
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
    assert_eq!(backbone.features(&[0.5; 48], 1).unwrap().len(), 1536);
}

#[test]
fn the_last_depth_has_no_blocks() {
    let (backbone, _) = open_weights(&tiny_resnet(), (8, 8)).unwrap();
    let stored = serde_json::to_value(backbone.info()).unwrap();
    assert_eq!(stored.get("blocks"), None);
}

#[test]
fn blocks_that_do_not_fit_the_graph_are_a_damaged_file() {
    let changed = |shapes: &Shapes, change: fn(&mut Vec<FeatureBlock>)| {
        let backbone = open_several(shapes, (8, 8));
        let mut info = backbone.info().clone();
        change(&mut info.blocks);
        Backbone::from_parts(info, backbone.onnx().to_vec())
    };
    assert_refused(changed(&tiny_resnet(), Vec::clear), "damaged");
    assert_refused(
        changed(&tiny_resnet(), |blocks| blocks.reverse()),
        "damaged",
    );
    assert_refused(
        changed(&tiny_dinov2(), |blocks| blocks.truncate(2)),
        "damaged",
    );
}
