//! Weights: products and embeddings.

use antiphon_kernels::{Activation, Backend, Precision, Storage, Write};
use candle_core::Tensor;

use crate::harness::{
    Device, F32_TOLERANCE, Failures, Framed, Random, Result, activate, matrix, panics, values,
};

const FINE: Storage = Storage::Fine { taps: 1 };

pub fn multiply(device: &Device, x: &Tensor, weight: &Tensor, storage: Storage) -> Result<Vec<f32>> {
    let (layer, mut out) =
        (device.load_linear(weight, None, storage)?, Framed::of_nan(device, x.dim(0)?, weight.dim(0)?)?);
    device.linear(Framed::new(device, x)?.input(), &layer, Activation::None, Write::Replace, out.output());
    out.read(device)
}

#[test]
fn products_are_right_on_both_sides_of_every_tile() -> Result {
    const ROWS: [usize; 15] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 17, 143, 144, 145, 290];
    const INPUTS_AND_OUTPUTS: [(usize, usize); 9] =
        [(1, 1), (3, 15), (16, 16), (17, 17), (63, 31), (64, 32), (65, 33), (200, 81), (70, 610)];
    let (mut random, mut failures, devices) = (Random::new(), Failures::default(), Device::all());
    for (inputs, outputs) in INPUTS_AND_OUTPUTS {
        let (x, weight) = (random.int8_matrix(290, inputs, 2.0), random.int8_matrix(outputs, inputs, 0.25));
        let expected = x.matmul(&weight.t()?)?;
        for rows in ROWS {
            for device in &devices {
                let actual = multiply(device, &x.narrow(0, 0, rows)?, &weight, Storage::Compact)?;
                let case = format!("{device}, {rows} x {inputs} x {outputs}");
                failures.compare(case, &actual, &expected.narrow(0, 0, rows)?, F32_TOLERANCE);
            }
        }
    }
    Ok(())
}

#[test]
fn the_bias_comes_before_the_activation_and_the_old_output_after() -> Result {
    let (mut random, mut failures) = (Random::new(), Failures::default());
    let (x, weight) = (random.int8_matrix(11, 70, 4.0), random.int8_matrix(41, 70, 0.5));
    let (bias, old) = (random.matrix(1, 41, 1.0), random.matrix(11, 41, 1.0));
    let sums = x.matmul(&weight.t()?)?.broadcast_add(&bias)?;
    for device in Device::all() {
        let layer = device.load_linear(&weight, Some(&bias), Storage::Compact)?;
        for activation in [Activation::None, Activation::Gelu, Activation::Tanh] {
            let new = activate(&sums, activation)?;
            for (write, expected) in [(Write::Add, (&new + &old)?), (Write::Replace, new)] {
                let mut out = Framed::new(&device, &old)?;
                device.linear(Framed::new(&device, &x)?.input(), &layer, activation, write, out.output());
                let case = format!("{device}, {activation:?}, {write:?}");
                failures.compare(case, &out.read(&device)?, &expected, F32_TOLERANCE);
            }
        }
    }
    Ok(())
}

#[test]
fn activations_are_accurate_from_zero_to_saturation() -> Result {
    let sweep = (-600..600).map(|step| step as f32 / 50.0).chain([-1e30, -200.0, -88.0, 88.0, 200.0, 1e30]);
    let (x, mut failures) = (matrix(1206, 1, &sweep.collect::<Vec<_>>()), Failures::default());
    for device in Device::all() {
        let identity = device.load_linear(&matrix(1, 1, &[1.0]), None, Storage::Exact)?;
        for activation in [Activation::Gelu, Activation::Tanh] {
            let (input, mut out) = (Framed::new(&device, &x)?, Framed::of_nan(&device, 1206, 1)?);
            device.linear(input.input(), &identity, activation, Write::Replace, out.output());
            let case = format!("{device}, {activation:?}");
            failures.compare(case, &out.read(&device)?, &activate(&x, activation)?, 6e-7);
        }
    }
    Ok(())
}

#[test]
fn each_storage_rounds_by_as_much_as_it_says() -> Result {
    let mut random = Random::new();
    let (x, weight) = (random.matrix(20, 200, 1.0), random.weight(50, 200));
    let expected = values(&x.matmul(&weight.t()?)?);
    for device in Device::all() {
        for storage in [Storage::Compact, Storage::Sensitive, FINE, Storage::Exact] {
            let actual = multiply(&device, &x, &weight, storage)?;
            let noise: f32 = actual.iter().zip(&expected).map(|(a, b)| (a - b).powi(2)).sum();
            let error = (noise / expected.iter().map(|value| value * value).sum::<f32>()).sqrt();
            let range = match (device.options.precision, storage) {
                // The sum of two of these values peaks at nearly twice their own peak.
                (Precision::Int8 | Precision::Int4, Storage::Compact | Storage::Sensitive)
                    if device.options.isa.name() == "avx2" =>
                {
                    0.007..0.008
                }
                // Rounding both sides to the nearest of 255 levels costs sqrt(2) / 254.
                (Precision::Int8 | Precision::Int4, Storage::Compact | Storage::Sensitive) => 0.005..0.006,
                // Both sides have a root mean square of 32,700 / sqrt(200), and each rounds by 1 / sqrt(12).
                (Precision::Int8 | Precision::Int4, FINE) => 1.6e-4..2e-4,
                _ => 0.0..1e-6,
            };
            assert!(range.contains(&error), "{device}, {storage:?}: {error}");
        }
    }
    Ok(())
}

#[test]
fn int8_sums_hold_extreme_and_silent_groups() -> Result {
    let weights = matrix(3, 128, &[[127.0; 128], [-127.0; 128], [0.0; 128]].concat());
    // Pairs of one sign, with the largest sums that are exact, that round up, and that need a coarser scale.
    let pairs = [[127.0, 0.0], [0.0, -127.0], [0.0, 0.0], [63.5, 63.5], [127.0, 127.0], [-127.0, -127.0]];
    let x = matrix(6, 128, pairs.map(|pair| [pair; 64]).as_flattened().as_flattened());
    let expected = values(&x.matmul(&weights.t()?)?);
    for device in Device::all() {
        let actual = multiply(&device, &x, &weights, Storage::Compact)?;
        assert_eq!(actual[..9], expected[..9], "{device}");
        let is_near = |(actual, expected): (&f32, &f32)| (actual - expected).abs() <= expected.abs() / 126.0;
        assert!(actual.iter().zip(&expected).all(is_near), "{device}: {actual:?}");
    }
    Ok(())
}

#[test]
fn int16_sums_hold_rows_that_are_parallel_peaked_or_silent() -> Result {
    let mut peaked = [0.0; 4096];
    peaked[9] = -64.0;
    let extremes = matrix(4, 4096, &[[1.0; 4096], [-1.0; 4096], peaked, [0.0; 4096]].concat());
    let (expected, mut failures) = ((extremes.matmul(&extremes.t()?)? / 4096.0)?, Failures::default());
    for device in Device::all() {
        failures.compare(
            &device,
            &multiply(&device, &(&extremes / 4096.0)?, &extremes, FINE)?,
            &expected,
            1e-3,
        );
    }
    Ok(())
}

#[test]
fn an_input_that_is_not_finite_spoils_its_own_row_and_no_other() -> Result {
    let mut random = Random::new();
    let (clean, weight) = (values(&random.matrix(3, 70, 1.0)), random.weight(5, 70));
    for device in Device::all() {
        for (column, bad) in (0..70).flat_map(|column| [(column, f32::NAN), (column, f32::INFINITY)]) {
            let mut x = clean.clone();
            x[70 + column] = bad;
            for storage in [Storage::Compact, FINE] {
                let actual = multiply(&device, &matrix(3, 70, &x), &weight, storage)?;
                let finite: Vec<_> = actual.iter().map(|value| value.is_finite()).collect();
                assert_eq!(
                    finite,
                    [[true; 5], [false; 5], [true; 5]].concat(),
                    "{device}, {bad} at {column}"
                );
            }
        }
    }
    Ok(())
}

#[test]
fn an_embedding_replaces_or_adds_the_named_rows() -> Result {
    let (mut random, mut failures) = (Random::new(), Failures::default());
    for (tokens, width) in [(&[][..], 5), (&[69], 1), (&[0, 15, 16, 31, 32, 69, 15], 64), (&[40, 3], 131)] {
        let (table, old) = (random.int8_matrix(70, width, 1.0), random.matrix(tokens.len(), width, 1.0));
        let rows = table.index_select(&Tensor::new(tokens, table.device())?, 0)?;
        for device in Device::all() {
            let weight = device.load_linear(&table, None, Storage::Compact)?.weight;
            for (write, expected) in [(Write::Replace, rows.clone()), (Write::Add, (&rows + &old)?)] {
                let mut out = Framed::new(&device, &old)?;
                device.embed(&weight, &device.row_index(tokens)?, write, out.output());
                let case = format!("{device}, {tokens:?}, {write:?}");
                failures.compare(case, &out.read(&device)?, &expected, 0.0);
            }
        }
    }
    Ok(())
}

#[test]
fn shapes_that_disagree_panic() -> Result {
    let mut random = Random::new();
    for device in Device::all() {
        for (what, inputs, biases, rows, outputs) in
            [("inputs", 9, 4, 2, 4), ("bias", 8, 3, 2, 4), ("rows", 8, 4, 3, 4), ("outputs", 8, 4, 2, 5)]
        {
            let bias = random.matrix(1, biases, 1.0);
            let layer = device.load_linear(&random.weight(4, 8), Some(&bias), Storage::Compact)?;
            let (x, mut out) = (Framed::of_nan(&device, 2, inputs)?, Framed::of_nan(&device, rows, outputs)?);
            let run = || device.linear(x.input(), &layer, Activation::None, Write::Replace, out.output());
            assert!(panics(run), "{device}, {what}");
        }
    }
    Ok(())
}
