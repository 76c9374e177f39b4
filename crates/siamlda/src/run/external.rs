//! Training by another engine.
