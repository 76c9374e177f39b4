//! Users' own ONNX networks.

use super::*;
use crate::onnx::Attribute;

#[test]
fn any_onnx_output_becomes_one_vector_an_image_at_any_batch_size() {
    // Three images of two pixels. The first has the red values 0 and 3, green 1 and 4, and
    // blue 2 and 5.
    let images: Vec<_> = (0..18).map(|value| value as f32).collect();
    let planes = [0.0, 3.0, 1.0, 4.0, 2.0, 5.0];
    let cases: [(Layers, &[f32]); 5] = [
        (|_, map| map, &[1.5, 2.5, 3.5]),
        (|graph, map| graph.reshape(map, &[0, 3, 2]), &planes[..2]),
        (|graph, map| graph.reshape(map, &[0, 6, 1]), &planes),
        (|graph, map| graph.reshape(map, &[0, 6]), &planes),
        (|graph, map| graph.reshape(map, &[0, 1, 3, 1, 2]), &planes),
    ];
    for (body, first) in cases {
        let expected: Vec<_> = [0.0, 6.0, 12.0]
            .iter()
            .flat_map(|step| first.iter().map(move |v| v + step))
            .collect();
        for batch in [None, Some(1), Some(2)] {
            let (backbone, _) = open("net.onnx", &network(batch, &[3, 1, 2], body), None).unwrap();
            assert_eq!(backbone.info().name, "net.onnx");
            assert_eq!(backbone.features(&images, &exact(2)).unwrap(), expected);
        }
    }
}

#[test]
fn a_batch_that_only_looks_open_runs_one_image_at_a_time() {
    let bodies: [Layers; 3] = [
        |graph, map| graph.reshape(map, &[1, -1]),
        |graph, map| graph.reshape(map, &[1, 2]),
        |graph, map| graph.reshape(map, &[-1]),
    ];
    for body in bodies {
        let (backbone, _) = open("net.onnx", &network(None, &[1, 1, 2], body), None).unwrap();
        assert_eq!(
            backbone.features(&[1.0, 2.0, 3.0, 4.0], &exact(1)).unwrap(),
            [1.0, 2.0, 3.0, 4.0]
        );
        assert_close(
            &[&backbone.info().mean[..], &backbone.info().std[..]].concat(),
            &[0.449, 0.226],
        );
    }
}

#[test]
fn an_onnx_input_size_is_kept_where_it_is_fixed() {
    // Some exporters write an open axis as 0.
    for (declared, asked, used, warns) in [
        ([3, 0, 0], None, (224, 224), false),
        ([0, 0, 0], Some((5, 6)), (5, 6), false),
        ([3, 8, 9], None, (8, 9), false),
        ([3, 8, 0], Some((5, 6)), (8, 6), true),
    ] {
        let (backbone, warnings) =
            open("net.onnx", &network(None, &declared, |_, map| map), asked).unwrap();
        assert_eq!(
            *backbone.info(),
            BackboneInfo::new("net.onnx".into(), used, 3, 3)
        );
        assert_eq!(warnings.contains("fixed input size"), warns);
    }
}

#[test]
fn what_rten_would_run_wrongly_is_refused() {
    fn pool(graph: &mut Graph, map: Value, kernel: i64, stride: i64) -> Value {
        let attributes = [
            ("auto_pad", Attribute::Text("SAME_LOWER")),
            ("kernel_shape", Attribute::Ints(&[kernel; 2])),
            ("strides", Attribute::Ints(&[stride; 2])),
        ];
        graph.node("MaxPool", &[map], &attributes)
    }
    let cubic: Layers = |graph, map| {
        let scales = graph.floats(&[4], &[1.0, 1.0, 2.0, 2.0]);
        let inputs = [map, graph.floats(&[0], &[]), scales];
        graph.node("Resize", &inputs, &[("mode", Attribute::Text("cubic"))])
    };
    let open = |body| open("net.onnx", &network(None, &[3, 4, 4], body), None);
    assert_refused(open(cubic), "net.onnx: has a cubic Resize");
    assert_refused(open(|graph, map| pool(graph, map, 2, 1)), "SAME_LOWER");
    assert_refused(open(|graph, map| pool(graph, map, 3, 2)), "SAME_LOWER");
    open(|graph, map| pool(graph, map, 3, 1)).unwrap();
}

#[test]
fn unusable_onnx_files_are_refused_by_name() {
    let cases: [(&[usize], Layers, &str); 6] = [
        (
            &[8, 8, 3],
            |_, map| map,
            "net.onnx: its input has the channels last",
        ),
        (&[8], |_, map| map, "net.onnx: its input has 2 axes"),
        (
            &[3, 1 << 20, 1 << 20],
            |_, map| map,
            "beyond a backbone's limit",
        ),
        (
            &[3, 2, 2],
            |graph, map| graph.node("Teleport", &[map], &[]),
            "Teleport",
        ),
        (
            &[3, 2, 2],
            |graph, map| graph.reshape(map, &[0, 7]),
            "net.onnx: fails on an input of [1, 3, 2, 2]",
        ),
        (
            &[3, 2, 2],
            |graph, map| graph.reshape(map, &[4, 3]),
            "must start with the batch axis",
        ),
    ];
    for (image, body, reason) in cases {
        assert_refused(open("net.onnx", &network(None, image, body), None), reason);
    }
    assert_refused(
        open("net.pt", b"PK\x03\x04 a checkpoint", None),
        "net.pt: is not an ONNX model",
    );
}

#[test]
fn bad_images_and_damaged_parts_are_errors() {
    let (backbone, _) = open("net.onnx", &network(None, &[1, 1, 2], |_, map| map), None).unwrap();
    assert_refused(
        backbone.features(&[0.0; 3], &exact(1)),
        "not a whole number of 1x2x1 images",
    );
    let mut images = [0.0; 1000];
    images[700] = f32::NAN;
    assert_refused(
        backbone.features(&images, &exact(2)),
        "net.onnx: gave features that are not finite",
    );

    assert_refused(
        stored(&backbone, |info| info["width"] = 3.into()),
        "damaged",
    );
    assert_refused(
        stored(&backbone, |info| info["std"][0] = 0.into()),
        "damaged",
    );
    let cut_short = backbone.to_onnx(Constants::Plain).unwrap().to_bytes()[..50].to_vec();
    assert_refused(
        OnnxNetwork::load(backbone.info(), cut_short).map(drop),
        "is not an ONNX",
    );
    let wrong_dim = stored(&backbone, |info| info["dim"] = usize::MAX.into()).unwrap();
    assert_refused(
        wrong_dim.features(&[0.0; 2], &exact(1)),
        "gave an output of [1, 1]",
    );
}
