//! The CPU backend against candle in f64, on every instruction set of this processor and in both precisions.

mod attention;
mod conv;
mod decoder;
mod graphs;
mod harness;
mod int4;
mod invariance;
mod ladder;
mod linear;
mod rowwise;
mod sampling;
mod sequences;

#[cfg(target_arch = "aarch64")]
#[test]
fn neon_is_chosen_where_there_are_dot_products() {
    let expected = if std::arch::is_aarch64_feature_detected!("dotprod") { "neon" } else { "portable" };
    assert_eq!(antiphon_kernels::cpu::Isa::fastest().name(), expected);
}
