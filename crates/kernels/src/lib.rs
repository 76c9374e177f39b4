//! The CPU kernels of siamlda: the passes of one block, which is a 3×3 convolution, batch norm, an
//! activation function, dropout and pooling; and the forward pass of a vision [`transformer`].
//!
//! Only a convolution's raw output is ever stored. The layers after it are a description, an
//! [`Activation`], which the next pass evaluates as it reads. Every sum has an order that depends
//! on the shapes alone, so the number of threads never changes a result. Work runs on the caller's
//! rayon pool.

mod backend;
mod block;
mod buffer;
mod graph;
mod maps;
mod reference;
pub mod transformer;
mod vector;
mod view;

pub use backend::{Backend, Integers};
pub use block::{Activation, ChannelSums, Dropout, Filter, FilterUse, Function, Gradient, Input};
pub use buffer::ask_for_huge_pages;
pub use graph::{Backward, Convolution, GraphFilter, GraphKernels, Window, Written};
pub use maps::{Maps, Shape};
use transformer::Transformer;
pub use view::{Products, View};

/// One implementation of every pass.
///
/// Weights are laid out `[ky][kx][input][output]`, and plain f32 maps `[image][y][x][channel]`.
pub trait Kernels: GraphKernels + Send {
    /// Prepares `weights` for one use.
    fn pack(
        &mut self,
        weights: &[f32],
        inputs: usize,
        outputs: usize,
        purpose: FilterUse,
        filter: &mut Filter,
    );

    /// `raw = input ∗ filter`, with padding 1. `sums` gets Σ raw and Σ raw².
    fn forward(
        &mut self,
        input: Input<'_>,
        filter: &Filter,
        raw: &mut Maps,
        sums: &mut ChannelSums,
    );

    /// Carries `gradient` back through the convolution and then through the activation `below` it.
    ///
    /// `out` gets g, the gradient of that block's normalised values, and `sums` gets Σ g and
    /// Σ g·raw.
    fn backward_input(
        &mut self,
        gradient: Gradient<'_>,
        filter: &Filter,
        below: Activation<'_>,
        out: &mut Maps,
        sums: &mut ChannelSums,
    );

    /// Writes the gradient of the convolution's weights.
    fn backward_weights(&mut self, input: Input<'_>, gradient: Gradient<'_>, out: &mut [f32]);

    /// Writes the values of `activation` as plain f32.
    fn activate(&mut self, activation: Activation<'_>, out: &mut [f32]);

    /// The second half of [`Kernels::backward_input`], from the plain f32 gradient of the
    /// activation's values.
    fn activate_backward(
        &mut self,
        activation: Activation<'_>,
        gradient: &[f32],
        out: &mut Maps,
        sums: &mut ChannelSums,
    );

    /// `out = left · right`, row-major.
    fn matmul(&mut self, left: View<'_>, right: View<'_>, products: Products, out: &mut [f32]);

    /// [`Kernels::matmul`] for a product that is known to be symmetric, such as `XᵀX`. Only about
    /// half of it is computed, and the rest is mirrored.
    fn symmetric_matmul(
        &mut self,
        left: View<'_>,
        right: View<'_>,
        products: Products,
        out: &mut [f32],
    ) {
        self.matmul(left, right, products, out);
    }

    /// `out = keep · out + left · right`.
    fn add_matmul(
        &mut self,
        left: View<'_>,
        right: View<'_>,
        products: Products,
        keep: f32,
        out: &mut [f32],
    ) {
        let mut product = vec![0.0; out.len()];
        self.matmul(left, right, products, &mut product);
        for (out, product) in out.iter_mut().zip(product) {
            *out = keep * *out + product;
        }
    }

    /// One image's normalised tokens × channels after each of `depths` layers. No later layer runs.
    /// `pixels` are tokens × the embedding's inputs.
    ///
    /// `integers` multiply by rounded weights in place of this back end's floats, and on x86 they
    /// put f32 attention in fixed point. The work is cut finely enough for `threads`.
    fn encode(
        &self,
        transformer: &Transformer,
        integers: Option<&Integers>,
        pixels: &[f32],
        depths: &[usize],
        threads: usize,
    ) -> Vec<Vec<f32>>;

    /// Multiplies and adds in registers on this thread, to measure the core's peak rate. Returns
    /// the number of floating-point operations done.
    fn peak_flops_loop(&self, rounds: usize) -> f64;
}
