//! A user's own ONNX network as a backbone.

use super::runtime::Runtime;
use super::{BackboneInfo, DEFAULT_SIZE, check_input_shape};
use crate::base::error::ensure;
use crate::onnx::{Graph, Model};
use crate::{Error, Monitor, Result};

/// Finds out by a trial run what the network gives, and wraps it so that it gives one vector an image.
pub(super) fn wrap(
    model: Model,
    name: &str,
    size: Option<(usize, usize)>,
    monitor: &dyn Monitor,
) -> Result<(BackboneInfo, Vec<u8>)> {
    let image @ [channels, height, width] = image_shape(&model, size)?;
    check_input_shape([model.fixed_batch().unwrap_or(1), channels, height, width])?;
    if size.is_some_and(|size| size != (height, width)) {
        monitor.warn(format!(
            "{name} has a fixed input size, so images are resized to {height}x{width}"
        ));
    }
    if model.has_node("Resize", "mode", "cubic") {
        monitor.warn(format!(
            "{name} has a cubic Resize, which runs as a linear one here, so its features will differ a little from \
             other runtimes'; if it resizes a position table, store the resized table in the network instead"
        ));
    }
    let (fixed_batch, axes) = try_out(&model, image)?;

    let dim = match axes[..] {
        [channels, _, _] => channels,
        [_, token_width] if token_width > 1 => token_width,
        _ => axes.iter().product(),
    };
    ensure!(
        dim > 0,
        "its first output is empty for images of {height}x{width}; choose a larger size"
    );
    let info = BackboneInfo::new(name.into(), (height, width), channels, dim);
    let mut graph = Graph::around(&model).with_batch(fixed_batch);
    let input = info.input(&mut graph);
    let output = graph.splice(model, input)?;
    let pooled = match axes[..] {
        [_, _, _] => graph.node("GlobalAveragePool", &[output], &[]),
        [_, token_width] if token_width > 1 => graph.select(output, 1, 0),
        _ => output,
    };
    let features = graph.reshape(pooled, &[-1, dim as i64]);
    info.finish(graph, features)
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

/// The batch size that the model insists on, if any, and the shape of its output for one image.
fn try_out(
    model: &Model,
    [channels, height, width]: [usize; 3],
) -> Result<(Option<usize>, Vec<usize>)> {
    let runtime = Runtime::load(model.to_bytes())?;
    let run = |batch| runtime.output_shape([batch, channels, height, width]);
    let batch = model.fixed_batch().unwrap_or(1);
    let shape = run(batch)?;
    let axes = match shape[..] {
        [rows, ref axes @ ..] if rows == batch => axes.to_vec(),
        // A final `squeeze()` also drops a batch of one.
        [_] if batch == 1 => shape.clone(),
        _ => {
            return Err(Error::invalid(format_args!(
                "its first output, {shape:?}, must start with the batch axis"
            )));
        }
    };
    // Exports often declare an open batch and yet have their example's batch of one built into a reshape.
    let takes_batches =
        model.fixed_batch().is_none() && run(2).is_ok_and(|pair| pair[0] == 2 && pair[1..] == axes);
    Ok(((!takes_batches).then_some(batch), axes))
}
