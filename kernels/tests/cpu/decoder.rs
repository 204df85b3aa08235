//! A small random decoder that chains the operations as a real model does.

use antiphon_kernels::cpu::{Cpu, Options};
use antiphon_kernels::{
    Activation, Backend, BucketRows, CacheShape, Gate, Graphs, Ladder, Layout, LayoutLimits, Linear, Mask,
    Norm, NormKind, RealRows, Rotary, RowIndex, Sampled, Sampler, SamplingParams, Span, Storage, View, Write,
};

use crate::harness::{Buffer, Device, Random, Result, bits};

const VOCABULARY: usize = 50;
const HEAD_SIZE: usize = 24;
const CACHED_HEADS: usize = 2;
const WIDTH: usize = 3 * CACHED_HEADS * HEAD_SIZE;
const QKV_WIDTH: usize = WIDTH + 2 * CACHED_HEADS * HEAD_SIZE;
const LAYERS: usize = 2;
const SEQUENCES: usize = 3;
const PAGES_EACH: usize = 10;

/// The next tokens of a sequence: its number, and their positions.
pub type Chunk = (usize, std::ops::Range<usize>);

/// The bits of one position's logits, and the token drawn from them.
pub type Row = (Vec<u32>, Sampled);

pub struct Decoder {
    device: Device,
    graphs: Graphs<Cpu>,
    pass: Pass,
}

struct Pass {
    /// Also the head.
    embedding: Linear<Cpu>,
    norm: Norm<Cpu>,
    rotary: Rotary<Cpu>,
    qkv: Linear<Cpu>,
    up: Linear<Cpu>,
    cache: <Cpu as Backend>::Cache,
    tokens: RowIndex<Cpu>,
    layout: Layout<Cpu>,
    sampler: Sampler<Cpu>,
    hidden: Buffer,
    narrow: Buffer,
    wide: Buffer,
}

impl Decoder {
    /// The weights are the same every time.
    pub fn new(options: Options, most_rows: usize) -> Result<Self> {
        let (device, mut random, ladder) = (Device::new(options), Random::new(), Ladder::tokens(most_rows));
        let (cpu, rows): (&Cpu, _) = (&device, ladder.largest());
        let mut linear = |outputs| device.load_linear(&random.weight(outputs, WIDTH), None, Storage::Compact);
        let pages = 1 + SEQUENCES * PAGES_EACH;
        let mut pass = Pass {
            embedding: linear(VOCABULARY)?,
            qkv: linear(QKV_WIDTH)?,
            up: linear(2 * WIDTH)?,
            norm: random.norm(NormKind::Layer, WIDTH, true),
            rotary: Rotary {
                frequencies: (0..HEAD_SIZE / 2).map(|pair| 0.6_f32.powi(pair as i32)).collect(),
                head_norms: Some([(); 2].map(|()| random.norm(NormKind::Rms, HEAD_SIZE, false))),
            },
            cache: cpu.cache(CacheShape {
                layers: LAYERS,
                pages,
                heads: CACHED_HEADS,
                head_size: HEAD_SIZE,
            })?,
            tokens: RowIndex::new(cpu, rows)?,
            layout: Layout::new(
                cpu,
                Mask::Causal,
                LayoutLimits { rows, spans: SEQUENCES, keys_per_span: 160 },
            )?,
            sampler: Sampler::new(cpu, rows, VOCABULARY)?,
            hidden: cpu.buffer(rows.get() * WIDTH)?,
            narrow: cpu.buffer(rows.get() * WIDTH)?,
            wide: cpu.buffer(rows.get() * 2 * WIDTH)?,
        };
        let graphs = Graphs::capture(cpu, ladder, |bucket| pass.forward(cpu, bucket))?;
        Ok(Self { device, graphs, pass })
    }

    /// Runs the steps in turn, and returns the rows of sequence 0.
    pub fn run(mut self, steps: &[Vec<Chunk>]) -> Result<Vec<Row>> {
        let mut kept = Vec::new();
        for chunks in steps {
            let owners = chunks.iter().flat_map(|(sequence, positions)| positions.clone().map(|_| *sequence));
            kept.extend(owners.zip(self.step(chunks)?).filter(|(owner, _)| *owner == 0).map(|(_, row)| row));
        }
        Ok(kept)
    }

    fn step(&mut self, chunks: &[Chunk]) -> Result<Vec<Row>> {
        let (cpu, pass): (&Cpu, _) = (&self.device, &mut self.pass);
        let pages: Vec<_> = (1..=(SEQUENCES * PAGES_EACH) as u32).collect();
        let (mut tokens, mut spans) = (Vec::new(), Vec::new());
        for (sequence, positions) in chunks {
            tokens.extend(
                positions.clone().map(|position| ((7 * position + 11 * sequence) % VOCABULARY) as u32),
            );
            spans.push(Span {
                rows: positions.len(),
                keys: positions.end,
                pages: &pages[sequence * PAGES_EACH..],
            });
        }
        let rows = RealRows(tokens.len());
        let bucket = self.graphs.ladder().fit(cpu, rows)?;
        let params = SamplingParams { temperature: 0.8, top_p: 0.9, uniform: 0.6, ..SamplingParams::GREEDY };
        pass.tokens.stage(cpu, tokens, bucket)?;
        pass.layout.stage(cpu, spans, bucket)?;
        pass.sampler.stage(cpu, vec![params; rows.0], bucket)?;
        self.graphs.run(cpu, bucket, |bucket| pass.forward(cpu, bucket))?;

        let mut logits = vec![0.0; bucket.get() * VOCABULARY];
        cpu.read(&pass.wide, &mut logits)?;
        let (real, padding) = logits.split_at(rows.0 * VOCABULARY);
        assert!(real.iter().all(|logit| logit.is_finite()) && padding.iter().all(|logit| logit.is_nan()));
        Ok(real.chunks(VOCABULARY).map(bits).zip(pass.sampler.read(cpu, rows)?).collect())
    }
}

impl Pass {
    fn forward(&mut self, cpu: &Cpu, bucket: BucketRows) {
        let (rows, hidden, narrow, wide) = (bucket.get(), &mut self.hidden, &mut self.narrow, &mut self.wide);
        let linear = |x: &Buffer, layer, out: &mut Buffer, outputs| {
            let (x, out) = (View::new(x, rows, WIDTH), View::new(out, rows, outputs));
            cpu.linear(x, layer, Activation::None, Write::Replace, out);
        };
        cpu.embed(&self.embedding.weight, &self.tokens, Write::Replace, View::new(hidden, rows, WIDTH));
        for layer in 0..LAYERS {
            cpu.norm(View::new(hidden, rows, WIDTH), &self.norm, View::new(narrow, rows, WIDTH));
            linear(narrow, &self.qkv, wide, QKV_WIDTH);
            let qkv = View::new(&mut *wide, rows, QKV_WIDTH);
            cpu.rotate_and_store(qkv, Some(&self.rotary), &self.layout, &mut self.cache, layer);
            let queries = View::new(&*wide, rows, QKV_WIDTH).columns(0..WIDTH);
            cpu.attend(queries, &self.layout, &self.cache, layer, View::new(narrow, rows, WIDTH));
            linear(narrow, &self.up, wide, 2 * WIDTH);
            cpu.gate(View::new(wide, rows, 2 * WIDTH), Gate::SwiGlu, View::new(hidden, rows, WIDTH));
        }
        linear(hidden, &self.embedding, wide, VOCABULARY);
        cpu.sample(View::new(wide, rows, VOCABULARY), &mut self.sampler, 0);
    }
}
