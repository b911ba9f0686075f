//! Lists each pair of disjoint, connected and adjacent sets of a graph's vertices exactly once.
//!
//! This is the enumeration of Moerkotte and Neumann's DPccp. Its work is proportional to what it lists, so it
//! can give up early on a graph that has too many pairs.

use std::ops::ControlFlow;

use super::graph::{Vertices, members};

/// All the pairs, or `None` if there are more than `most`.
pub(super) fn pairs(neighbours: &[Vertices], most: usize) -> Option<Vec<(Vertices, Vertices)>> {
    let graph = Graph { neighbours };
    let mut pairs: Vec<(Vertices, Vertices)> = Vec::new();
    // A pair is listed from the set that holds its lowest vertex.
    let mut list_partners = |first: Vertices| {
        let barred = first | up_to(first.trailing_zeros() as usize);
        let adjacent = graph.adjacent(first) & !barred;
        members(adjacent).try_for_each(|start| {
            graph.grow(1 << start, barred | (adjacent & up_to(start)), &mut |second| {
                pairs.push((first, second));
                if pairs.len() > most { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            })
        })
    };
    let outcome = (0..neighbours.len())
        .rev()
        .try_for_each(|start| graph.grow(1 << start, up_to(start), &mut list_partners));
    outcome.is_continue().then_some(pairs)
}

/// The vertices from 0 to `last`.
fn up_to(last: usize) -> Vertices {
    Vertices::MAX >> (Vertices::BITS as usize - 1 - last)
}

struct Graph<'a> {
    neighbours: &'a [Vertices],
}

impl Graph<'_> {
    fn adjacent(&self, set: Vertices) -> Vertices {
        members(set).fold(0, |adjacent, vertex| adjacent | self.neighbours[vertex]) & !set
    }

    /// Visits `set`, and every connected set that extends it by vertices which are not `barred`.
    fn grow(
        &self,
        set: Vertices,
        barred: Vertices,
        visit: &mut dyn FnMut(Vertices) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        visit(set)?;
        let frontier = self.adjacent(set) & !barred;
        let mut added: Vertices = 0;
        loop {
            // The next subset of the frontier, in counting order.
            added = added.wrapping_sub(frontier) & frontier;
            if added == 0 {
                return ControlFlow::Continue(());
            }
            self.grow(set | added, barred | frontier, visit)?;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn graph(size: usize, adjacent: impl Fn(usize, usize) -> bool) -> Vec<Vertices> {
        let neighbours = |a: usize| {
            (0..size).filter(|b| a != *b && adjacent(a.min(*b), a.max(*b))).map(|b| 1 << b).sum::<Vertices>()
        };
        (0..size).map(neighbours).collect()
    }

    /// The closed forms are those of Ono and Lohman.
    #[test]
    fn lists_as_many_pairs_as_theory_says() {
        let count = |neighbours: Vec<Vertices>| {
            let listed = pairs(&neighbours, usize::MAX).unwrap();
            let unordered: HashSet<_> = listed.iter().map(|(a, b)| (*a.min(b), *a.max(b))).collect();
            assert_eq!(unordered.len(), listed.len());
            listed.len()
        };
        assert_eq!(count(graph(20, |a, b| b == a + 1)), (20 * 20 * 20 - 20) / 6);
        assert_eq!(count(graph(9, |a, _| a == 0)), 8 * 2usize.pow(7));
        assert_eq!(count(graph(9, |a, b| a == 4 || b == 4)), 8 * 2usize.pow(7));
        assert_eq!(count(graph(7, |_, _| true)), (3usize.pow(7) - 2usize.pow(8)).div_ceil(2));
    }

    #[test]
    fn gives_up_on_a_large_graph() {
        assert_eq!(pairs(&graph(128, |_, _| true), 1000), None);
        assert_eq!(pairs(&graph(128, |a, _| a == 0), 1000), None);
    }
}
