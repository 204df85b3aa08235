//! Convolution over packed signals.

use antiphon_kernels::cpu::{Cpu, Options};
use antiphon_kernels::{Activation, Backend, Conv, Fusion, Precision, Segment, Segments, Storage, Write};
use candle_core::Tensor;

use crate::harness::{Device, F32_TOLERANCE, Failures, Framed, Random, Result, activate, bits, panics};

#[derive(Clone, Copy, Debug)]
struct Shape {
    inputs: usize,
    outputs: usize,
    taps: usize,
    dilation: usize,
    stride: usize,
    padding: usize,
}

const PLAIN: Shape = Shape { inputs: 6, outputs: 17, taps: 3, dilation: 1, stride: 1, padding: 1 };

fn tolerance(device: &Device) -> f32 {
    if device.options.precision == Precision::F32 { F32_TOLERANCE } else { 3e-4 }
}

struct Layer {
    shape: Shape,
    storage: Storage,
    weight: Tensor,
    bias: Tensor,
}

impl Layer {
    fn new(random: &mut Random, shape: Shape) -> Self {
        let weight = random.weight(shape.outputs, shape.taps * shape.inputs);
        Self {
            shape,
            storage: Storage::Fine { taps: shape.taps },
            weight,
            bias: random.matrix(1, shape.outputs, 1.0),
        }
    }

    fn load(&self, device: &Device) -> Result<Conv<Cpu>> {
        let Shape { taps, dilation, stride, padding, .. } = self.shape;
        let kernel = device.load_linear(&self.weight, Some(&self.bias), self.storage)?;
        Ok(Conv { kernel, taps, dilation, stride, padding })
    }

    /// Signals of these lengths, end to end.
    fn pack(&self, lengths: &[usize]) -> Vec<Segment> {
        let (mut input, mut output) = (0..0, 0..0);
        let next = |length: &usize| {
            input = input.end..input.end + length;
            output = output.end..output.end + length.div_ceil(self.shape.stride);
            Segment { input: input.clone(), output: output.clone() }
        };
        lengths.iter().map(next).collect()
    }

    fn expected(&self, x: &Tensor, segments: &[Segment]) -> Result<Tensor> {
        let Shape { inputs, outputs, taps, dilation, stride, padding } = self.shape;
        let kernel = self.weight.reshape((outputs, taps, inputs))?.transpose(1, 2)?.contiguous()?;
        let mut parts = Vec::new();
        for Segment { input, output } in segments.iter().filter(|segment| !segment.output.is_empty()) {
            let signal =
                x.narrow(0, input.start, input.len())?.pad_with_zeros(0, padding, taps * dilation)?;
            let sums = signal.t()?.unsqueeze(0)?.contiguous()?.conv1d(&kernel, 0, stride, dilation, 1)?;
            parts.push(sums.squeeze(0)?.t()?.narrow(0, 0, output.len())?.broadcast_add(&self.bias)?);
        }
        Ok(Tensor::cat(&parts, 0)?)
    }

    fn run(
        &self,
        device: &Device,
        x: &Tensor,
        list: &[Segment],
        fusion: Fusion<Cpu>,
        out: &mut Framed,
    ) -> Result {
        let mut segments = Segments::new(&**device, list.len() + 1)?;
        segments.stage(device, list.iter().cloned())?;
        device.convolve(
            Framed::new(device, x)?.input(),
            &self.load(device)?,
            &segments,
            fusion,
            out.output(),
        );
        Ok(())
    }

    fn run_plain(&self, device: &Device, x: &Tensor, segments: &[Segment]) -> Result<Vec<f32>> {
        let rows = segments.last().map_or(0, |last| last.output.end);
        let mut out = Framed::of_nan(device, rows, self.shape.outputs)?;
        self.run(device, x, segments, Fusion::default(), &mut out)?;
        out.read(device)
    }
}

#[test]
fn each_segment_is_convolved_alone_with_zeros_beyond_its_ends() -> Result {
    const LENGTHS: [usize; 14] = [1, 2, 0, 3, 4, 5, 6, 7, 8, 9, 191, 192, 193, 387];
    let shapes = [
        Shape { inputs: 1, outputs: 1, taps: 1, padding: 0, ..PLAIN },
        Shape { outputs: 15, ..PLAIN },
        Shape { inputs: 16, outputs: 16, stride: 2, ..PLAIN },
        Shape { taps: 7, dilation: 12, padding: 36, ..PLAIN },
        Shape { outputs: 31, taps: 4, dilation: 3, padding: 9, ..PLAIN },
        Shape { outputs: 32, taps: 2, stride: 5, padding: 0, ..PLAIN },
        Shape { inputs: 33, outputs: 33, dilation: 2, stride: 3, padding: 2, ..PLAIN },
        Shape { inputs: 34, outputs: 40, ..PLAIN },
        Shape { outputs: 127, ..PLAIN },
        Shape { outputs: 128, ..PLAIN },
        Shape { outputs: 129, ..PLAIN },
        Shape { outputs: 290, ..PLAIN },
    ];
    let (mut random, mut failures) = (Random::new(), Failures::default());
    for shape in shapes {
        let layer = Layer::new(&mut random, shape);
        let (x, segments) = (random.matrix(LENGTHS.iter().sum(), shape.inputs, 1.0), layer.pack(&LENGTHS));
        let expected = layer.expected(&x, &segments)?;
        for device in Device::all() {
            let actual = layer.run_plain(&device, &x, &segments)?;
            failures.compare(format!("{device}, {shape:?}"), &actual, &expected, tolerance(&device));
        }
    }
    Ok(())
}

#[test]
fn fused_steps_apply_in_their_stated_order() -> Result {
    let cases = [
        (0.1, Activation::None, false, Write::Replace),
        (0.0, Activation::Tanh, false, Write::Replace),
        (1.0, Activation::Gelu, true, Write::Replace),
        (1.0, Activation::None, false, Write::Add),
        (0.1, Activation::Tanh, true, Write::Add),
    ];
    let (mut random, mut failures) = (Random::new(), Failures::default());
    let layer = Layer::new(&mut random, Shape { outputs: 137, stride: 2, ..PLAIN });
    let (x, segments) = (random.matrix(210, 6, 1.0), layer.pack(&[10, 200]));
    let (skip, old) = (random.matrix(105, 137, 1.0), random.matrix(105, 137, 1.0));
    for case @ (leak, activation, has_residual, write) in cases {
        let leaked = x.maximum(&(&x * f64::from(leak))?)?;
        let mut expected = activate(&layer.expected(&leaked, &segments)?, activation)?;
        if has_residual {
            expected = (expected + &skip)?;
        }
        if write == Write::Add {
            expected = (expected + &old)?;
        }
        for device in Device::all() {
            let (skip, mut out) = (Framed::new(&device, &skip)?, Framed::new(&device, &old)?);
            let fusion = Fusion { leak, activation, residual: has_residual.then(|| skip.input()), write };
            layer.run(&device, &x, &segments, fusion, &mut out)?;
            failures.compare(
                format!("{device}, {case:?}"),
                &out.read(&device)?,
                &expected,
                tolerance(&device),
            );
        }
    }
    Ok(())
}

#[test]
fn winograds_form_gives_the_direct_result_whatever_the_taps_and_the_company() -> Result {
    const LENGTHS: [usize; 7] = [1, 3, 0, 5, 241, 21, 270];
    let (mut random, mut failures) = (Random::new(), Failures::default());
    // The last has too few channels for it, and falls back.
    let shapes =
        [(16, 17, 1, 1), (32, 16, 3, 5), (16, 130, 4, 7), (48, 33, 7, 3), (16, 32, 11, 5), (6, 5, 3, 1)];
    for (inputs, outputs, taps, dilation) in shapes {
        let shape = Shape { inputs, outputs, taps, dilation, stride: 1, padding: taps / 2 * dilation };
        let layer = Layer { storage: Storage::Winograd { taps }, ..Layer::new(&mut random, shape) };
        let (rows, segments) = (LENGTHS.iter().sum(), layer.pack(&LENGTHS));
        let (x, old) = (random.matrix(rows, inputs, 1.0), random.matrix(rows, outputs, 1.0));
        let expected = (layer.expected(&x.maximum(&(&x * 0.25)?)?, &segments)? + &old)?;
        for device in Device::all() {
            let mut out = Framed::new(&device, &old)?;
            layer.run(
                &device,
                &x,
                &segments,
                Fusion { leak: 0.25, write: Write::Add, ..Fusion::default() },
                &mut out,
            )?;
            failures.compare(
                format!("{device}, {shape:?}"),
                &out.read(&device)?,
                &expected,
                6.0 * tolerance(&device),
            );

            let together = layer.run_plain(&device, &x, &segments)?;
            let alone = layer.run_plain(&device, &x.narrow(0, 9, 241)?, &layer.pack(&[241]))?;
            assert!(bits(&together[9 * outputs..250 * outputs]) == bits(&alone), "{device}, {shape:?}");
        }
    }
    Ok(())
}

#[test]
fn rows_outside_every_segment_are_left_alone() -> Result {
    let (mut random, mut failures) = (Random::new(), Failures::default());
    let (layer, x, old) =
        (Layer::new(&mut random, PLAIN), random.matrix(9, 6, 1.0), random.matrix(12, 17, 1.0));
    let segments = [Segment { input: 4..9, output: 1..6 }, Segment { input: 2..6, output: 8..11 }];
    let mut expected = old.clone();
    for segment in &segments {
        let rows = layer.expected(&x, std::slice::from_ref(segment))?;
        expected = expected.slice_scatter0(&rows.contiguous()?, segment.output.start)?;
    }
    for device in Device::all() {
        for (segments, expected) in [(&[][..], &old), (&segments, &expected)] {
            let mut out = Framed::new(&device, &old)?;
            layer.run(&device, &x, segments, Fusion::default(), &mut out)?;
            failures.compare(
                format!("{device}, {segments:?}"),
                &out.read(&device)?,
                expected,
                tolerance(&device),
            );
        }
    }
    Ok(())
}

#[test]
fn a_signal_has_the_same_bits_in_any_company_and_on_any_threads() -> Result {
    let mut random = Random::new();
    let (layer, x) = (Layer::new(&mut random, Shape { outputs: 137, ..PLAIN }), random.matrix(320, 6, 1.0));
    for device in Device::all() {
        let alone = layer.run_plain(&device, &x.narrow(0, 7, 203)?, &layer.pack(&[203]))?;
        for threads in [1, 2, 5] {
            let device = Device::new(Options { threads, ..device.options });
            let together = layer.run_plain(&device, &x, &layer.pack(&[7, 203, 110]))?;
            assert!(bits(&together[7 * 137..210 * 137]) == bits(&alone), "{device}, {threads} threads");
        }
    }
    Ok(())
}

#[test]
fn segments_that_overlap_or_leave_their_views_panic() {
    let mut random = Random::new();
    let (layer, x) = (Layer::new(&mut random, PLAIN), random.matrix(8, 6, 1.0));
    for device in Device::all() {
        for (input, output) in [(4..8, 3..7), (5..9, 4..8), (4..8, 5..9)] {
            let segments = [Segment { input: 0..4, output: 0..4 }, Segment { input, output }];
            let mut out = Framed::of_nan(&device, 8, 17).unwrap();
            let run = || _ = layer.run(&device, &x, &segments, Fusion::default(), &mut out);
            assert!(panics(run), "{device}, {segments:?}");
        }
    }
}
