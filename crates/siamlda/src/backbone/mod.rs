//! The backbone module.
