//! Whether the images hold small details that a larger input would show.
