//! Cases for the operations that treat each row alone.

use super::data::{Data, eager};
use super::{Case, Outcome};
use crate::{BLANK, Backend, Gate, NormKind, Past, Result, RowIndex, Snake, Storage, Stream, Streams, Write};

#[derive(Clone, Copy, Debug)]
struct Shape {
    rows: usize,
    width: usize,
    margin: usize,
}

/// One value, widths around a chunk and a warp, rows that are not aligned, and real models' widths.
fn shapes() -> impl Iterator<Item = Shape> {
    [(1, 1, 0), (3, 7, 3), (2, 8, 8), (5, 41, 0), (4, 64, 3), (33, 384, 8), (2, 520, 0), (3, 4104, 0)]
        .into_iter()
        .map(|(rows, width, margin)| Shape { rows, width, margin })
}

#[derive(Debug)]
pub struct Selection {
    shape: Shape,
    from_buffer: bool,
    write: Write,
}

pub fn selections(from_buffer: bool) -> Vec<Selection> {
    shapes()
        .flat_map(|shape| [Write::Replace, Write::Add].map(|write| Selection { shape, from_buffer, write }))
        .collect()
}

impl Case for Selection {
    fn run<B: Backend>(&self, data: &mut Data<B>) -> Result<Outcome> {
        let (Shape { rows, width, margin }, b, sources) = (self.shape, data.backend, 40);
        let (mut index, mut out) = (RowIndex::new(b, eager(rows))?, data.matrix(rows, width, margin, 0.1)?);
        index.stage(
            b,
            (0..rows as u32).map(|row| if row == 1 { BLANK } else { (39 + 7 * row) % 40 }),
            eager(rows),
        )?;
        if self.from_buffer {
            b.gather(data.matrix(sources, width, margin, 1.0)?.input(), &index, self.write, out.output());
        } else {
            b.embed(
                &data.linear(sources, width, false, Storage::Compact)?.weight,
                &index,
                self.write,
                out.output(),
            );
        }
        out.read(b).map(Outcome::from)
    }
}

#[derive(Debug)]
pub struct Sum {
    shape: Shape,
    tables: usize,
    write: Write,
}

pub fn sums() -> Vec<Sum> {
    let variants = [(1, Write::Add), (16, Write::Add), (19, Write::Replace)];
    shapes().take(6).flat_map(|shape| variants.map(|(tables, write)| Sum { shape, tables, write })).collect()
}

impl Case for Sum {
    fn run<B: Backend>(&self, data: &mut Data<B>) -> Result<Outcome> {
        let (Shape { rows, width, margin }, b) = (self.shape, data.backend);
        let lookup = |table: usize| {
            let (weight, mut index) =
                (data.linear(5, width, false, Storage::Exact)?.weight, RowIndex::new(b, eager(rows))?);
            let chosen =
                (table..table + rows).map(|turn| if turn % 6 == 5 { BLANK } else { turn as u32 % 6 });
            index.stage(b, chosen, eager(rows)).map(|()| (weight, index))
        };
        let lookups = (0..self.tables).map(lookup).collect::<Result<Vec<_>>>()?;
        let mut out = data.matrix(rows, width, margin, 0.1)?;
        b.embed_sum(
            &lookups.iter().map(|(weight, index)| (weight, index)).collect::<Vec<_>>(),
            self.write,
            out.output(),
        );
        out.read(b).map(Outcome::from)
    }
}

#[derive(Debug)]
pub struct Normalization(Shape, NormKind);

pub fn norms() -> Vec<Normalization> {
    shapes()
        .flat_map(|shape| [NormKind::Rms, NormKind::Layer].map(|kind| Normalization(shape, kind)))
        .collect()
}

impl Case for Normalization {
    fn run<B: Backend>(&self, data: &mut Data<B>) -> Result<Outcome> {
        let Self(Shape { rows, width, margin }, kind) = *self;
        // Off centre, so that the mean matters.
        let values: Vec<_> =
            data.values(rows * (width + 2 * margin), 4.0).into_iter().map(f32::abs).collect();
        let (x, mut out) = (data.holding(&values, width, margin)?, data.matrix(rows, width, margin, 1.0)?);
        data.backend.norm(x.input(), &data.norm(kind, width)?, out.output());
        out.read(data.backend).map(Outcome::from)
    }
}

#[derive(Debug)]
pub struct Gating(Shape, Gate);

pub fn gates() -> Vec<Gating> {
    shapes().flat_map(|shape| [Gate::SwiGlu, Gate::TanhSigmoid].map(|gate| Gating(shape, gate))).collect()
}

impl Case for Gating {
    fn run<B: Backend>(&self, data: &mut Data<B>) -> Result<Outcome> {
        let Self(Shape { rows, width, margin }, gate) = *self;
        // One shape reaches values whose exponential overflows.
        let x = data.matrix(rows, 2 * width, margin, if width == 64 { 200.0 } else { 4.0 })?;
        let mut out = data.matrix(rows, width, margin, 1.0)?;
        data.backend.gate(x.input(), gate, out.output());
        out.read(data.backend).map(Outcome::from)
    }
}

#[derive(Debug)]
pub struct Carry {
    shape: Shape,
    with_snake: bool,
}

/// Here a shape's rows are those of the past.
pub fn carries() -> Vec<Carry> {
    let shapes = shapes().take(6).chain([Shape { rows: 0, width: 96, margin: 0 }]);
    shapes.flat_map(|shape| [false, true].map(|with_snake| Carry { shape, with_snake })).collect()
}

impl Case for Carry {
    fn run<B: Backend>(&self, data: &mut Data<B>) -> Result<Outcome> {
        let (Shape { rows: reach, width, margin }, b) = (self.shape, data.backend);
        let snake = Snake { frequency: data.vector(width, 2.0)?, gain: data.vector(width, 1.0)? };
        let (mut past, mut staged, mut values) =
            (Past::new(b, 3, reach, width)?, Streams::new(b, 5)?, Vec::new());
        // Chunks shorter and longer than the past, gaps, streams that change places, and a slot that starts anew.
        for batch in [
            &[(0..2, 2, 0), (3..9, 0, 0)][..],
            &[(1..2, 0, 1), (2..3, 1, 0), (5..9, 2, 1)],
            &[(0..4, 2, 2), (4..5, 0, 0), (5..7, 1, 1)],
        ] {
            let streams: Vec<_> = batch
                .iter()
                .cloned()
                .map(|(rows, slot, earlier_chunks)| Stream { rows, slot, earlier_chunks })
                .collect();
            staged.stage(b, &streams)?;
            let x = data.matrix(9, width, margin, 10.0)?;
            let mut out = data.matrix(past.carried_rows(9, streams.len()), width, margin, 1.0)?;
            b.carry(x.input(), self.with_snake.then_some(&snake), &staged, &mut past, out.output());
            values.extend(out.read(b)?);
        }
        Ok(values.into())
    }
}
