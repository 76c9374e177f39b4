//! Networks with made-up weights that stand in for the named ones, so that no test downloads.

// Each test file uses its own part of this.
#![allow(dead_code)]

use std::fs;
use std::path::Path;

use serde_json::{Map, Value, json};

/// Fills a folder for `SIAMLDA_BACKBONES` to name. MobileNetV4 has its real layers, so it can be
/// fine-tuned too. The other two are tiny.
pub fn write(folder: &Path) {
    mobilenet().save(&folder.join("mobilenetv4-small"));
    resnet(0).save(&folder.join("resnet18"));
    dinov2(14).save(&folder.join("dinov2-small"));
}

/// The content of a safetensors file.
#[derive(Default)]
pub struct Weights {
    header: Map<String, Value>,
    data: Vec<u8>,
    random_state: u32,
}

impl Weights {
    pub fn save(&self, folder: &Path) {
        let header = serde_json::to_vec(&self.header).unwrap();
        let length = (header.len() as u64).to_le_bytes();
        let content = [&length[..], &header, &self.data].concat();
        fs::create_dir_all(folder).unwrap();
        fs::write(folder.join("model.safetensors"), content).unwrap();
    }

    /// Values that lie evenly within `spread` of `centre`.
    fn add(&mut self, name: &str, shape: &[usize], centre: f32, spread: f32) {
        let mut state = self.random_state;
        self.add_values(name, shape, |_| {
            // The generator of Numerical Recipes.
            state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            centre + spread * (state.cast_signed() as f32 / i32::MAX as f32)
        });
        self.random_state = state;
    }

    /// `value` is given consecutive numbers, which differ from tensor to tensor.
    fn add_values(&mut self, name: &str, shape: &[usize], value: impl FnMut(usize) -> f32) {
        let start = self.data.len();
        let values = (start..).take(shape.iter().product()).map(value);
        self.data.extend(values.flat_map(f32::to_le_bytes));
        let offsets = [start, self.data.len()];
        let entry = json!({"dtype": "F32", "shape": shape, "data_offsets": offsets});
        self.header.insert(name.into(), entry);
    }

    /// Weights that about keep the size of the values.
    fn add_weight(&mut self, layer: &str, shape: &[usize]) {
        let inputs: usize = shape[1..].iter().product();
        let spread = (4.0 / inputs as f32).sqrt();
        self.add(&format!("{layer}.weight"), shape, 0.0, spread);
    }

    fn add_linear(&mut self, layer: &str, shape: &[usize]) {
        self.add_weight(layer, shape);
        self.add(&format!("{layer}.bias"), &shape[..1], 0.0, 0.1);
    }

    fn add_norm(&mut self, layer: &str, width: usize) {
        self.add(&format!("{layer}.weight"), &[width], 1.0, 0.1);
        self.add(&format!("{layer}.bias"), &[width], 0.2, 0.1);
    }

    fn add_conv(&mut self, [conv, norm]: [&str; 2], [outputs, inputs, kernel]: [usize; 3]) {
        self.add_weight(conv, &[outputs, inputs, kernel, kernel]);
        self.add_norm(norm, outputs);
        self.add(&format!("{norm}.running_mean"), &[outputs], 0.0, 0.0);
        self.add(&format!("{norm}.running_var"), &[outputs], 1.0, 0.0);
    }
}

/// A ResNet-10 with four channels. Its weights lean to the positive, so that no channel is dead.
pub fn resnet(seed: usize) -> Weights {
    let mut weights = Weights::default();
    let mut add = |prefix: &str, [conv, norm]: [&str; 2], inputs, kernel| {
        let noise = |at: usize| ((at * at * 31 + seed) % 1009) as f32 / 504.0 - 0.9;
        let name = format!("{prefix}{conv}.weight");
        weights.add_values(&name, &[4, inputs, kernel, kernel], |at| {
            noise(at) / kernel as f32
        });
        for (part, value) in [
            ("weight", 1.0),
            ("bias", 0.5),
            ("running_mean", 0.0),
            ("running_var", 1.0),
        ] {
            weights.add_values(&format!("{prefix}{norm}.{part}"), &[4], |_| value);
        }
    };
    add("", ["conv1", "bn1"], 3, 7);
    for stage in 1..=4 {
        let block = format!("layer{stage}.0.");
        add(&block, ["conv1", "bn1"], 4, 3);
        add(&block, ["conv2", "bn2"], 4, 3);
        if stage > 1 {
            add(&block, ["downsample.0", "downsample.1"], 4, 1);
        }
    }
    weights
}

/// Two layers with one head, for patches of `patch` pixels a side.
pub fn dinov2(patch: usize) -> Weights {
    const WIDTH: usize = 64;
    let mut weights = Weights::default();
    weights.add("embeddings.cls_token", &[1, 1, WIDTH], 0.0, 0.1);
    weights.add("embeddings.position_embeddings", &[1, 10, WIDTH], 0.0, 0.1);
    let projection = "embeddings.patch_embeddings.projection";
    weights.add_linear(projection, &[WIDTH, 3, patch, patch]);
    weights.add_norm("layernorm", WIDTH);
    for layer in 0..2 {
        let name = |part: &str| format!("encoder.layer.{layer}.{part}");
        for part in ["q_proj", "k_proj", "v_proj", "o_proj"] {
            weights.add_linear(&name(&format!("attention.{part}")), &[WIDTH, WIDTH]);
        }
        for nth in 1..=2 {
            weights.add_norm(&name(&format!("norm{nth}")), WIDTH);
            weights.add_linear(&name(&format!("mlp.fc{nth}")), &[WIDTH, WIDTH]);
            let scale = name(&format!("layer_scale{nth}.lambda1"));
            weights.add(&scale, &[WIDTH], 0.5, 0.1);
        }
    }
    weights
}

fn mobilenet() -> Weights {
    let mut weights = Weights::default();
    weights.add_conv(["conv_stem", "bn1"], [32, 3, 3]);
    weights.add_conv(["conv_head", "norm_head"], [1280, 960, 1]);
    for (block, shape) in [
        ("0.0", [32, 32, 3]),
        ("0.1", [32, 32, 1]),
        ("1.0", [96, 32, 3]),
        ("1.1", [64, 96, 1]),
        ("4.0", [960, 128, 1]),
    ] {
        let [conv, norm] = ["conv", "bn1"].map(|part| format!("blocks.{block}.{part}"));
        weights.add_conv([&conv, &norm], shape);
    }
    // Each block's two depthwise kernels (zero for none) and its hidden channels.
    let third = [
        (5, 5, 192),
        (0, 3, 192),
        (0, 3, 192),
        (0, 3, 192),
        (0, 3, 192),
        (3, 0, 384),
    ];
    let fourth = [
        (3, 3, 576),
        (5, 5, 512),
        (0, 5, 512),
        (0, 5, 384),
        (0, 3, 512),
        (0, 3, 512),
    ];
    let mut inputs = 64;
    for (stage, blocks, outputs) in [(2, third, 96), (3, fourth, 128)] {
        for (index, (start, middle, hidden)) in blocks.into_iter().enumerate() {
            for (layer, shape) in [
                ("dw_start", [inputs, 1, start]),
                ("pw_exp", [hidden, inputs, 1]),
                ("dw_mid", [hidden, 1, middle]),
                ("pw_proj", [outputs, hidden, 1]),
            ] {
                let name = |part| format!("blocks.{stage}.{index}.{layer}.{part}");
                if shape[2] > 0 {
                    weights.add_conv([&name("conv"), &name("bn")], shape);
                }
            }
            inputs = outputs;
        }
    }
    weights
}
