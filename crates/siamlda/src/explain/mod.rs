//! Heat maps of the evidence for a class.
