//! Cases for the operations over whole sequences.

use super::data::Data;
use super::{Case, Outcome};
use crate::{Backend, Result, Segment, Segments, Snake, Storage};

/// Sequences of these lengths, with a row that belongs to none after each.
fn staged<B: Backend>(b: &B, lengths: &[usize]) -> Result<(Segments<B>, usize)> {
    let (mut segments, mut end) = (Segments::new(b, lengths.len() + 2)?, 0);
    let segment = |&rows: &usize| {
        end += rows + 1;
        Segment::in_place(end - 1 - rows..end - 1)
    };
    segments.stage(b, lengths.iter().map(segment))?;
    Ok((segments, end))
}

#[derive(Debug)]
pub struct InstanceNorm {
    lengths: &'static [usize],
    width: usize,
    margin: usize,
    snake: bool,
}

pub fn instance_norms() -> Vec<InstanceNorm> {
    let shapes: [(&[usize], _, _); 4] =
        [(&[9], 1, 0), (&[5, 1, 40], 17, 3), (&[300, 70], 128, 8), (&[12], 514, 0)];
    let cases =
        |(lengths, width, margin)| [false, true].map(|snake| InstanceNorm { lengths, width, margin, snake });
    shapes.into_iter().flat_map(cases).collect()
}

impl Case for InstanceNorm {
    fn run<B: Backend>(&self, data: &mut Data<B>) -> Result<Outcome> {
        let (&Self { lengths, width, margin, snake }, b) = (self, data.backend);
        let (segments, rows) = staged(b, lengths)?;
        // Off centre, so that the mean matters.
        let values: Vec<_> =
            data.values(rows * (width + 2 * margin), 1.0).into_iter().map(f32::abs).collect();
        let (x, mut out) = (data.holding(&values, width, margin)?, data.matrix(rows, width, margin, 1.0)?);
        let mut affine = data.matrix(lengths.len(), 2 * width, margin, 0.5)?;
        let snake =
            snake.then_some(Snake { frequency: data.vector(width, 1.0)?, gain: data.vector(width, 0.5)? });
        b.fold_instance_norm(x.input(), &segments, 0.1, affine.output());
        b.modulate(x.input(), &segments, affine.input(), snake.as_ref(), out.output());
        out.read(b).map(Outcome::from)
    }
}

#[derive(Debug)]
pub struct Lstm {
    lengths: &'static [usize],
    hidden: usize,
    margin: usize,
}

pub fn lstms() -> Vec<Lstm> {
    let shapes: [(&[usize], _, _); 3] =
        [(&[1], 1, 0), (&[3, 9, 1, 4, 4, 2, 7, 1, 5], 17, 3), (&[4, 6], 256, 8)];
    shapes.map(|(lengths, hidden, margin)| Lstm { lengths, hidden, margin }).into()
}

impl Case for Lstm {
    fn run<B: Backend>(&self, data: &mut Data<B>) -> Result<Outcome> {
        let (&Self { lengths, hidden, margin }, b) = (self, data.backend);
        let (segments, rows) = staged(b, lengths)?;
        let mut weight = || data.linear(4 * hidden, hidden, false, Storage::Exact).map(|layer| layer.weight);
        let recurrent = [weight()?, weight()?];
        let (x, mut out) =
            (data.matrix(rows, 8 * hidden, margin, 2.0)?, data.matrix(rows, 2 * hidden, margin, 1.0)?);
        b.lstm(x.input(), &recurrent, &segments, out.output());
        out.read(b).map(Outcome::from)
    }
}
