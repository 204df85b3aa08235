//! The fused operations of [`Backend`], each as the plain ones that define it.

use crate::{Activation, Backend, Gate, In, Layout, Linear, Norm, Out, Rotary, View, Write};

pub fn normed_linear<B: Backend>(
    b: &B,
    x: In<B>,
    norm: &Norm<B>,
    layer: &Linear<B>,
    activation: Activation,
    spare: &mut B::Buffer,
    out: Out<B>,
) {
    let (rows, width) = (x.rows, x.width);
    b.norm(x, norm, View::new(spare, rows, width));
    b.linear(View::new(spare, rows, width), layer, activation, Write::Replace, out);
}

pub fn normed_swiglu<B: Backend>(
    b: &B,
    x: In<B>,
    norm: &Norm<B>,
    layer: &Linear<B>,
    [normed, wide]: [&mut B::Buffer; 2],
    out: Out<B>,
) {
    let (rows, width) = (out.rows, 2 * out.width);
    b.normed_linear(x, norm, layer, Activation::None, normed, View::new(wide, rows, width));
    b.gate(View::new(wide, rows, width), Gate::SwiGlu, out);
}

pub fn rotate_and_attend<B: Backend>(
    b: &B,
    qkv: Out<B>,
    rotary: Option<&Rotary<B>>,
    layout: &Layout<B>,
    cache: &mut B::Cache,
    layer: usize,
    out: Out<B>,
) {
    let View { buffer, offset, rows, width, stride } = qkv;
    b.rotate_and_store(View { buffer, offset, rows, width, stride }, rotary, layout, cache, layer);
    b.attend(View { buffer, offset, rows, width: out.width, stride }, layout, cache, layer, out);
}
