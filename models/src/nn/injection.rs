//! Audio and image embeddings, injected into a decoder's step in place of token embeddings.
//!
//! Every step takes all of these inputs, with zeros for its rows of text, so a captured graph has one shape and
//! can never read a stale row.

use antiphon_kernels::{BLANK, Backend, BucketRows, RowIndex, View, Write};
use anyhow::Result;

use crate::nn::block::Workspace;

#[derive(Clone, Copy)]
pub struct InjectionShape {
    /// How many of the first layers have an image's deepstack features added to their output.
    pub deepstack_layers: usize,
    /// After how many layers the multimodal rows' hidden states are kept for a talker.
    pub hidden_states_after: Option<usize>,
}

/// The embedding of one multimodal row of a step.
pub struct InjectedRow<'a> {
    pub row: usize,
    pub values: &'a [f32],
    /// The deepstack features of each layer, concatenated. Audio has none.
    pub deepstack: &'a [f32],
}

pub struct Injection<B: Backend> {
    shape: InjectionShape,
    values: B::Buffer,
    value_rows: RowIndex<B>,
    deepstack: B::Buffer,
    deepstack_rows: RowIndex<B>,
    hidden_states: B::Buffer,
    hidden_state_rows: RowIndex<B>,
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
            hidden_states: b.buffer(len)?,
            hidden_state_rows: index()?,
        })
    }

    /// `injected` must be in ascending order, and within `rows`.
    pub fn stage(&mut self, b: &B, injected: &[InjectedRow], rows: usize, bucket: BucketRows) -> Result<()> {
        let stage = |buffer, index: &mut RowIndex<B>, part: for<'a> fn(&InjectedRow<'a>) -> &'a [f32]| {
            let (mut sources, mut values) = (vec![BLANK; rows], Vec::new());
            for (source, each) in injected.iter().filter(|each| !part(each).is_empty()).enumerate() {
                sources[each.row] = source as u32;
                values.extend(part(each));
            }
            b.write(buffer, &values);
            index.stage(b, sources, bucket)
        };
        stage(&mut self.values, &mut self.value_rows, |each| each.values)?;
        stage(&mut self.deepstack, &mut self.deepstack_rows, |each| each.deepstack)?;
        Ok(self.hidden_state_rows.stage(b, injected.iter().map(|each| each.row as u32), bucket)?)
    }

    /// Called before each layer.
    pub fn apply(&mut self, b: &B, work: &mut Workspace<B>, rows: usize, layers_done: usize) {
        let (width, stacked) = (work.dimensions.width, self.shape.deepstack_layers);
        if self.shape.hidden_states_after == Some(layers_done) {
            let out = View::new(&mut self.hidden_states, rows, width);
            b.gather(View::new(&work.hidden, rows, width), &self.hidden_state_rows, Write::Replace, out);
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

    /// The hidden states of the last step's multimodal rows, if any are kept.
    pub fn read_hidden_states(&self, b: &B, len: usize) -> Result<Vec<f32>> {
        let mut states = vec![0.0; if self.shape.hidden_states_after.is_some() { len } else { 0 }];
        if !states.is_empty() {
            b.read(&self.hidden_states, &mut states)?;
        }
        Ok(states)
    }
}
