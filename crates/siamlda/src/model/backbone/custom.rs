//! A user's own ONNX network as a backbone.

use super::info::{BackboneInfo, check_input_shape};
use super::{DEFAULT_SIZE, Kind, OnnxNetwork};
use crate::base::error::ensure;
use crate::onnx::{Graph, Model, Session, ThreadPool};
use crate::{Error, Monitor, Result};

/// How a network's output for one image becomes a vector.
enum Pooling {
    /// The mean of each channel of a feature map.
    Average,
    /// A transformer's class token.
    FirstToken,
    Flatten,
}

/// What a trial run shows of a network.
struct Trial {
    /// The batch size that it insists on, if any.
    fixed_batch: Option<usize>,
    /// Its first output's shape, without the batch axis.
    output_shape: Vec<usize>,
}

/// Finds out by a trial run what the network gives, and wraps it so that it gives one vector an
/// image.
pub(super) fn wrap(
    model: Model,
    name: &str,
    size: Option<(usize, usize)>,
    monitor: &dyn Monitor,
) -> Result<(BackboneInfo, Kind)> {
    let [channels, height, width] = image_shape(&model, size)?;
    check_input_shape([model.fixed_batch().unwrap_or(1), channels, height, width])?;
    if size.is_some_and(|size| size != (height, width)) {
        monitor.warn(format!(
            "{name} has a fixed input size, so images are resized to {height}x{width}"
        ));
    }
    let trial = try_out(&model, [channels, height, width])?;

    let (pooling, dim) = match trial.output_shape[..] {
        [map_channels, _, _] => (Pooling::Average, map_channels),
        [_, token_width] if token_width > 1 => (Pooling::FirstToken, token_width),
        _ => (Pooling::Flatten, trial.output_shape.iter().product()),
    };
    ensure!(
        dim > 0,
        "its first output is empty for images of {height}x{width}; choose a larger size"
    );
    let info = BackboneInfo::new(name.into(), (height, width), channels, dim);
    let mut graph = Graph::around(&model).with_batch(trial.fixed_batch);
    let input = info.declare_input(&mut graph);
    let output = graph.splice(model, input)?;
    let pooled = match pooling {
        Pooling::Average => graph.node("GlobalAveragePool", &[output], &[]),
        Pooling::FirstToken => graph.select(output, 1, 0),
        Pooling::Flatten => output,
    };
    let features = graph.reshape(pooled, &[-1, dim as i64]);
    let network = OnnxNetwork::load(&info, info.finish(graph, features)?)?;
    Ok((info, Kind::Onnx(network.into())))
}

/// Channels, height and width: what the model fixes, or else what was asked for.
fn image_shape(model: &Model, size: Option<(usize, usize)>) -> Result<[usize; 3]> {
    let (asked_height, asked_width) = size.unwrap_or(DEFAULT_SIZE);
    let wrong_input = |cause| {
        Error::invalid(format_args!(
            "{cause}; export it for batch x channels x height x width"
        ))
    };
    match model.input_shape()[..] {
        [] => Ok([3, asked_height, asked_width]),
        // No image has five channels or more and a width of one or three pixels.
        [_, None | Some(5..), _, Some(1 | 3)] => {
            Err(wrong_input("its input has the channels last".into()))
        }
        [_, channels, height, width] => Ok([
            channels.unwrap_or(3),
            height.unwrap_or(asked_height),
            width.unwrap_or(asked_width),
        ]),
        ref axes => Err(wrong_input(format!("its input has {} axes", axes.len()))),
    }
}

/// Runs the model on blank images, because the shapes that a file declares are often wrong.
fn try_out(model: &Model, [channels, height, width]: [usize; 3]) -> Result<Trial> {
    let session = Session::load(model.to_bytes())?;
    let pool = ThreadPool::new(1);
    let shape_for = |batch| -> Result<Vec<usize>> {
        let input_shape = [batch, channels, height, width];
        let blank = vec![0.0; input_shape.iter().product()];
        Ok(session.run(input_shape, &blank, &pool)?.shape)
    };
    let batch = model.fixed_batch().unwrap_or(1);
    let shape = shape_for(batch)?;
    let output_shape = match shape[..] {
        [rows, ref axes @ ..] if rows == batch => axes.to_vec(),
        // A final `squeeze()` also drops a batch of one.
        [_] if batch == 1 => shape.clone(),
        _ => {
            return Err(Error::invalid(format_args!(
                "its first output, {shape:?}, must start with the batch axis"
            )));
        }
    };
    // Exports often declare an open batch and yet have their example's batch of one built into a
    // reshape.
    let is_two_outputs = |shape: Vec<usize>| shape[0] == 2 && shape[1..] == output_shape;
    let takes_any_batch = model.fixed_batch().is_none() && shape_for(2).is_ok_and(is_two_outputs);
    Ok(Trial {
        fixed_batch: if takes_any_batch { None } else { Some(batch) },
        output_shape,
    })
}
