//! Finding wrong labels.
