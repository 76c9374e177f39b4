//! The two spaces of descriptors, and which one serves which task.

use serde::{Deserialize, Serialize};

use super::Descriptors;
use crate::base::choices::named_choices;

/// With fewer discriminant axes than this, classes that training never saw are told apart better by
/// their features.
const AXES_FOR_NEW_CLASSES: usize = 32;

named_choices! {
    /// A space of descriptors. Both are whitened, so that distances are in within-class standard
    /// deviations.
    #[derive(Default)]
    Space "space" {
        /// The few axes that separate the training classes, best first.
        #[default]
        Discriminant "discriminant",
        /// What the last layer reads (without convolutions, the input vectors), which keeps more of
        /// what the training classes did not need.
        Features "features",
    }
}

/// A question that a model answers by distances in one [`Space`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Task {
    /// Which class an image shows.
    Classes,
    /// Whether it shows none of them.
    Unknowns,
    /// Whether two images show the same class, and so also which images a search finds.
    Pairs,
    /// Which descriptor to hand out, and to score retrieval by.
    Embedding,
}

/// The space of each [`Task`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Spaces {
    pub classes: Space,
    pub unknowns: Space,
    pub pairs: Space,
    #[serde(default)]
    pub embedding: Space,
}

impl Spaces {
    /// For a model with this many discriminant axes. A few axes keep little but what separates the
    /// training classes, so on held-out classes the features find unknowns and pairs better.
    pub(super) fn usual(axes: usize) -> Self {
        let has_few_axes = axes < AXES_FOR_NEW_CLASSES;
        Self {
            classes: Space::Discriminant,
            unknowns: Space::Features,
            embedding: Space::Discriminant,
            pairs: if has_few_axes {
                Space::Features
            } else {
                Space::Discriminant
            },
        }
    }

    pub(super) fn all(space: Space) -> Self {
        Self {
            classes: space,
            unknowns: space,
            pairs: space,
            embedding: space,
        }
    }

    pub(super) fn of(&mut self, task: Task) -> &mut Space {
        match task {
            Task::Classes => &mut self.classes,
            Task::Unknowns => &mut self.unknowns,
            Task::Pairs => &mut self.pairs,
            Task::Embedding => &mut self.embedding,
        }
    }
}

/// One value for each [`Space`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Both<T> {
    pub discriminant: T,
    pub features: T,
}

impl<T> Both<T> {
    pub(crate) fn from_fn(mut value: impl FnMut(Space) -> T) -> Self {
        Self {
            discriminant: value(Space::Discriminant),
            features: value(Space::Features),
        }
    }

    pub(crate) fn get(&self, space: Space) -> &T {
        match space {
            Space::Discriminant => &self.discriminant,
            Space::Features => &self.features,
        }
    }

    pub(crate) fn get_mut(&mut self, space: Space) -> &mut T {
        match space {
            Space::Discriminant => &mut self.discriminant,
            Space::Features => &mut self.features,
        }
    }
}

impl Both<Descriptors> {
    pub(crate) fn pick(&self, rows: &[usize]) -> Self {
        Self::from_fn(|space| self.get(space).pick(rows))
    }

    pub(crate) fn append(&mut self, other: &Self) {
        self.discriminant.extend(other.discriminant.values());
        self.features.extend(other.features.values());
    }
}
