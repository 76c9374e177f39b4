//! The hub module.
