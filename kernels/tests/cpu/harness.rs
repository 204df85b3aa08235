//! What every subject needs: devices, seeded data, guarded buffers and comparisons.

use std::fmt::{self, Display};
use std::ops::Deref;

use antiphon_kernels::cpu::{Cpu, Isa, Options};
use antiphon_kernels::{
    Activation, Backend, BucketRows, In, Linear, Norm, NormKind, Out, Precision, RealRows, RowIndex, Storage,
    StoredMatrix, View,
};
use candle_core::{D, Tensor};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;
pub type Buffer = <Cpu as Backend>::Buffer;

/// What f32 arithmetic may lose on values near 1.
pub const F32_TOLERANCE: f32 = 5e-6;

pub struct Device {
    cpu: Cpu,
    pub options: Options,
}

impl Device {
    pub fn new(options: Options) -> Self {
        Self { cpu: Cpu::new(options).unwrap(), options }
    }

    /// Every instruction set in each precision, on one thread.
    pub fn all() -> Vec<Self> {
        let in_each = |isa| {
            [Precision::F32, Precision::Int8, Precision::Int4]
                .map(|precision| Self::new(Options { threads: 1, isa, ..Options::new(precision) }))
        };
        Isa::available().into_iter().flat_map(in_each).collect()
    }

    pub fn load_linear(
        &self,
        weight: &Tensor,
        bias: Option<&Tensor>,
        storage: Storage,
    ) -> Result<Linear<Cpu>> {
        let (outputs, inputs) = weight.dims2()?;
        let mut packed = self.weight(outputs, inputs, storage)?;
        // In pieces that start and end inside a tile, as fused layers do.
        for (rows, first_output) in values(weight).chunks(37 * inputs).zip((0..).step_by(37)) {
            self.load(&mut packed, first_output, &StoredMatrix::of_f32(rows, inputs))?;
        }
        Ok(Linear { weight: packed, bias: bias.map(values) })
    }

    pub fn row_index(&self, rows: &[u32]) -> Result<RowIndex<Cpu>> {
        let mut index = RowIndex::new(&self.cpu, eager(rows.len()))?;
        index.stage(&self.cpu, rows.iter().copied(), eager(rows.len()))?;
        Ok(index)
    }
}

impl Deref for Device {
    type Target = Cpu;

    fn deref(&self) -> &Cpu {
        &self.cpu
    }
}

impl Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {:?}", self.options.isa.name(), self.options.precision)
    }
}

pub fn eager(rows: usize) -> BucketRows {
    BucketRows::eager(RealRows(rows))
}

pub struct Random(pub StdRng);

impl Random {
    pub fn new() -> Self {
        Self(StdRng::seed_from_u64(1))
    }

    /// Uniform within `±bound`, and exact in f32.
    pub fn matrix(&mut self, rows: usize, width: usize, bound: f32) -> Tensor {
        let values: Vec<_> = (0..rows * width).map(|_| self.0.random_range(-bound..bound)).collect();
        matrix(rows, width, &values)
    }

    /// Keeps the size of the values that it multiplies.
    pub fn weight(&mut self, outputs: usize, inputs: usize) -> Tensor {
        self.matrix(outputs, inputs, (3.0 / inputs as f32).sqrt())
    }

    /// Values that int8 holds exactly: each group of 64 is whole numbers that peak at 127, times a power of
    /// two of its own, and no pair of neighbours sums to more. On these, an int8 product can be held to the tolerance of f32.
    pub fn int8_matrix(&mut self, rows: usize, width: usize, bound: f32) -> Tensor {
        let mut values = vec![0.0; rows * width];
        for group in values.chunks_mut(width).flat_map(|row| row.chunks_mut(64)) {
            let scale = bound / (128 << self.0.random_range(0..3)) as f32;
            group.fill_with(|| self.0.random_range(-127..=127) as f32 * scale);
            group[self.0.random_range(0..group.len())] = if self.0.random() { 127.0 } else { -127.0 } * scale;
            for [first, second] in group.as_chunks_mut().0 {
                *second *= if (*first + *second).abs() > 127.0 * scale { -1.0 } else { 1.0 };
            }
        }
        matrix(rows, width, &values)
    }

    pub fn norm(&mut self, kind: NormKind, width: usize, biased: bool) -> Norm<Cpu> {
        let gain = (0..width).map(|_| self.0.random_range(0.5..1.5)).collect();
        Norm { kind, gain, bias: biased.then(|| values(&self.matrix(1, width, 1.0))), epsilon: 0.01 }
    }
}

pub fn matrix(rows: usize, width: usize, values: &[f32]) -> Tensor {
    let values = values.iter().copied().map(f64::from).collect();
    Tensor::from_vec(values, (rows, width), &candle_core::Device::Cpu).unwrap()
}

pub fn values(tensor: &Tensor) -> Vec<f32> {
    let values: Vec<f64> = tensor.flatten_all().unwrap().to_vec1().unwrap();
    values.into_iter().map(|value| value as f32).collect()
}

pub fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| value.to_bits()).collect()
}

pub fn activate(x: &Tensor, activation: Activation) -> Result<Tensor> {
    Ok(match activation {
        Activation::None => x.clone(),
        Activation::Gelu => x.gelu_erf()?,
        Activation::Tanh => x.tanh()?,
        Activation::GeluTanh => x.gelu()?,
        Activation::Silu => x.silu()?,
    })
}

/// Along the last axis.
pub fn normalize(x: &Tensor, norm: &Norm<Cpu>) -> Result<Tensor> {
    let x = match norm.kind {
        NormKind::Rms => x.clone(),
        NormKind::Layer => x.broadcast_sub(&x.mean_keepdim(D::Minus1)?)?,
    };
    let deviation = (x.sqr()?.mean_keepdim(D::Minus1)? + f64::from(norm.epsilon))?.sqrt()?;
    let x = x.broadcast_div(&deviation)?.broadcast_mul(&matrix(1, norm.gain.len(), &norm.gain))?;
    Ok(match &norm.bias {
        Some(bias) => x.broadcast_add(&matrix(1, bias.len(), bias))?,
        None => x,
    })
}

/// A matrix in the middle columns of a larger buffer. The rest is a marked NaN, so a stray read spoils the
/// result and a stray write is caught.
pub struct Framed {
    buffer: Buffer,
    rows: usize,
    width: usize,
}

impl Framed {
    const MARGIN: usize = 3;
    const MARK: f32 = f32::from_bits(0x7fc0_1234);

    pub fn new(cpu: &Cpu, contents: &Tensor) -> Result<Self> {
        let (rows, width) = contents.dims2()?;
        let stride = width + 2 * Self::MARGIN;
        let mut all = vec![Self::MARK; (rows + 1) * stride];
        for (row, contents) in all.chunks_mut(stride).zip(values(contents).chunks(width)) {
            row[Self::MARGIN..][..width].copy_from_slice(contents);
        }
        let mut buffer = cpu.buffer(all.len())?;
        cpu.write(&mut buffer, &all);
        Ok(Self { buffer, rows, width })
    }

    /// For an output that must be replaced without being read.
    pub fn of_nan(cpu: &Cpu, rows: usize, width: usize) -> Result<Self> {
        Self::new(cpu, &matrix(rows, width, &vec![f32::NAN; rows * width]))
    }

    pub fn input(&self) -> In<'_, Cpu> {
        Self::view(&self.buffer, self.rows, self.width)
    }

    pub fn output(&mut self) -> Out<'_, Cpu> {
        Self::view(&mut self.buffer, self.rows, self.width)
    }

    fn view<T>(buffer: T, rows: usize, width: usize) -> View<T> {
        View::new(buffer, rows, width + 2 * Self::MARGIN).columns(Self::MARGIN..Self::MARGIN + width)
    }

    pub fn read(&self, cpu: &Cpu) -> Result<Vec<f32>> {
        let stride = self.width + 2 * Self::MARGIN;
        let (mut all, mut contents) = (vec![0.0; (self.rows + 1) * stride], Vec::new());
        cpu.read(&self.buffer, &mut all)?;
        for (index, value) in all.into_iter().enumerate() {
            let (row, column) = (index / stride, index % stride);
            if row < self.rows && (Self::MARGIN..Self::MARGIN + self.width).contains(&column) {
                contents.push(value);
            } else {
                assert_eq!(value.to_bits(), Self::MARK.to_bits(), "row {row} was written outside the view");
            }
        }
        Ok(contents)
    }
}

/// Collects a table's bad cases, and fails with all of them when it is dropped.
#[derive(Default)]
pub struct Failures(Vec<String>);

impl Failures {
    /// The tolerance is absolute up to 1, and relative beyond.
    pub fn compare(&mut self, case: impl Display, actual: &[f32], expected: &Tensor, tolerance: f32) {
        let expected = values(expected);
        assert_eq!(actual.len(), expected.len(), "{case}");
        let close = |i: usize| (actual[i] - expected[i]).abs() <= tolerance * expected[i].abs().max(1.0);
        if let Some(i) = (0..actual.len()).find(|&i| !close(i)) {
            self.0.push(format!("{case}: element {i} is {}, not {}", actual[i], expected[i]));
        }
    }
}

impl Drop for Failures {
    fn drop(&mut self) {
        assert!(self.0.is_empty() || std::thread::panicking(), "bad cases:\n{}", self.0.join("\n"));
    }
}

pub fn panics(operation: impl FnOnce()) -> bool {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(operation)).is_err()
}
