//! The launches of routed experts.

use cudarc::driver::sys::CUdeviceptr;

use super::Cuda;
use super::arguments::{Matrix, int};
use super::kernel::{Grid, Kernel, Module};
use super::memory::Real;
use super::weight::Weight;
use crate::{ExpertShape, Experts, Layout, Result, Routing, View, Write};

pub struct Kernels {
    route: Kernel,
    multiply_few: Kernel,
    multiply_many: Kernel,
    combine: Kernel,
}

impl Kernels {
    pub fn of(module: Module) -> Result<Self> {
        Ok(Self {
            route: module.kernel(c"route")?,
            multiply_few: module.kernel(c"multiply_few")?,
            multiply_many: module.kernel(c"multiply_many")?,
            combine: module.kernel(c"combine")?,
        })
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Routes {
    /// Visits, counts, weights and the layout's rows.
    tables: [CUdeviceptr; 4],
    /// Room, routed, chosen, shared and rescaled.
    sizes: [i32; 5],
}

#[derive(Clone, Copy)]
#[repr(C)]
struct ExpertProduct {
    x: Matrix,
    out: Matrix,
    sharing: i32,
    gated: i32,
}

pub fn experts(
    cuda: &Cuda,
    x: Matrix,
    experts: &Experts<Cuda>,
    layout: &Layout<Cuda>,
    routing: &Routing<Cuda>,
    out: Matrix,
) {
    let (shape @ ExpertShape { width, inner, .. }, rows) = (experts.shape, x.rows as usize);
    assert!(routing.shape == shape && rows <= routing.rows && out.rows == x.rows);
    assert_eq!([x.width, out.width], [int(width); 2]);
    let visits = rows * shape.per_row();
    let routes = Routes {
        tables: [
            routing.visits.address(shape.count() * routing.rows),
            routing.counts.address(shape.count()),
            routing.weights.address(visits),
            layout.rows.address(4 * rows),
        ],
        sizes: [routing.rows, shape.routed, shape.chosen, shape.shared, shape.rescaled.into()].map(int),
    };
    let [gated, results] = [(&routing.gated, inner), (&routing.results, width)]
        .map(|(buffer, width)| cuda.matrix(&View::new(buffer, visits, width)));
    let kernels = cuda.kernels.experts.pick(&[x, gated, results, out]);

    let (data, columns) = (routing.wide.memory.address(0, 4 * rows * shape.scores()), int(shape.scores()));
    let scores = Matrix { data, rows: x.rows, width: columns, stride: columns };
    cuda.device.blas.multiply(
        [cuda.real, Real::F32],
        x,
        experts.router.matrix(cuda.real),
        Write::Replace,
        scores,
    );
    // SAFETY: the arguments are bounded. A row's experts are distinct, so none has more visits than there are rows.
    unsafe { kernels.route.launch(Grid::covering(32 * rows), &[&data, &x.rows, &columns, &routes]) };

    let up = ExpertProduct { x, out: gated, sharing: int(shape.per_row()), gated: 1 };
    multiply(cuda, kernels, up, &experts.up, shape.count(), &routes);
    let down = ExpertProduct { x: gated, out: results, sharing: 1, gated: 0 };
    multiply(cuda, kernels, down, &experts.down, shape.count(), &routes);
    // SAFETY: the arguments are bounded, and `results` has a row for every visit.
    unsafe { kernels.combine.launch(Grid::covering(out.chunks()), &[&results, &routes, &out]) };
}

fn multiply(
    cuda: &Cuda,
    kernels: &Kernels,
    product: ExpertProduct,
    weight: &Weight,
    experts: usize,
    routes: &Routes,
) {
    let (visits, weight_rows) = (product.out.rows as usize, (product.out.width << product.gated) as usize);
    // Each expert may end in a partial tile.
    let grid = |[tile_visits, tile_weight_rows]: [usize; 2]| {
        Grid::new(
            [visits.min(visits / tile_visits + experts), weight_rows.div_ceil(tile_weight_rows), 1],
            128,
        )
    };
    // A tile's empty rows cost arithmetic, and a second tile reads the expert's weights again.
    let are_few = |tile_visits: usize| 4 * visits <= 3 * tile_visits * experts;
    match weight.quantized_kernels() {
        Some(kernels) => {
            assert!(product.x.is_aligned(), "quantised experts need aligned rows");
            let (kernel, tile) =
                if are_few(8) { (&kernels.experts_few, [8, 64]) } else { (&kernels.experts_many, [32, 128]) };
            // SAFETY: the arguments are bounded, and routing lists only visits of these rows.
            unsafe { kernel.launch(grid(tile), &[&product, &weight.argument(), routes]) };
        }
        None => {
            let (kernel, tile) = if are_few(16) {
                (&kernels.multiply_few, [16, 64])
            } else {
                (&kernels.multiply_many, [32, 64])
            };
            // SAFETY: as above.
            unsafe { kernel.launch(grid(tile), &[&product, &weight.matrix(cuda.real), routes]) };
        }
    }
}
