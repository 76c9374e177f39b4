//! Groups of unlabelled images.
