//! Statistics on plain arrays: scatter and LDA, losses, calibration, metrics and nearest
//! neighbours.

pub(crate) mod calibrate;
pub(crate) mod eval;
pub(crate) mod lda;
pub(crate) mod loss;
pub(crate) mod neighbours;

pub use eval::{
    Confusion, InspectionMetrics, Metrics, NearClass, OperatingPoint, PairMetrics, ReliabilityBin,
    TradeOff, UnknownMetrics,
};
pub use loss::{Divergence, KlLoss, LossValue, kl_divergence};
pub use neighbours::Neighbour;
