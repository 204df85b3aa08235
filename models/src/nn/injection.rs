//! Rows of sound and pictures within a decoder's step.
//!
//! Every step takes all of these inputs, with zeros for its rows of text, so a captured pass has one shape and
//! can never find a stale row.

use antiphon_kernels::{BLANK, Backend, BucketRows, RowIndex, View, Write};
use anyhow::Result;

use crate::nn::block::Workspace;

#[derive(Clone, Copy)]
pub struct InjectionShape {
    /// How many of the first layers have a picture's deepstack added to their output.
    pub deepstack_layers: usize,
    /// After how many layers the rows' states are kept, for a talker.
    pub tapped_after: Option<usize>,
}

/// One row of a step that is not a token.
pub struct Injected<'a> {
    pub row: usize,
    pub values: &'a [f32],
    /// Each layer's, end to end. Sound has none.
    pub deepstack: &'a [f32],
}

pub struct Injection<B: Backend> {
    shape: InjectionShape,
    values: B::Buffer,
    value_rows: RowIndex<B>,
    deepstack: B::Buffer,
    deepstack_rows: RowIndex<B>,
    tapped: B::Buffer,
    tapped_rows: RowIndex<B>,
}

impl<B: Backend> Injection<B> {
    pub fn new(b: &B, shape: InjectionShape, width: usize, largest: BucketRows) -> Result<Self> {
        let (len, index) = (largest.get() * width, || RowIndex::new(b, largest));
        Ok(Self {
            shape,
            values: b.buffer(len)?,
            value_rows: index()?,
            deepstack: b.buffer(len * shape.deepstack_layers)?,
            deepstack_rows: index()?,
            tapped: b.buffer(len)?,
            tapped_rows: index()?,
        })
    }

    /// `injected` ascends, within `rows`.
    pub fn stage(&mut self, b: &B, injected: &[Injected], rows: usize, bucket: BucketRows) -> Result<()> {
        let stage = |buffer, index: &mut RowIndex<B>, part: for<'a> fn(&Injected<'a>) -> &'a [f32]| {
            let (mut places, mut values) = (vec![BLANK; rows], Vec::new());
            for (place, each) in injected.iter().filter(|each| !part(each).is_empty()).enumerate() {
                places[each.row] = place as u32;
                values.extend(part(each));
            }
            b.write(buffer, &values);
            index.stage(b, places, bucket)
        };
        stage(&mut self.values, &mut self.value_rows, |each| each.values)?;
        stage(&mut self.deepstack, &mut self.deepstack_rows, |each| each.deepstack)?;
        Ok(self.tapped_rows.stage(b, injected.iter().map(|each| each.row as u32), bucket)?)
    }

    /// Called before each layer.
    pub fn apply(&mut self, b: &B, work: &mut Workspace<B>, rows: usize, layers_done: usize) {
        let (width, stacked) = (work.dimensions.width, self.shape.deepstack_layers);
        if self.shape.tapped_after == Some(layers_done) {
            let out = View::new(&mut self.tapped, rows, width);
            b.gather(View::new(&work.hidden, rows, width), &self.tapped_rows, Write::Replace, out);
        }
        let out = View::new(&mut work.hidden, rows, width);
        match layers_done.checked_sub(1) {
            None => b.gather(View::new(&self.values, rows, width), &self.value_rows, Write::Add, out),
            Some(layer) if layer < stacked => {
                let x = View::new(&self.deepstack, rows, stacked * width)
                    .columns(layer * width..(layer + 1) * width);
                b.gather(x, &self.deepstack_rows, Write::Add, out);
            }
            Some(_) => {}
        }
    }

    /// The kept states of the last step's injected rows, if any are kept.
    pub fn read_tapped(&self, b: &B, len: usize) -> Result<Vec<f32>> {
        let mut states = vec![0.0; if self.shape.tapped_after.is_some() { len } else { 0 }];
        if !states.is_empty() {
            b.read(&self.tapped, &mut states)?;
        }
        Ok(states)
    }
}
