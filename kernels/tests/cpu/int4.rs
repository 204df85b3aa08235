//! Products in int4, against the GPU's reference, which rounds to the same levels and works in f32.

use antiphon_kernels::cpu::{Isa, Options};
use antiphon_kernels::{
    Activation, Backend, Dtype, Linear, Precision, Quantization, Scales, Storage, StoredMatrix, Write,
};

use crate::harness::{Device, F32_TOLERANCE, Failures, Framed, Random, Result, bits, matrix, values};
use crate::linear::multiply;

fn devices(threads: usize) -> impl Iterator<Item = Device> {
    Isa::available()
        .into_iter()
        .map(move |isa| Device::new(Options { isa, threads, ..Options::new(Precision::Int4) }))
}

fn reference() -> Device {
    Device::new(Options { reference: true, ..Options::new(Precision::Int4) })
}

#[test]
fn products_are_those_of_the_gpus_weights_on_both_sides_of_every_tile() -> Result {
    let (mut random, mut failures) = (Random::new(), Failures::default());
    for (inputs, outputs) in [(32, 1), (64, 16), (96, 17), (160, 33), (544, 81), (64, 610)] {
        let (x, weight) = (random.int8_matrix(146, inputs, 1.0), random.weight(outputs, inputs));
        let expected = matrix(146, outputs, &multiply(&reference(), &x, &weight, Storage::Quantizable)?);
        for device in devices(1) {
            for rows in [1, 2, 3, 4, 5, 8, 9, 146] {
                let actual = multiply(&device, &x.narrow(0, 0, rows)?, &weight, Storage::Quantizable)?;
                let case = format!("{device}, {rows} x {inputs} x {outputs}");
                failures.compare(case, &actual, &expected.narrow(0, 0, rows)?, F32_TOLERANCE);
            }
        }
    }
    Ok(())
}

#[test]
fn a_rows_bits_depend_neither_on_its_batch_nor_on_the_threads() -> Result {
    let mut random = Random::new();
    let (x, weight) = (random.matrix(11, 160, 1.0), random.weight(700, 160));
    for (one, three) in devices(1).zip(devices(3)) {
        for storage in [Storage::Quantizable, Storage::Sensitive] {
            let all = bits(&multiply(&one, &x, &weight, storage)?);
            for (device, first, rows) in [(&one, 10, 1), (&one, 3, 2), (&three, 0, 1), (&three, 2, 5)] {
                let some = bits(&multiply(device, &x.narrow(0, first, rows)?, &weight, storage)?);
                assert!(some == all[first * 700..][..rows * 700], "{device}, {storage:?}, {rows} rows");
            }
        }
    }
    Ok(())
}

#[test]
fn a_sensitive_matrix_and_one_of_partial_groups_stay_in_int8() -> Result {
    let mut random = Random::new();
    for (storage, inputs) in [(Storage::Sensitive, 64), (Storage::Quantizable, 70)] {
        let (x, weight) = (random.matrix(3, inputs, 1.0), random.weight(20, inputs));
        for device in devices(1) {
            assert_eq!(
                multiply(&device, &x, &weight, storage)?,
                multiply(&device, &x, &weight, Storage::Compact)?
            );
        }
    }
    Ok(())
}

/// Rows of one level give the largest sums. The last two rows have levels that a second rounding would move.
#[test]
fn a_checkpoints_own_levels_are_kept_and_extreme_sums_hold() -> Result {
    const INPUTS: usize = 256;
    let codes = (0..16).map(|code| code * 0x11).chain([0x9a, 0x7d]);
    let bytes: Vec<u8> = codes.flat_map(|both| [both; INPUTS / 2]).collect();
    let scales = Scales { values: (1..=36).map(|scale| scale as f32 / 8.0).collect(), block: [1, 128] };
    let stored =
        StoredMatrix::new([18, INPUTS], Dtype::Quantized(Quantization::Int4), Some(scales), |at, out| {
            out.copy_from_slice(&bytes[at..][..out.len()]);
            Ok(())
        });
    let alternating = (0..INPUTS).map(|input| if input & 2 == 0 { 127.0 } else { -127.0 }).collect();
    let x = matrix(3, INPUTS, &[vec![127.0; INPUTS], vec![-127.0; INPUTS], alternating].concat());
    let weights = matrix(18, INPUTS, &stored.to_f32()?);
    for device in devices(1) {
        let mut weight = device.weight(18, INPUTS, Storage::Quantized(Quantization::Int4))?;
        device.load(&mut weight, 0, &stored)?;
        let mut rows = Framed::of_nan(&device, 18, INPUTS)?;
        device.embed(&weight, &device.row_index(&Vec::from_iter(0..18))?, Write::Replace, rows.output());
        assert_eq!(rows.read(&device)?, values(&weights), "{device}");
        let (layer, mut out) = (Linear { weight, bias: None }, Framed::of_nan(&device, 3, 18)?);
        device.linear(
            Framed::new(&device, &x)?.input(),
            &layer,
            Activation::None,
            Write::Replace,
            out.output(),
        );
        assert_eq!(out.read(&device)?, values(&x.matmul(&weights.t()?)?), "{device}");
    }
    Ok(())
}
