//! Weights made from their own names, for tests and for measuring a model without its checkpoint.
//!
//! tests/reference/seeded.py gives the same bits, so a reference and this program can share a model that no
//! file holds. The server's tests include this file by its path, so it uses nothing else of this crate.

use std::sync::LazyLock;

use antiphon_kernels::Periodic;

/// Prime, so that a matrix's rows do not repeat when it wraps around the table.
const TABLE_LENGTH: usize = 1_048_573;

/// Uniform values of unit variance. Reading them is several times faster than drawing each weight afresh.
static TABLE: LazyLock<Vec<f32>> = LazyLock::new(|| {
    let uniform = |step| ((split_mix(step) >> 40) as f32 / (1 << 23) as f32 - 1.0) * 3f32.sqrt();
    (1..=TABLE_LENGTH as u64).map(uniform).collect()
});

/// The values of the tensor that has this name and shape on disk. Each is exact in bf16.
pub fn tensor(name: &str, shape: &[usize]) -> Periodic {
    let (centre, spread) = centre_and_scale(name, shape);
    Periodic { table: &TABLE, start: offset(name), centre, spread }
}

/// Keeps activations near unit size at any width, and gives each tensor an effect that a test can see.
fn centre_and_scale(name: &str, shape: &[usize]) -> (f32, f32) {
    match name.rsplit('.').next() {
        Some("bias") => (0.0, 0.05),
        // Snake's logarithms.
        Some("alpha" | "beta") => (0.0, 0.3),
        // The scales of residual branches.
        Some("scale" | "gamma") => (0.5, 0.1),
        // With gains of one sign, a head that is tied to the embedding would repeat its input for ever.
        _ if name.ends_with("language_model.norm.weight") => (0.0, 0.25),
        // Norms.
        _ if shape.len() < 2 => (1.0, 0.2),
        Some("weight") if shape.len() > 2 || !name.contains("embed") => {
            let fan_in: usize = shape[1..].iter().product();
            (0.0, (gain(name, shape) / (fan_in as f64).sqrt()) as f32)
        }
        // Embeddings, codebooks and inputs.
        _ => (0.0, 1.0),
    }
}

fn gain(name: &str, shape: &[usize]) -> f64 {
    if name.contains(".conv2d") {
        // The audio encoder's GELUs would leave the sound weaker than the positions added to it.
        2.0
    } else if name.ends_with(".conv1.conv.weight") || name.ends_with(".conv2.conv.weight") {
        // A vocoder adds up a dozen residual units with no norm between them.
        0.5
    } else if matches!(shape, [1, _, _]) {
        // Its last convolution should stay clear of the clamp to [-1, 1].
        0.125
    } else {
        1.0
    }
}

/// Where a tensor starts in the table, by FNV-1a.
fn offset(name: &str) -> usize {
    let absorb = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3);
    (name.bytes().fold(0xCBF2_9CE4_8422_2325, absorb) % TABLE_LENGTH as u64) as usize
}

/// An output of SplitMix64 seeded with zero, counting from 1.
fn split_mix(step: u64) -> u64 {
    let bits = step.wrapping_mul(0x9E37_79B9_7F4A_7C15);
    let bits = (bits ^ (bits >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    bits ^ (bits >> 31)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_rule_gives_the_bits_that_python_gives() {
        // The sum of the values' bf16 bit patterns, and the last value's.
        let tensors: [(&str, &[usize], u64, u32); 11] = [
            ("proj1.bias", &[80], 2_458_764, 0xBA4E),
            ("act1.alpha", &[32], 1_166_309, 0xBE02),
            ("upsample.0.1.gamma", &[32], 515_336, 0x3EC0),
            ("model.norm.weight", &[64], 1_039_460, 0x3F58),
            ("model.embed_tokens.weight", &[1024, 64], 2_134_210_974, 0xBEF0),
            ("lm_head.weight", &[2500, 1000], 79_772_816_559, 0x3A62),
            ("patch_embed.proj.weight", &[8, 3, 2, 16, 16], 390_039_261, 0xBD27),
            ("audio_tower.conv2d2.weight", &[8, 8, 3, 3], 17_980_677, 0xBE51),
            ("block.2.conv1.conv.weight", &[32, 32, 7], 230_089_660, 0x3B1F),
            ("decoder.6.conv.weight", &[1, 96, 7], 21_738_631, 0x3BB1),
            ("pixels", &[4, 1536], 200_171_753, 0xBFD3),
        ];
        for (name, shape, sum, last) in tensors {
            let tensor = tensor(name, shape).values(0..shape.iter().product());
            assert!(tensor.iter().all(|value| value.to_bits() & 0xFFFF == 0), "{name} is not bf16");
            let bits: Vec<u32> = tensor.iter().map(|value| value.to_bits() >> 16).collect();
            assert_eq!(bits.iter().copied().map(u64::from).sum::<u64>(), sum, "{name}");
            assert_eq!(bits.last(), Some(&last), "{name}");
        }
    }

    #[test]
    fn a_tensor_read_in_parts_equals_the_whole() {
        let (name, shape) = ("lm_head.weight", [2500, 1000]);
        let whole = tensor(name, &shape).values(0..2_500_000);
        for part in [0..0, 7..1000, 900_000..2_100_000, 2_499_999..2_500_000] {
            assert!(tensor(name, &shape).values(part.clone()) == whole[part]);
        }
    }
}
