//! Cases for routed experts.

use super::data::{Data, Paging, eager};
use super::{Case, Outcome};
use crate::{
    Backend, ExpertShape, Experts, Layout, LayoutLimits, Mask, Result, Routing, Storage, StoredMatrix,
};

#[derive(Debug)]
pub struct Mixture {
    shape: ExpertShape,
    rows: usize,
}

pub fn mixtures() -> Vec<Mixture> {
    let shapes = [
        ExpertShape { routed: 1, chosen: 1, rescaled: false, shared: 0, width: 5, inner: 3 },
        ExpertShape { routed: 70, chosen: 8, rescaled: true, shared: 0, width: 72, inner: 16 },
        ExpertShape { routed: 4, chosen: 2, rescaled: false, shared: 2, width: 320, inner: 40 },
        ExpertShape { routed: 9, chosen: 3, rescaled: true, shared: 7, width: 96, inner: 160 },
    ];
    shapes.into_iter().flat_map(|shape| [1, 17, 70].map(|rows| Mixture { shape, rows })).collect()
}

/// Those of Qwen3-Omni's talker.
pub fn large_mixtures() -> Vec<Mixture> {
    let shape = ExpertShape { routed: 128, chosen: 6, rescaled: true, shared: 2, width: 1024, inner: 384 };
    [32, 300].map(|rows| Mixture { shape, rows }).into()
}

impl<B: Backend> Data<'_, B> {
    pub fn experts(&mut self, shape: ExpertShape) -> Result<Experts<B>> {
        let (b, ExpertShape { width, inner, .. }) = (self.backend, shape);
        let mut experts = Experts::new(b, shape, [Storage::Quantizable; 2])?;
        // The second and third experts always tie.
        let mut router = self.values(shape.scores() * width, 4.0 / (width as f32).sqrt());
        router.copy_within(width..2 * width, 2 * width);
        experts.load_router(b, 0, &StoredMatrix::of_f32(&router, width))?;
        for expert in 0..shape.count() {
            let matrices = [width, width, inner]
                .map(|inputs| (self.values(width * inner, 3.0 / (inputs as f32).sqrt()), inputs));
            experts.load(
                b,
                expert,
                &matrices.each_ref().map(|(values, inputs)| StoredMatrix::of_f32(values, *inputs)),
            )?;
        }
        Ok(experts)
    }
}

impl Case for Mixture {
    fn run<B: Backend>(&self, data: &mut Data<B>) -> Result<Outcome> {
        let (shape, b, bucket) = (self.shape, data.backend, eager(self.rows + 2));
        let mut layout =
            Layout::new(b, Mask::Causal, LayoutLimits { rows: bucket, spans: 1, keys_per_span: self.rows })?;
        layout.stage(b, Paging::new([(self.rows, self.rows)]).spans(), bucket)?;
        let (experts, mut routing) = (data.experts(shape)?, Routing::new(b, shape, bucket.get() + 1)?);
        let mut out = data.matrix(bucket.get(), shape.width, 8, 0.1)?;
        // The second run finds whatever the first left behind. Scores in bf16 would choose other experts.
        for _ in 0..2 {
            let x = data.matrix(bucket.get(), shape.width, 0, 1.0)?;
            b.experts(x.input(), &experts, &layout, &mut routing, out.output());
        }
        out.read(b).map(Outcome::from)
    }
}
