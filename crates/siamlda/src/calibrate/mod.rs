//! The calibrate module.
