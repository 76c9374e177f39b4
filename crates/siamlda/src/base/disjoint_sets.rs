//! Union–find over the numbers below a count.

use super::lists::grouped;

pub(crate) struct DisjointSets {
    parents: Vec<usize>,
    /// Up to date for roots only.
    sizes: Vec<usize>,
}

impl DisjointSets {
    /// Each number starts in a set of its own.
    pub(crate) fn new(count: usize) -> Self {
        Self {
            parents: (0..count).collect(),
            sizes: vec![1; count],
        }
    }

    /// The member that stands for the set of `member`.
    pub(crate) fn root(&self, mut member: usize) -> usize {
        while self.parents[member] != member {
            member = self.parents[member];
        }
        member
    }

    /// The size of the set of `member`.
    pub(crate) fn size(&self, member: usize) -> usize {
        self.sizes[self.root(member)]
    }

    pub(crate) fn join(&mut self, first: usize, second: usize) {
        let mut roots = [first, second].map(|member| self.root(member));
        // The smaller set goes under the larger, which keeps every path logarithmic.
        roots.sort_by_key(|&root| self.sizes[root]);
        let [smaller, larger] = roots;
        if smaller != larger {
            self.parents[smaller] = larger;
            self.sizes[larger] += self.sizes[smaller];
        }
    }

    /// The sets of two or more, each in ascending order, and in the order of their first members.
    pub(crate) fn with_several_members(&self) -> Vec<Vec<usize>> {
        let joined = (0..self.parents.len()).filter(|&member| self.size(member) > 1);
        let by_root = grouped(joined.map(|member| (self.root(member), member)));
        let mut members: Vec<Vec<usize>> = by_root.into_values().collect();
        members.sort_unstable();
        members
    }
}
