//! How weights are stored in a checkpoint and on a device, and what lies between the two.

mod quantization;
mod stored;

pub use self::quantization::{GROUP, Quantization};
pub(crate) use self::quantization::{int4_codes, int4_scalings};
pub(crate) use self::stored::Values;
pub use self::stored::{Dtype, Periodic, Scales, StoredMatrix};

/// How far a weight may be compressed. The CPU makes all these distinctions. A GPU holds whatever it does not quantise
/// in the type of its activations, so a model that needs f32 there runs on [`exact`](crate::Backend::exact).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    /// A decoder's large matrices: in int4 or fp8 if the precision is, and otherwise as `Compact`.
    Quantizable,
    /// Those of them whose rounding costs the model most, which the CPU keeps in int8.
    Sensitive,
    /// A decoder's matrices that the checkpoint has quantised. A GPU keeps them so, unless its precision is f32, and
    /// so does the CPU in int4.
    Quantized(Quantization),
    /// In int8 on the CPU.
    Compact,
    /// In 16 bits at least, for layers whose rounding noise would be heard. A linear layer has one tap.
    Fine { taps: usize },
    /// As `Fine`, for a convolution of stride 1 over whole signals. On the CPU it takes half the multiplications, and
    /// has up to 16 dB more rounding noise.
    Winograd { taps: usize },
    /// Never quantised.
    Exact,
}
