//! Says which sets of a join tree's inputs may be joined, and on what.
//!
//! Inputs are of two sorts. *Core* inputs are inner-joined, in any order. An *attached* input is the right side
//! of a left, semi, anti or mark join. Such a join turns each left row into some rows of its own, by looking at
//! that row alone, so it commutes with inner joins, with filters and with every other such join. It can
//! therefore be done at any point where the columns that its condition reads are present. That one rule gives
//! all the legal reorderings but one:
//!
//! ```text
//! (a LEFT JOIN b ON p) LEFT JOIN c ON q  =  a LEFT JOIN (b LEFT JOIN c ON q) ON p
//! ```
//!
//! which holds if `q` reads only `b` and `c`, and fails when `b` is padded. For it, `c` may be attached *early*
//! to `b`. A set without a core input is *floating*, and is attached as its first input would be.
//!
//! Full joins do not move: each is one input of the graph around it.

use std::collections::HashMap;
use std::rc::Rc;

use datafusion::logical_expr::Operator;
use linn_common::Result;

use crate::algebra::{ColumnId, ColumnSet, Expr, JoinKind, columns_of};
use crate::memo::{Join, JoinKey, Memo};

/// A set of inputs, a bit for each.
pub(super) type Vertices = u128;

pub(super) fn members(mut set: Vertices) -> impl Iterator<Item = usize> + Clone {
    std::iter::from_fn(move || {
        let lowest = (set != 0).then(|| set.trailing_zeros() as usize);
        set &= set.wrapping_sub(1);
        lowest
    })
}

fn within(part: Vertices, whole: Vertices) -> bool {
    part & !whole == 0
}

pub(super) struct JoinGraph {
    /// For each input, how it is attached, or `None` if it is a core input.
    pub attachments: Vec<Option<Attachment>>,
    pub core: Vertices,
    /// Sets of core columns that inner joins make equal. Any two members can be joined on, which is how
    /// `a.x = b.x AND b.x = c.x` lets `a` meet `c`.
    pub classes: Vec<Class>,
    /// The other conditions of inner joins and of filters between them.
    pub conditions: Vec<Condition>,
    /// The columns that are read above the joins.
    pub needed: ColumnSet,
}

pub(super) struct Attachment {
    pub kind: JoinKind,
    pub conditions: Vec<Condition>,
    /// The inputs that must be present on the left.
    pub needs: Vertices,
    /// It may be attached to the one input that it needs before that one is attached itself.
    pub early: bool,
}

pub(super) struct Class {
    /// Each column and its input. The first that is present stands for the others.
    pub columns: Vec<(ColumnId, usize)>,
    pub vertices: Vertices,
}

pub(super) struct Condition {
    pub expr: Rc<Expr>,
    pub columns: ColumnSet,
    /// The inputs whose columns it reads.
    pub reads: Vertices,
    /// The inputs that must be joined before it is applied.
    pub needs: Vertices,
    /// Set if it compares something of some inputs with something of others.
    pub equality: Option<(JoinKey, [Vertices; 2])>,
}

/// A legal join of two sets.
pub(super) struct Step {
    pub sides: [Vertices; 2],
    pub join: Join,
    /// False for a cross product.
    pub connected: bool,
}

impl Condition {
    pub fn new(expr: &Expr, vertex_of: &HashMap<ColumnId, usize>, memo: &mut Memo) -> Result<Self> {
        let vertices = |columns: &ColumnSet| {
            columns
                .iter()
                .filter_map(|id| vertex_of.get(id))
                .fold(0, |set: Vertices, vertex| set | 1 << vertex)
        };
        let mut equality = None;
        if let Expr::BinaryExpr(binary) = expr
            && matches!(binary.op, Operator::Eq | Operator::IsNotDistinctFrom)
            && !expr.is_volatile()
        {
            let [left, right] = [&binary.left, &binary.right].map(|side| vertices(&columns_of(side)));
            if left != 0 && right != 0 && left & right == 0 {
                let sides = [
                    memo.terms.intern(&binary.left, &mut memo.columns)?,
                    memo.terms.intern(&binary.right, &mut memo.columns)?,
                ];
                if memo.columns.data_type(sides[0]) == memo.columns.data_type(sides[1]) {
                    equality =
                        Some((JoinKey { sides, nulls_equal: binary.op != Operator::Eq }, [left, right]));
                }
            }
        }
        let columns = columns_of(expr);
        let reads = vertices(&columns);
        Ok(Self { expr: Rc::new(expr.clone()), columns, reads, needs: reads, equality })
    }

    /// Makes this a key of `join` if it can be one, and otherwise one of its conditions.
    pub fn add_to(&self, join: &mut Join, [left, right]: [Vertices; 2]) {
        match self.equality {
            Some((key, [a, b])) if within(a, left) && within(b, right) => join.keys.push(key),
            Some((key, [a, b])) if within(b, left) && within(a, right) => {
                join.keys.push(JoinKey { sides: [key.sides[1], key.sides[0]], ..key });
            }
            _ => join.conditions.push(Rc::clone(&self.expr)),
        }
    }
}

impl Class {
    /// The columns that stand for the class in `set`. One does, once a join within the set has made them equal.
    fn representatives(&self, set: Vertices) -> impl Iterator<Item = ColumnId> {
        let count = if (self.vertices & set).is_power_of_two() { usize::MAX } else { 1 };
        self.columns.iter().filter(move |(_, vertex)| set & (1 << vertex) != 0).map(|(id, _)| *id).take(count)
    }

    fn add_to(&self, join: &mut Join, [left, right]: [Vertices; 2]) {
        for (at, ours) in self.representatives(left).enumerate() {
            let theirs = self.representatives(right).take(if at == 0 { usize::MAX } else { 1 });
            join.keys.extend(theirs.map(|theirs| JoinKey { sides: [ours, theirs], nulls_equal: false }));
        }
    }
}

impl JoinGraph {
    pub fn all(&self) -> Vertices {
        Vertices::MAX >> (Vertices::BITS as usize - self.attachments.len())
    }

    /// For each input, those that share a condition with it.
    pub fn neighbours(&self) -> Vec<Vertices> {
        let mut neighbours = vec![0; self.attachments.len()];
        let attached = self.attachments.iter().enumerate();
        let attached =
            attached.filter_map(|(vertex, attachment)| Some(attachment.as_ref()?.needs | 1 << vertex));
        let classes = self.classes.iter().map(|class| class.vertices);
        for edge in attached.chain(classes).chain(self.conditions.iter().map(|condition| condition.reads)) {
            members(edge).for_each(|vertex| neighbours[vertex] |= edge & !(1 << vertex));
        }
        neighbours
    }

    /// How a floating set is attached.
    fn attachment_of(&self, set: Vertices) -> Option<&Attachment> {
        self.attachments[set.trailing_zeros() as usize].as_ref().filter(|_| set & self.core == 0)
    }

    /// Whether `condition` has been applied by the time that `set` is joined. Each one becomes so at exactly one
    /// join of any tree, since it is so for the set of all inputs and for no single input.
    fn is_applied(&self, condition: &Condition, set: Vertices) -> bool {
        set & self.core != 0 && within(condition.needs, set)
    }

    /// The join of two disjoint sets, if it is legal.
    pub fn step(&self, a: Vertices, b: Vertices) -> Option<Step> {
        let a_comes_first = if (a & self.core == 0) == (b & self.core == 0) {
            a.trailing_zeros() < b.trailing_zeros()
        } else {
            a & self.core != 0
        };
        let sides @ [left, right] = if a_comes_first { [a, b] } else { [b, a] };
        let due = self.conditions.iter().filter(|condition| {
            self.is_applied(condition, left | right)
                && !sides.iter().any(|side| self.is_applied(condition, *side))
        });
        let mut join = Join { kind: JoinKind::Inner, keys: vec![], conditions: vec![], afterwards: vec![] };

        if let Some(attachment) = self.attachment_of(right) {
            if !within(attachment.needs, left) || (left & self.core == 0 && !attachment.early) {
                return None;
            }
            join.kind = attachment.kind;
            attachment.conditions.iter().for_each(|condition| condition.add_to(&mut join, sides));
            join.afterwards = due.map(|condition| Rc::clone(&condition.expr)).collect();
            return Some(Step { sides, join, connected: true });
        }

        let spans = |vertices: Vertices| vertices & left != 0 && vertices & right != 0;
        self.classes
            .iter()
            .filter(|class| spans(class.vertices))
            .for_each(|class| class.add_to(&mut join, sides));
        let mut connected = !join.keys.is_empty();
        for condition in due {
            condition.add_to(&mut join, sides);
            connected |= spans(condition.reads);
        }
        Some(Step { sides, join, connected })
    }

    pub fn compared_columns(&self) -> impl Iterator<Item = ColumnId> {
        let attached = self.attachments.iter().flatten().flat_map(|attachment| &attachment.conditions);
        let in_conditions =
            attached.chain(&self.conditions).flat_map(|condition| condition.columns.iter().copied());
        in_conditions.chain(self.classes.iter().flat_map(|class| class.columns.iter().map(|(id, _)| *id)))
    }

    /// The columns that may still be read once `set` is joined, among them some that it does not have.
    pub fn wanted_of(&self, set: Vertices) -> ColumnSet {
        let mut wanted = self.needed.clone();
        let touches = |condition: &&Condition| condition.reads & set != 0;
        let pending = self.conditions.iter().filter(|condition| !self.is_applied(condition, set));
        let floating_head = if set & self.core == 0 { 1 << set.trailing_zeros() } else { 0 };
        let unattached =
            members(self.all() & !set | floating_head).filter_map(|vertex| self.attachments[vertex].as_ref());
        for condition in
            pending.chain(unattached.flat_map(|attachment| &attachment.conditions)).filter(touches)
        {
            wanted.extend(&condition.columns);
        }
        for class in self.classes.iter().filter(|class| !within(class.vertices, set)) {
            wanted.extend(class.representatives(set));
        }
        wanted
    }
}
