//! The colours of classes and of heat maps.

use std::f64::consts::TAU;
use std::fmt::{self, Display};

/// In radians.
const GOLDEN_ANGLE: f64 = 2.399_963;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Colour(pub [u8; 3]);

pub(super) const INK: Colour = Colour::hex(0x1f2933);
pub(super) const MUTED: Colour = Colour::hex(0x616e7c);
pub(super) const GRID: Colour = Colour::hex(0xe4e7eb);
pub(super) const WHITE: Colour = Colour::hex(0xffffff);

/// Blue and orange come first, because nearly everyone can tell them apart.
const FIRST_CLASSES: [u32; 10] = [
    0x2f6fb0, 0xe8832a, 0x2e9c6a, 0xcf4446, 0x8662b8, 0x8a5a44, 0xe07bb8, 0x68737d, 0xb5b02b,
    0x35b8cc,
];

/// From light to dark, so that the order survives printing in grey.
#[derive(Clone, Copy)]
pub(super) struct Ramp([u32; 3]);

pub(super) const BLUES: Ramp = Ramp([0xf4f8fc, 0x7fb0d8, 0x123f73]);

impl Colour {
    const fn hex(value: u32) -> Self {
        let [_, red, green, blue] = value.to_be_bytes();
        Self([red, green, blue])
    }

    pub(super) fn of_class(class: usize) -> Self {
        if let Some(&value) = FIRST_CLASSES.get(class) {
            return Self::hex(value);
        }
        // Steps of the golden angle keep neighbouring classes apart in hue, however many there are.
        let hue = class as f64 * GOLDEN_ANGLE;
        let grey = [105.0, 140.0, 170.0][class % 3];
        let channel = |third: f64| grey + 80.0 * (hue - third * TAU / 3.0).cos();
        Self([0.0, 1.0, 2.0].map(|third| channel(third) as u8))
    }

    /// From 0 for black to 255 for white.
    pub(super) fn brightness(self) -> f64 {
        self.0
            .iter()
            .zip([0.299, 0.587, 0.114])
            .map(|(&channel, weight)| f64::from(channel) * weight)
            .sum()
    }

    /// A colour for text on this one.
    pub(super) fn contrast(self) -> Self {
        if self.brightness() < 135.0 {
            WHITE
        } else {
            INK
        }
    }
}

impl Ramp {
    /// `shade` runs from 0 to 1.
    pub(super) fn at(self, shade: f64) -> Colour {
        let shade = if shade.is_nan() {
            0.5
        } else {
            shade.clamp(0.0, 1.0)
        };
        // The ramp is two straight pieces, which meet at its middle colour.
        let piece = usize::from(shade > 0.5);
        let along = 2.0 * shade - piece as f64;
        let from = Colour::hex(self.0[piece]).0.map(f64::from);
        let to = Colour::hex(self.0[piece + 1]).0.map(f64::from);
        let channel = |at: usize| from[at] + (to[at] - from[at]) * along;
        Colour([0, 1, 2].map(|at| channel(at).round() as u8))
    }
}

impl Display for Colour {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [red, green, blue] = self.0;
        write!(formatter, "#{red:02x}{green:02x}{blue:02x}")
    }
}
