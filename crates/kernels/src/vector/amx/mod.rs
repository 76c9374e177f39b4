//! bf16 products on Intel's matrix unit, AMX.
//!
//! It multiplies sixteen times as fast as AVX-512 does in f32, so Winograd's transforms would cost
//! more than the products that they save. Convolutions are direct. Everything else, from batch norm
//! to the first layer, is the code of [`Bf16`].

mod bundle;
mod convolve;
mod matmul;
mod pack;
mod product;
mod tiles;
mod weight_gradient;

use self::tiles::Permit;
use super::graph::TileProduct;
use super::matmul::Operands;
use super::sink::Target;
use super::source::Source;
use super::{Bf16, Method};
use crate::Filter;
use crate::buffer::Buffer;

pub(crate) struct Amx {
    isa: Bf16,
    permit: Permit,
}

impl Amx {
    pub(crate) fn detect() -> Option<Self> {
        Some(Self {
            isa: Bf16::detect()?,
            permit: Permit::request()?,
        })
    }
}

impl Method for Amx {
    type Isa = Bf16;

    fn isa(&self) -> Bf16 {
        self.isa
    }

    fn tile_product(&self) -> Option<TileProduct> {
        Some(product::TILE_PRODUCT)
    }

    fn pack(&self, weights: &[f32], filter: &mut Filter) {
        convolve::pack(self.isa, weights, filter);
    }

    fn convolve(&self, source: &Source<'_>, filter: &Filter, target: Target<'_>) {
        convolve::convolve(self.isa, self.permit, source, filter, target);
    }

    fn weight_gradient(
        &self,
        input: &Source<'_>,
        gradient: &Source<'_>,
        scratch: &mut Buffer,
        out: &mut [f32],
    ) {
        weight_gradient::weight_gradient(self.isa, self.permit, input, gradient, scratch, out);
    }

    fn matmul(&self, operands: Operands<'_>, scratch: &mut Buffer, out: &mut [f32]) {
        matmul::matmul(self.isa, self.permit, operands, scratch, out);
    }

    /// A round of four products of tiles takes about as long as four of another back end's rounds.
    fn peak_flops_loop(&self, rounds: usize) -> f64 {
        self.permit
            .with_tiles(|tiles| tiles.peak_flops_loop(rounds.div_ceil(4)))
    }
}
