//! Layer norm, the exponential and GELU, lane by lane.

use crate::buffer::Line;
use crate::transformer::LayerNorm;
use crate::vector::isa::{Isa, LaneOps, Lanes, vectorised};

/// Normalises each token of `[group][channel]`.
#[inline(never)]
pub(super) fn layer_norm<I: Isa>(isa: I, norm: &LayerNorm, tokens: &[Line], out: &mut [Line]) {
    let width = norm.gain.len();
    let share = (width as f32).recip();
    vectorised!(isa, {
        for (channels, out) in tokens.chunks(width).zip(out.chunks_mut(width)) {
            // Four sums hide the latency of an addition.
            let (fours, _) = channels.as_chunks::<4>();
            let mut sums = [isa.splat(0.0); 4];
            for lines in fours {
                for nth in 0..4 {
                    sums[nth] = sums[nth] + isa.load(&lines[nth]);
                }
            }
            let mean = (sums[0] + sums[1] + sums[2] + sums[3]) * share;
            let mut squares = [isa.splat(0.0); 4];
            for lines in fours {
                for nth in 0..4 {
                    let centred = isa.load(&lines[nth]) - mean;
                    squares[nth] = centred.mul_add(centred, squares[nth]);
                }
            }
            let variance = (squares[0] + squares[1] + squares[2] + squares[3]) * share;
            let inverse = |variance: f32| (variance + LayerNorm::EPSILON).sqrt().recip();
            let inverse_deviation = isa.load(&Line(isa.line(variance).0.map(inverse)));
            let weights = norm.gain.iter().zip(&norm.bias);
            for ((line, out), (&gain, &bias)) in channels.iter().zip(out).zip(weights) {
                let normalised = (isa.load(line) - mean) * inverse_deviation;
                *out = isa.line(normalised.scale_add(gain, isa.splat(bias)));
            }
        }
    });
}

/// 2ˣ for x below 127, with a relative error under 3 × 10⁻⁶. It stops falling at 2⁻⁶⁰, which keeps
/// later products clear of the slow subnormal numbers.
#[inline(always)]
pub(super) fn exp2<I: Isa>(isa: I, x: Lanes<I>) -> Lanes<I> {
    /// Minimax on [−½, ½].
    const OF_FRACTION: [f32; 5] = [0.009570129, 0.055917945, 0.24024744, 0.6931218, 0.9999993];
    // Adding it leaves the nearest integer, with an exponent's bias, in the lowest bits.
    let rounder = isa.splat(((1 << 23) + 127) as f32);
    let x = x.max(isa.splat(-60.0));
    let rounded = x + rounder;
    polynomial(isa, OF_FRACTION, x - (rounded - rounder)) * rounded.shift_bits(23)
}

/// `x · Φ(x)`, as `max(x, 0) − |x| · Φ(−|x|)`, to 10⁻⁶.
#[inline(always)]
pub(super) fn gelu<I: Isa>(isa: I, x: Lanes<I>) -> Lanes<I> {
    /// log₂ Φ(−a), fitted for the least error in a · Φ(−a). It falls for every positive a.
    const OF_TAIL: [f32; 6] = [
        -0.0004734095,
        0.007085353,
        -0.051829666,
        -0.45998952,
        -1.1507895,
        -1.0000373,
    ];
    let size = x.abs();
    x.max(isa.splat(0.0)) - size * exp2(isa, polynomial(isa, OF_TAIL, size))
}

/// The highest power's coefficient comes first.
#[inline(always)]
fn polynomial<I: Isa, const N: usize>(isa: I, coefficients: [f32; N], x: Lanes<I>) -> Lanes<I> {
    let mut value = isa.splat(coefficients[0]);
    for nth in 1..N {
        value = value.mul_add(x, isa.splat(coefficients[nth]));
    }
    value
}
