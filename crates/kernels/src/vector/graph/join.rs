//! Adding maps: a residual join, and the gradients of a map that has several readers.

use super::rows::{LINE_WORK, places, slices};
use crate::Activation;
use crate::vector::isa::{Isa, vectorised};
use crate::vector::prefetch::Lookahead;
use crate::vector::sink::Target;
use crate::vector::source::Source;
use crate::vector::strided::Strides;
use crate::vector::tasks::{for_each_task, part, with_scratch};

/// Maps are loaded this many rows ahead.
const ROWS_AHEAD: usize = 2;

pub(super) fn add<I: Isa>(isa: I, terms: &[Activation<'_>], target: Target<'_>) {
    let shape = terms[0].shape();
    assert!(terms.iter().all(|term| term.shape() == shape));
    let groups = shape.groups();
    let rows = shape.images * shape.height;
    let slices = slices(shape, rows);
    let strides = Strides::channels_last(groups);
    let sources = || terms.iter().copied().map(Source::Activation);
    target.fill(isa, slices, |sink| {
        for_each_task(slices, &|slice| {
            let mut lookahead = Lookahead::default();
            with_scratch([shape.width * groups; 2], |[total, term]| {
                let own_rows = part(rows, slices, slice);
                let mut ahead = places(shape, own_rows.start + ROWS_AHEAD..rows);
                let step = total.len() * LINE_WORK;
                for (image, y) in places(shape, own_rows) {
                    lookahead.clear();
                    if let Some((image, y)) = ahead.next() {
                        for source in sources() {
                            source.look_ahead::<I>(image, y..y + 1, &mut lookahead);
                        }
                        sink.look_ahead(image, y..y + 1, &mut lookahead);
                    }
                    lookahead.spread_over((terms.len() + 1) * step);
                    for (nth, source) in sources().enumerate() {
                        lookahead.advance(step);
                        if nth == 0 {
                            source.read_row(isa, image, y, 0..groups, total);
                            continue;
                        }
                        source.read_row(isa, image, y, 0..groups, term);
                        vectorised!(isa, {
                            for (total, term) in total.iter_mut().zip(&*term) {
                                *total = isa.line(isa.load(total) + isa.load(term));
                            }
                        });
                    }
                    lookahead.advance(step);
                    // SAFETY: each slice has its own rows.
                    unsafe { sink.write_row(slice, image, y, 0..groups, total, strides) };
                }
            });
        });
    });
}
