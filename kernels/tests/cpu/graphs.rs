//! A padded backend refuses any forward pass that a real graph would get wrong.

use antiphon_kernels::cpu::{Cpu, Options};
use antiphon_kernels::{
    Activation, Backend, CacheShape, Conv, Error, Fusion, Gate, Graphs, Ladder, Layout, LayoutLimits, Mask,
    NormKind, Precision, Rotary, Segments, Storage, StoredMatrix, View, Write,
};

use crate::harness::{Device, Random, Result, eager};

const ROWS: usize = 4;
const WIDTH: usize = 8;

fn padded() -> Device {
    Device::new(Options { padded: true, threads: 1, ..Options::new(Precision::Int8) })
}

/// Captures `forward(0)`, and says whether `forward(replayed)` may run in its place.
fn replays(cpu: &Cpu, replayed: usize, mut forward: impl FnMut(usize)) -> bool {
    let graphs = Graphs::capture(cpu, Ladder::tokens(ROWS), |_| forward(0)).unwrap();
    match graphs.run(cpu, graphs.ladder().largest(), |_| forward(replayed)) {
        Ok(()) => true,
        Err(Error::UnstableGraph(ROWS)) => false,
        Err(error) => panic!("{error}"),
    }
}

#[test]
fn a_pass_that_depends_on_a_host_value_is_refused() -> Result {
    let (device, mut random) = (padded(), Random::new());
    let cpu: &Cpu = &device;
    let mut linear = |storage| device.load_linear(&random.weight(WIDTH, WIDTH), None, storage);
    let layers = [linear(Storage::Compact)?, linear(Storage::Compact)?];
    let mut conv = Conv { kernel: linear(Storage::Exact)?, taps: 1, dilation: 1, stride: 1, padding: 0 };
    let norms = [(); 2].map(|()| random.norm(NormKind::Rms, WIDTH, false));
    let rotaries = [1.0, 0.5].map(|frequency| Rotary { frequencies: vec![frequency; 2], head_norms: None });
    let shape = CacheShape { layers: 2, pages: 1, heads: 1, head_size: WIDTH / 2 };
    let mut caches = [cpu.cache(shape)?, cpu.cache(shape)?];
    let layout =
        Layout::new(cpu, Mask::Causal, LayoutLimits { rows: eager(ROWS), spans: 1, keys_per_span: 16 })?;
    let (segments, index) = (Segments::new(cpu, 1)?, device.row_index(&[0; ROWS])?);
    let (inputs, mut buffer) = ([cpu.buffer(64)?, cpu.buffer(64)?], cpu.buffer(64)?);

    let cases = [
        "rows",
        "buffer",
        "columns",
        "operation",
        "norm",
        "embedding",
        "weight",
        "activation",
        "leak",
        "padding",
        "rotary",
        "stored layer",
        "stored cache",
        "attended layer",
        "attended cache",
    ];
    for case in cases {
        let mut forward = |host: usize| {
            let pick = |subject| if subject == case { host } else { 0 };
            let (rows, start) = (ROWS - pick("rows"), pick("columns"));
            let x = View::new(&inputs[pick("buffer")], rows, 2 * WIDTH);
            let half = x.columns(start..start + WIDTH);
            let gate = [Gate::SwiGlu, Gate::TanhSigmoid][pick("operation")];
            cpu.gate(x, gate, View::new(&mut buffer, rows, WIDTH));
            cpu.norm(half, &norms[pick("norm")], View::new(&mut buffer, rows, WIDTH));
            let embedding = &layers[pick("embedding")].weight;
            cpu.embed(embedding, &index, Write::Replace, View::new(&mut buffer, rows, WIDTH));
            let (layer, activation) =
                (&layers[pick("weight")], [Activation::None, Activation::Gelu][pick("activation")]);
            cpu.linear(half, layer, activation, Write::Replace, View::new(&mut buffer, rows, WIDTH));
            conv.padding = pick("padding");
            let fusion = Fusion { leak: pick("leak") as f32, ..Fusion::default() };
            cpu.convolve(half, &conv, &segments, fusion, View::new(&mut buffer, rows, WIDTH));
            let (kv, rotary) = (View::new(&mut buffer, rows, WIDTH), Some(&rotaries[pick("rotary")]));
            cpu.rotate_and_store(
                kv,
                rotary,
                &layout,
                &mut caches[pick("stored cache")],
                pick("stored layer"),
            );
            let (cache, out) = (&caches[pick("attended cache")], View::new(&mut buffer, rows, WIDTH));
            cpu.attend(half, &layout, cache, pick("attended layer"), out);
        };
        assert!(replays(cpu, 0, &mut forward), "the same {case}");
        assert!(!replays(cpu, 1, &mut forward), "another {case}");
    }
    Ok(())
}

#[test]
fn a_pass_that_reads_back_writes_or_allocates_is_refused() -> Result {
    let cpu: &Cpu = &padded();
    let (mut buffer, mut table, mut weight) =
        (cpu.buffer(1)?, cpu.table(1)?, cpu.weight(1, 1, Storage::Exact)?);
    let shape = CacheShape { layers: 1, pages: 1, heads: 1, head_size: 2 };
    assert!(replays(cpu, 0, |_| ()));
    assert!(!replays(cpu, 0, |_| cpu.read(&buffer, &mut [0.0]).unwrap()));
    assert!(!replays(cpu, 0, |_| cpu.read_table(&table, &mut [0]).unwrap()));
    assert!(!replays(cpu, 0, |_| cpu.write(&mut buffer, &[0.0])));
    assert!(!replays(cpu, 0, |_| cpu.write_table(&mut table, 0, &[0])));
    assert!(!replays(cpu, 0, |_| cpu.load(&mut weight, 0, &StoredMatrix::of_f32([0.0], 1)).unwrap()));
    assert!(!replays(cpu, 0, |_| _ = cpu.buffer(1)));
    assert!(!replays(cpu, 0, |_| _ = cpu.table(1)));
    assert!(!replays(cpu, 0, |_| _ = cpu.vector(&[0.0])));
    assert!(!replays(cpu, 0, |_| _ = cpu.cache(shape)));
    assert!(!replays(cpu, 0, |_| _ = cpu.weight(1, 1, Storage::Exact)));
    Ok(())
}

#[test]
fn every_bucket_is_captured_and_no_other_size_runs() -> Result {
    let (cpu, mut captured): (&Cpu, _) = (&padded(), Vec::new());
    let graphs = Graphs::capture(cpu, Ladder::sequences(6), |bucket| captured.push(bucket.get()))?;
    assert_eq!(captured, [1, 2, 4, 6]);
    assert!(matches!(graphs.run(cpu, eager(3), |_| unreachable!()), Err(Error::UnstableGraph(3))));
    Ok(())
}

#[test]
fn a_backend_without_graphs_captures_nothing_and_runs_any_size() -> Result {
    let (cpu, mut rows): (&Cpu, _) = (&Device::all()[0], 0);
    let graphs = Graphs::capture(cpu, Ladder::sequences(6), |_| unreachable!())?;
    graphs.run(cpu, eager(3), |bucket| rows = bucket.get())?;
    assert_eq!(rows, 3);
    Ok(())
}
