//! The register tile that linear layers, convolutions and attention are all made of.
//!
//! It broadcasts one value of each row against vectors of 16 columns. Every output is one chain of
//! multiply-adds in the order of the inputs, so its bits do not depend on the tile it falls in.

use super::math::Math;
use super::memory::{Rows, RowsMut};
use super::simd::{LANES, MAX_PANELS, Simd};
use crate::{Activation, Write};

/// `R` rows of up to `MAX_PANELS` vectors. Those beyond `S::PANELS` are never used, and compile away.
pub type Tile<S, const R: usize> = [[<S as Simd>::F; MAX_PANELS]; R];

#[inline(always)]
pub fn zeros<S: Simd, const R: usize>(s: S) -> Tile<S, R> {
    [[s.splat(0.0); MAX_PANELS]; R]
}

/// Calls `$target.$method::<_, R>(..)` with `R` equal to `$rows`, which is at most the constant `$most`.
macro_rules! with_rows {
    ($rows:expr, $most:expr, $target:ident.$method:ident $arguments:tt) => {
        with_rows!(@arms $rows, $most, $target.$method $arguments, 1 2 3 4 5 6 7 8)
    };
    (@arms $rows:expr, $most:expr, $target:ident.$method:ident $arguments:tt, $($count:literal)*) => {
        match $rows {
            $($count if const { $most >= $count } => $target.$method::<_, $count> $arguments,)*
            _ => unreachable!("more rows than a tile holds"),
        }
    };
}
pub(super) use with_rows;

/// A type that weights or cached keys and values are kept in: f32, or the bits of f16.
pub trait Element: Copy + Default + Send + Sync {
    fn load<S: Simd>(s: S, values: &[Self; LANES]) -> S::F;
    fn narrow<S: Simd>(s: S, v: S::F) -> [Self; LANES];
}

impl Element for f32 {
    #[inline(always)]
    fn load<S: Simd>(s: S, values: &[f32; LANES]) -> S::F {
        s.load(values)
    }

    #[inline(always)]
    fn narrow<S: Simd>(s: S, v: S::F) -> [f32; LANES] {
        s.to_array(v)
    }
}

impl Element for u16 {
    #[inline(always)]
    fn load<S: Simd>(s: S, bits: &[u16; LANES]) -> S::F {
        s.load_f16(bits)
    }

    /// Saturates: an infinite key would turn its whole sequence into NaN.
    #[inline(always)]
    fn narrow<S: Simd>(s: S, v: S::F) -> [u16; LANES] {
        let largest = half::f16::MAX.to_f32();
        s.to_f16(s.min(s.splat(largest), s.max(s.splat(-largest), v)))
    }
}

/// A slice, and the distance between its rows.
#[derive(Clone, Copy)]
pub struct Strided<T>(pub T, pub usize);

/// `tile[r][p] += sum over d < depth of rows[r][d] * panels[p][d]`, where `panels[p][d]` is a vector.
#[inline(always)]
pub fn accumulate<S: Simd, T: Element, const R: usize>(
    s: S,
    tile: &mut Tile<S, R>,
    Strided(rows, row_stride): Strided<&[f32]>,
    Strided(panels, panel_stride): Strided<[&[T]; MAX_PANELS]>,
    depth: usize,
) {
    let Some(last) = depth.checked_sub(1) else { return };
    assert!((R - 1) * row_stride + depth <= rows.len());
    for panel in &panels[..S::PANELS] {
        assert!(last * panel_stride + LANES <= panel.len());
    }
    for d in 0..depth {
        let mut columns = [s.splat(0.0); MAX_PANELS];
        for p in 0..S::PANELS {
            // SAFETY: asserted above for the last `d`.
            columns[p] = T::load(s, unsafe { &*panels[p].as_ptr().add(d * panel_stride).cast() });
        }
        for (r, sums) in tile.iter_mut().enumerate() {
            // SAFETY: asserted above for the last `r` and `d`.
            let value = s.splat(unsafe { *rows.get_unchecked(r * row_stride + d) });
            for p in 0..S::PANELS {
                sums[p] = s.mul_add(value, columns[p], sums[p]);
            }
        }
    }
}

/// What happens to a finished tile on its way to the output.
pub struct Epilogue<'a> {
    pub bias: Option<&'a [f32]>,
    pub activation: Activation,
    pub residual: Option<Rows<'a>>,
    pub write: Write,
    pub out: RowsMut<'a>,
}

impl Epilogue<'_> {
    /// A short bias or residual would otherwise be filled with zeros, as the end of a row is.
    pub fn check_widths(&self) {
        assert!(self.bias.is_none_or(|bias| bias.len() == self.out.width), "bias of another width");
        assert!(self.residual.is_none_or(|rows| rows.width == self.out.width), "residual of another width");
    }

    /// # Safety
    /// No other task may use the part of the output that the tile covers.
    #[inline(always)]
    pub unsafe fn finish<S: Simd>(
        &self,
        s: S,
        tile: &[[S::F; MAX_PANELS]],
        first_row: usize,
        first_column: usize,
    ) {
        // SAFETY: the same promise.
        unsafe { self.finish_every(s, tile, first_row, 1, first_column) }
    }

    /// For a tile whose rows lie `step` apart.
    ///
    /// # Safety
    /// As for [`finish`](Self::finish).
    #[inline(always)]
    pub unsafe fn finish_every<S: Simd>(
        &self,
        s: S,
        tile: &[[S::F; MAX_PANELS]],
        first_row: usize,
        step: usize,
        first_column: usize,
    ) {
        let starts = (first_column..self.out.width).step_by(LANES).take(S::PANELS);
        for (p, start) in starts.enumerate() {
            let columns = start..self.out.width.min(start + LANES);
            let bias = match self.bias {
                Some(bias) => s.load_some(&bias[start..]),
                None => s.splat(0.0),
            };
            for (index, sums) in tile.iter().enumerate() {
                let row = first_row + index * step;
                // SAFETY: the caller owns the tile's part of the output.
                let out = unsafe { self.out.part(row, columns.clone()) };
                let mut value = s.activate(self.activation, s.add(sums[p], bias));
                if let Some(residual) = &self.residual {
                    value = s.add(value, s.load_some(&residual.row(row)[start..]));
                }
                if self.write == Write::Add {
                    value = s.add(value, s.load_some(out));
                }
                s.store_some(value, out);
            }
        }
    }
}
