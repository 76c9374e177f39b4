//! Statistics on plain arrays: scatter and LDA, losses, calibration, metrics, nearest
//! neighbours and clusters.

pub(crate) mod calibrate;
pub(crate) mod clusters;
pub(crate) mod descriptors;
pub(crate) mod eval;
pub(crate) mod lda;
pub(crate) mod loss;
pub(crate) mod neighbours;

pub use clusters::Clusters;
pub use descriptors::Descriptors;
pub use eval::{
    Confusion, EnrolmentMetrics, InspectionMetrics, Metrics, NearClass, OperatingPoint,
    PairMetrics, ReliabilityBin, TradeOff, UnknownMetrics,
};
pub use loss::{Divergence, KlLoss, LossValue, kl_divergence};
pub use neighbours::Neighbour;
