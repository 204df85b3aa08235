//! A mixture of experts: each row goes through a few of many SwiGLU networks.

use crate::{Backend, Error, Result, Storage, StoredMatrix};

/// A row's experts are the lanes of one GPU warp.
const MOST_PER_ROW: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ExpertShape {
    /// The experts that a row chooses among, by a softmax over its scores.
    pub routed: usize,
    pub chosen: usize,
    /// Whether the chosen weights are rescaled to sum to 1.
    pub rescaled: bool,
    /// Further experts that take every row. All are weighted by the sigmoid of one more score.
    pub shared: usize,
    pub width: usize,
    pub inner: usize,
}

impl ExpertShape {
    /// A row's scores, filled up to whole vectors: cuBLAS is slow on the 129 that a talker has.
    pub(crate) fn scores(&self) -> usize {
        (self.routed + usize::from(self.shared > 0)).next_multiple_of(8)
    }

    pub(crate) fn count(&self) -> usize {
        self.routed + self.shared
    }

    pub(crate) fn per_row(&self) -> usize {
        self.chosen + self.shared
    }

    /// An expert's first row in a weight where each has `outputs`. It starts a tile on every backend.
    pub(crate) fn first_row(expert: usize, outputs: usize) -> usize {
        expert * outputs.next_multiple_of(64)
    }
}

/// A router, and every expert's weights one below the other.
pub struct Experts<B: Backend> {
    pub(crate) shape: ExpertShape,
    pub(crate) router: B::Weight,
    pub(crate) up: B::Weight,
    pub(crate) down: B::Weight,
}

impl<B: Backend> Experts<B> {
    /// `storage` is that of the gate and up matrices, and that of the down ones.
    pub fn new(backend: &B, shape: ExpertShape, storage: [Storage; 2]) -> Result<Self> {
        Error::check_capacity("chosen experts", shape.chosen, shape.routed)?;
        Error::check_capacity("experts for a token", shape.per_row(), MOST_PER_ROW)?;
        let weight = |outputs, inputs, storage| {
            backend.weight(ExpertShape::first_row(shape.count(), outputs), inputs, storage)
        };
        Ok(Self {
            shape,
            // Rounding a score would change which experts are chosen.
            router: backend.weight(shape.scores(), shape.width, Storage::Exact)?,
            up: weight(2 * shape.inner, shape.width, storage[0])?,
            down: weight(shape.width, shape.inner, storage[1])?,
        })
    }

    /// Takes the router's rows from `first_score` on. The shared experts' score follows the routed ones'.
    pub fn load_router(&mut self, backend: &B, first_score: usize, rows: &StoredMatrix) -> Result<()> {
        backend.load(&mut self.router, first_score, rows)
    }

    /// Takes one expert's matrices, as PyTorch stores them. The shared experts follow the routed ones.
    pub fn load(&mut self, backend: &B, expert: usize, [gate, up, down]: &[StoredMatrix; 3]) -> Result<()> {
        let ExpertShape { width, inner, .. } = self.shape;
        assert!(expert < self.shape.count());
        assert_eq!(
            [gate.shape(), up.shape(), down.shape()],
            [[inner, width], [inner, width], [width, inner]]
        );
        let first = ExpertShape::first_row(expert, 2 * inner);
        backend.load(&mut self.up, first, gate)?;
        backend.load(&mut self.up, first + inner, up)?;
        backend.load(&mut self.down, ExpertShape::first_row(expert, width), down)
    }
}

/// Where a batch's routes and the experts' activations live, which every layer of a stack can share.
///
/// A *visit* is one row's use of one expert.
pub struct Routing<B: Backend> {
    pub(crate) shape: ExpertShape,
    pub(crate) rows: usize,
    /// Per expert: how many visits it has, which is zero between operations.
    pub(crate) counts: B::Table,
    /// Per expert: room for `rows` visits, each as `row * per_row + turn`.
    pub(crate) visits: B::Table,
    /// Per visit: its weight in f32.
    pub(crate) weights: B::Table,
    /// The scores in f32, whatever the type of a buffer. Then, on the CPU, both halves of each visit's SwiGLU.
    pub(crate) wide: B::Buffer,
    pub(crate) gated: B::Buffer,
    pub(crate) results: B::Buffer,
}

impl<B: Backend> Routing<B> {
    pub fn new(backend: &B, shape: ExpertShape, rows: usize) -> Result<Self> {
        let visits = rows * shape.per_row();
        Ok(Self {
            shape,
            rows,
            counts: backend.table(shape.count())?,
            visits: backend.table(shape.count() * rows)?,
            weights: backend.table(visits)?,
            wide: backend.buffer(2 * (visits * shape.inner).max(rows * shape.scores()))?,
            gated: backend.buffer(visits * shape.inner)?,
            results: backend.buffer(visits * shape.width)?,
        })
    }
}
