//! The gallery module.
