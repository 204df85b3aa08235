//! Each kernel's speed, as a share of what the card itself achieves in the same run.
//!
//! The yardsticks are the driver's copy and one large cuBLAS product. Sizes follow the card: data that streams
//! is four times its second-level cache, and arithmetic has several tiles for each multiprocessor.

use std::rc::Rc;
use std::time::{Duration, Instant};

use super::data::{Data, Framed, Paging, eager};
use crate::cuda::{Cuda, Form};
use crate::{
    Activation, Backend, Conv, ExpertShape, Fusion, Gate, Mask, NormKind, Past, Precision, Result, Routing,
    Sampler, SamplingParams, Segment, Segments, Snake, Storage, Stream, Streams, Write,
};

const WIDTH: usize = 2048;
const HEAD_SIZE: usize = 128;
const VOCABULARY: usize = 152_064;
/// A graph is repeated to about this long, so that the time to launch it and wait for it does not count.
const MEASURED: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug)]
pub enum Work {
    Bytes(usize),
    /// A multiply-add counts as two.
    Operations(usize),
}

pub struct Timing {
    pub name: String,
    pub time: Duration,
    pub work: Work,
    /// Of the yardstick for this kind of work.
    pub share: f64,
}

impl Timing {
    pub fn per_second(&self) -> f64 {
        let (Work::Bytes(amount) | Work::Operations(amount)) = self.work;
        amount as f64 / self.time.as_secs_f64()
    }
}

pub fn bench(cuda: &Rc<Cuda>, report: impl FnMut(Timing)) -> Result<()> {
    let value_bytes = cuda.memory_info()?.map_or(4, |memory| memory.value_bytes);
    let mut bench = Bench {
        data: Data::new(&**cuda),
        report,
        yardsticks: [None; 2],
        value_bytes,
        streamed: (4 * cuda.card().l2_bytes / value_bytes).max(1 << 20),
        side: 32 * cuda.card().multiprocessors,
    };
    bench.rows()?;
    bench.products()?;
    bench.convolutions(cuda)?;
    if cuda.precision() != Precision::F32 {
        bench.convolutions(&*cuda.exact()?)?;
    }
    bench.decoding()?;
    bench.experts()?;
    bench.attention()?;
    bench.sampling()
}

struct Bench<'a, R> {
    data: Data<'a, Cuda>,
    report: R,
    /// Bytes and operations a second, each set by the first timing of its kind.
    yardsticks: [Option<f64>; 2],
    value_bytes: usize,
    /// Too many values to stay in the cache.
    streamed: usize,
    /// The side of a square product that fills the card.
    side: usize,
}

impl<R: FnMut(Timing)> Bench<'_, R> {
    fn bytes(&self, values: usize) -> Work {
        Work::Bytes(values * self.value_bytes)
    }

    /// Of this many weights that may be quantised.
    fn weight_bytes(&self, weights: usize) -> Work {
        let precision = self.data.backend.precision();
        Work::Bytes(Form::new(precision, weights / WIDTH, WIDTH, Storage::Quantizable).bytes())
    }

    fn matrix(&mut self, rows: usize, width: usize) -> Result<Framed<Cuda>> {
        self.data.matrix(rows, width, 0, 1.0)
    }

    /// The best of three replays.
    fn time(&mut self, name: impl Into<String>, work: Work, mut run: impl FnMut(&Cuda)) -> Result<()> {
        let b = self.data.backend;
        let nothing = b.table(0)?;
        let mut replays = |repeats: u32, tries| {
            let graph = b.capture(|| (0..repeats).for_each(|_| run(b)))?;
            (0..tries).try_fold(Duration::MAX, |best, _| {
                b.read_table(&nothing, &mut [])?;
                let start = Instant::now();
                b.replay(&graph, || ())?;
                b.read_table(&nothing, &mut []).map(|()| best.min(start.elapsed() / repeats))
            })
        };
        let once = replays(1, 1)?;
        let time = if once > MEASURED {
            once
        } else {
            replays(MEASURED.div_duration_f64(once).min(500.0) as u32, 3)?
        };
        let mut timing = Timing { name: name.into(), time, work, share: 1.0 };
        let yardstick = &mut self.yardsticks[usize::from(matches!(work, Work::Operations(_)))];
        timing.share = timing.per_second() / *yardstick.get_or_insert(timing.per_second());
        (self.report)(timing);
        Ok(())
    }

    fn rows(&mut self) -> Result<()> {
        let (rows, through) = (self.streamed / WIDTH, self.bytes(2 * self.streamed));
        let (x, mut out) = (self.matrix(rows, WIDTH)?, self.matrix(rows, WIDTH)?);
        self.time("the driver's copy", through, |b| b.copy(&x.buffer, &mut out.buffer))?;
        let (norm, index) = (self.data.norm(NormKind::Rms, WIDTH)?, self.data.index(rows, rows)?);
        self.time("norm", through, |b| b.norm(x.input(), &norm, out.output()))?;
        self.time("embed, gather", through, |b| b.gather(x.input(), &index, Write::Replace, out.output()))?;
        let b = self.data.backend;
        let snake = Snake { frequency: self.data.vector(WIDTH, 1.0)?, gain: self.data.vector(WIDTH, 1.0)? };
        let (mut past, mut streams) = (Past::new(b, 1, 6, WIDTH)?, Streams::new(b, 1)?);
        streams.stage(b, &[Stream { rows: 0..rows - 6, slot: 0, earlier_chunks: 0 }])?;
        self.time("carry with Snake", through, |b| {
            b.carry(x.input(), Some(&snake), &streams, &mut past, out.output())
        })?;
        self.time("gate", self.bytes(3 * self.streamed / 2), |b| {
            b.gate(x.input(), Gate::SwiGlu, out.output().columns(0..WIDTH / 2))
        })
    }

    fn products(&mut self) -> Result<()> {
        let side = self.side;
        let cube = Work::Operations(2 * side.pow(3));
        for (name, activation) in
            [("cuBLAS's large product", Activation::None), ("linear with bias and GELU", Activation::Gelu)]
        {
            let layer = self.data.linear(side, side, activation != Activation::None, Storage::Compact)?;
            let (x, mut out) = (self.matrix(side, side)?, self.matrix(side, side)?);
            self.time(name, cube, |b| b.linear(x.input(), &layer, activation, Write::Replace, out.output()))?;
        }
        Ok(())
    }

    /// Long signals with many channels and with few, and then a vocoder's first layers: a few rows for each of many streams.
    fn convolutions(&mut self, b: &Cuda) -> Result<()> {
        let (mut data, side, taps) = (Data::new(b), self.side, 7);
        for (channels, streams, each) in
            [(256, 1, side * side / 256), (32, 1, side * side / 32), (side / 4, side / 64, 16)]
        {
            let (rows, kernel) =
                (streams * each, data.linear(channels, taps * channels, true, Storage::Exact)?);
            let conv = Conv { kernel, taps, dilation: 3, stride: 1, padding: 9 };
            let (mut segments, own) =
                (Segments::new(b, streams)?, |stream| stream * each..(stream + 1) * each);
            segments
                .stage(b, (0..streams).map(|stream| Segment { input: own(stream), output: own(stream) }))?;
            let (x, mut out) = (data.matrix(rows, channels, 0, 1.0)?, data.matrix(rows, channels, 0, 1.0)?);
            let name = format!("convolve {streams} x {channels} in {}", b.precision());
            self.time(name, Work::Operations(2 * rows * taps * channels * channels), |_| {
                let fusion = Fusion { leak: 0.1, residual: Some(x.input()), ..Fusion::default() };
                b.convolve(x.input(), &conv, &segments, fusion, out.output());
            })?;
        }
        Ok(())
    }

    /// The products of a decoding step, as the backend does them and then with `prefer_cublas`. The first layer is
    /// large enough to stream. The rest are a code predictor's size, where the time goes into starting each launch.
    fn decoding(&mut self) -> Result<()> {
        let (b, width, inner) = (self.data.backend, WIDTH / 2, self.side.min(3072));
        let (cublas, outputs) = (b.preferring_cublas()?, self.streamed / WIDTH);
        let (large, norm) = (
            self.data.linear(outputs, WIDTH, false, Storage::Quantizable)?,
            self.data.norm(NormKind::Rms, width)?,
        );
        let mut layer = |_| {
            let up = self.data.linear(2 * inner, width, false, Storage::Compact)?;
            Ok([up, self.data.linear(width, inner, false, Storage::Compact)?])
        };
        let layers =
            (0..self.streamed.div_ceil(3 * width * inner)).map(&mut layer).collect::<Result<Vec<_>>>()?;
        for rows in [1, 32] {
            let (x, mut out) = (self.matrix(rows, WIDTH)?, self.matrix(rows, outputs)?);
            let (mut hidden, mut gated) = (self.matrix(rows, width)?, self.matrix(rows, inner)?);
            let (mut normed, mut wide) = (b.buffer(rows * width)?, b.buffer(2 * rows * inner)?);
            for (b, by) in [(b, ""), (&cublas, ", cuBLAS")] {
                self.time(format!("linear, {rows} rows{by}"), self.weight_bytes(self.streamed), |_| {
                    b.linear(x.input(), &large, Activation::None, Write::Replace, out.output())
                })?;
                self.time(
                    format!("small layers, {rows} rows{by}"),
                    self.bytes(layers.len() * 3 * width * inner),
                    |_| {
                        for [up, down] in &layers {
                            b.normed_swiglu(
                                hidden.input(),
                                &norm,
                                up,
                                [&mut normed, &mut wide],
                                gated.output(),
                            );
                            b.linear(gated.input(), down, Activation::None, Write::Add, hidden.output());
                        }
                    },
                )?;
            }
        }
        Ok(())
    }

    /// Qwen3-Omni's experts, all of which are chosen so that the bytes are known.
    fn experts(&mut self) -> Result<()> {
        let (b, inner) = (self.data.backend, 768);
        let routed = (self.streamed / (3 * WIDTH * inner)).clamp(1, 32);
        let shape = ExpertShape { routed, chosen: routed, rescaled: true, shared: 0, width: WIDTH, inner };
        let experts = self.data.experts(shape)?;
        for rows in [1, 32] {
            let layout = self.data.layout(Mask::Causal, &Paging::new([(rows, rows)]).spans(), 0)?;
            let (x, mut out) = (self.matrix(rows, WIDTH)?, self.matrix(rows, WIDTH)?);
            let mut routing = Routing::new(b, shape, rows)?;
            self.time(
                format!("experts, {rows} visits each"),
                self.weight_bytes(routed * 3 * WIDTH * inner),
                |b| b.experts(x.input(), &experts, &layout, &mut routing, out.output()),
            )?;
        }
        Ok(())
    }

    /// Sixteen query heads share four cached ones.
    fn attention(&mut self) -> Result<()> {
        let (cached, side) = (WIDTH / 4, self.side);
        let (keys, read) = (self.streamed / (2 * cached), self.bytes(self.streamed));
        for (name, work, sizes) in [
            ("attend, 32 callers decoding", read, vec![(1, keys / 32); 32]),
            ("attend, 1 caller decoding", read, vec![(1, keys)]),
            ("attend, prefill", Work::Operations(2 * side * side * WIDTH), vec![(side, side)]),
        ] {
            let paging = Paging::new(sizes);
            let cache = self.data.cache(paging.shape(1, 4, HEAD_SIZE), &paging.spans())?;
            let layout = self.data.layout(Mask::Causal, &paging.spans(), 0)?;
            let (x, mut out) = (self.matrix(paging.rows(), WIDTH)?, self.matrix(paging.rows(), WIDTH)?);
            self.time(name, work, |b| b.attend(x.input(), &layout, &cache, 0, out.output()))?;
        }
        let rows = self.streamed / WIDTH;
        let (paging, mut qkv) = (Paging::new([(rows, rows)]), self.matrix(rows, WIDTH + 2 * cached)?);
        let mut cache = self.data.backend.cache(paging.shape(1, 4, HEAD_SIZE))?;
        let (layout, rotary) =
            (self.data.layout(Mask::Causal, &paging.spans(), 0)?, self.data.rotary(HEAD_SIZE, true)?);
        // All is read; queries and keys go back, and keys and values to the cache.
        self.time("rotate_and_store", self.bytes(rows * (2 * WIDTH + 5 * cached)), |b| {
            b.rotate_and_store(qkv.output(), Some(&rotary), &layout, &mut cache, 0)
        })
    }

    /// A row is one block's work, so here the time says more than the share.
    fn sampling(&mut self) -> Result<()> {
        let (b, rows) = (self.data.backend, eager((self.side / 128).max(1)));
        let logits = self.data.matrix(rows.get(), VOCABULARY, 0, 20.0)?;
        let mut sampler = Sampler::new(b, rows, VOCABULARY)?;
        for (name, temperature, top_k, top_p) in [
            ("greedy", 0.0, 0, 1.0),
            ("all tokens", 1.0, 0, 1.0),
            ("top-k", 1.0, 50, 0.8),
            ("top-p", 1.0, 0, 0.8),
        ] {
            let params = SamplingParams { temperature, top_k, top_p, uniform: 0.5, ..SamplingParams::GREEDY };
            sampler.stage(b, vec![params; rows.get()], rows)?;
            let work = self.bytes(rows.get() * VOCABULARY);
            self.time(format!("sample, {name}"), work, |b| b.sample(logits.input(), &mut sampler, 0))?;
        }
        Ok(())
    }
}
