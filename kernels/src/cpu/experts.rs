//! Routed experts. Visits are sorted by expert, so each expert's weights are read once, by one product over all.

use super::Cpu;
use super::linear::{Band, banded, linear};
use super::memory::{Aligned, Rows, RowsMut};
use super::rowwise;
use super::tile::Epilogue;
use super::weight::Weight;
use crate::{Activation, ExpertShape, Experts, Gate, Layout, PAGE_TOKENS, Routing, SPARE_PAGE, View, Write};

pub fn experts(
    cpu: &Cpu,
    x: Rows,
    experts: &Experts<Cpu>,
    layout: &Layout<Cpu>,
    routing: &mut Routing<Cpu>,
    out: RowsMut,
) {
    let shape @ ExpertShape { width, inner, .. } = experts.shape;
    assert!(routing.shape == shape && x.rows <= routing.rows && x.rows == out.rows);
    assert_eq!((x.width, out.width), (width, width));
    let Routing { counts, visits, weights, wide, gated, results, rows: capacity, .. } = routing;
    let per_row = shape.per_row();
    linear(cpu, x, &experts.router, plain(View::new(wide, x.rows, shape.scores())));
    let scores = Rows::of(View::new(wide, x.rows, shape.scores()));
    for row in (0..x.rows).filter(|row| layout.rows[4 * row + 3] / PAGE_TOKENS as u32 != SPARE_PAGE) {
        for ((expert, weight), visit) in route(scores.row(row), shape).zip(row * per_row..) {
            visits[expert * *capacity + counts[expert] as usize] = visit as u32;
            weights[visit] = weight.to_bits();
            counts[expert] += 1;
        }
    }
    let sorted =
        || counts.iter().zip(visits.chunks(*capacity)).flat_map(|(&count, visits)| &visits[..count as usize]);
    let total = sorted().count();
    for (&visit, copy) in sorted().zip(results.chunks_mut(width)) {
        copy.copy_from_slice(x.row(visit as usize / per_row));
    }

    let multiply = |x: View<&Aligned<f32>>, weight: &Weight, out: View<&mut Aligned<f32>>| {
        let (mut end, outputs) = (0, out.width);
        let bands = counts.iter().enumerate().filter(|(_, count)| **count > 0).map(|(expert, &count)| {
            end += count as usize;
            Band { rows: end - count as usize..end, first_output: ExpertShape::first_row(expert, outputs) }
        });
        banded(cpu, Rows::of(x), weight, bands, plain(out));
    };
    multiply(View::new(results, total, width), &experts.up, View::new(wide, total, 2 * inner));
    let halves = Rows::of(View::new(wide, total, 2 * inner));
    rowwise::gate(cpu, halves, Gate::SwiGlu, RowsMut::of(View::new(gated, total, inner)));
    multiply(View::new(gated, total, inner), &experts.down, View::new(results, total, width));

    // A row meets its experts in their own order, whatever else is in the batch.
    for (&visit, result) in sorted().zip(results.chunks(width)) {
        // SAFETY: no task is running.
        let (out, weight) =
            (unsafe { out.row(visit as usize / per_row) }, f32::from_bits(weights[visit as usize]));
        out.iter_mut().zip(result).for_each(|(out, result)| *out += weight * result);
    }
    counts.fill(0);
}

fn plain(out: View<&mut Aligned<f32>>) -> Epilogue<'_> {
    let (activation, write) = (Activation::None, Write::Replace);
    Epilogue { bias: None, activation, residual: None, write, out: RowsMut::of(out) }
}

/// One row's experts and their weights. Of equal scores the first wins.
fn route(scores: &[f32], shape: ExpertShape) -> impl Iterator<Item = (usize, f32)> {
    let (routed, mut best) = (&scores[..shape.routed], [0; 32]);
    for turn in 0..shape.chosen {
        let left = (0..routed.len()).rev().filter(|expert| !best[..turn].contains(expert));
        best[turn] = left.max_by(|&a, &b| routed[a].total_cmp(&routed[b])).unwrap_or(0);
    }
    let weight = move |expert: usize| (routed[expert] - routed[best[0]]).exp();
    let chosen = best.into_iter().take(shape.chosen);
    let total: f32 =
        if shape.rescaled { chosen.clone().map(weight).sum() } else { (0..routed.len()).map(weight).sum() };
    let shared = (shape.routed..shape.count())
        .map(move |expert| (expert, 1.0 / (1.0 + (-scores[shape.routed]).exp())));
    chosen.map(move |expert| (expert, weight(expert) / total)).chain(shared)
}
