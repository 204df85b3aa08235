//! Loaded kernels, and launching them.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::rc::Rc;

use cudarc::driver::sys::{self, CUfunction, CUfunction_attribute, CUmodule};

use super::arguments::Matrix;
use super::compiler::{Compiler, Unit};
use super::context::{Context, call, check};
use crate::Result;

const MOST_ARGUMENTS: usize = 8;

pub struct Module<'a> {
    context: &'a Rc<Context>,
    handle: CUmodule,
    source: &'a str,
}

impl<'a> Module<'a> {
    pub fn load(context: &'a Rc<Context>, compiler: &'a Compiler, unit: Unit) -> Result<Self> {
        let (code, mut handle) = (compiler.machine_code(unit, &context.stats)?, null_mut());
        // SAFETY: the code is whole, as NVRTC wrote it. The context unloads the module.
        unsafe { call!(cuModuleLoadData(&mut handle, code.as_ptr().cast()))? };
        context.modules.borrow_mut().push(handle);
        Ok(Self { context, handle, source: compiler.source(unit.file) })
    }

    /// The driver cannot be asked how many parameters a kernel has, so they are counted in its source.
    pub fn kernel(&self, name: &'static CStr) -> Result<Kernel> {
        let mut function = null_mut();
        // SAFETY: the module is loaded, and the pointer is to a local.
        unsafe { call!(cuModuleGetFunction(&mut function, self.handle, name.as_ptr()))? };
        let declaration =
            self.source.split_once(&format!(" {}(", name.to_string_lossy())).unwrap_or_default().1;
        let parameters = declaration.split_once(')').unwrap_or_default().0.split(',').count();
        let size_of_parameter = |index| {
            let (mut offset, mut size) = (0, 0);
            // SAFETY: both pointers are to locals.
            unsafe { call!(cuFuncGetParamInfo(function, index, &mut offset, &mut size)) }.map(|()| size)
        };
        let parameter_sizes = (0..parameters).map(size_of_parameter).collect::<Result<_>>()?;
        Ok(Kernel { context: Rc::clone(self.context), function, name, parameter_sizes, shared_bytes: 0 })
    }
}

pub struct Kernel {
    context: Rc<Context>,
    function: CUfunction,
    name: &'static CStr,
    parameter_sizes: Vec<usize>,
    shared_bytes: usize,
}

/// A file's kernels, compiled once for any shape and once for the aligned ones that real models have.
pub struct ByAlignment<K> {
    pub any: K,
    pub aligned: K,
}

impl<K> ByAlignment<K> {
    /// Those that may be launched on all these matrices.
    pub fn pick(&self, matrices: &[Matrix]) -> &K {
        if matrices.iter().all(Matrix::is_aligned) { &self.aligned } else { &self.any }
    }
}

#[derive(Clone, Copy)]
pub struct Grid {
    blocks: [usize; 3],
    threads: usize,
}

impl Grid {
    pub fn new(blocks: [usize; 3], threads: usize) -> Self {
        Self { blocks, threads }
    }

    /// At least this many threads, in small blocks, so that even a decoding step spreads over the card.
    pub fn covering(threads: usize) -> Self {
        Self::new([threads.div_ceil(128), 1, 1], 128)
    }
}

/// A value that a kernel takes: a number, an address, or a `repr(C)` struct of those.
pub trait Argument {}

impl<T: Copy> Argument for T {}

impl Kernel {
    /// Gives every launch this much dynamic shared memory. Beyond 48 KB the driver has to be told.
    pub fn with_shared_memory(self, shared_bytes: usize) -> Result<Self> {
        let attribute = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the function is loaded.
        unsafe { call!(cuFuncSetAttribute(self.function, attribute, shared_bytes as i32))? };
        Ok(Self { shared_bytes, ..self })
    }

    /// Queues the kernel, unless the grid is empty.
    ///
    /// # Safety
    /// The arguments must be of the kernel's types, and all that it touches through them must be allocated.
    pub unsafe fn launch(&self, grid: Grid, arguments: &[&dyn Argument]) {
        let sizes = arguments.iter().map(|&argument| size_of_val(argument));
        assert!(sizes.eq(self.parameter_sizes.iter().copied()), "{:?} takes other arguments", self.name);
        if grid.blocks.contains(&0) {
            return;
        }
        self.context.stats.launches.add(1);
        let mut pointers = [null_mut(); MOST_ARGUMENTS];
        for (pointer, &argument) in pointers.iter_mut().zip(arguments) {
            *pointer = std::ptr::from_ref(argument).cast::<c_void>().cast_mut();
        }
        let [x, y, z] = grid.blocks.map(|blocks| u32::try_from(blocks).unwrap_or(u32::MAX));
        let (threads, shared, stream) = (grid.threads as u32, self.shared_bytes as u32, self.context.stream);
        // SAFETY: the driver copies each argument before it returns, and their sizes are the parameters'.
        let status = unsafe {
            sys::cuLaunchKernel(
                self.function,
                x,
                y,
                z,
                threads,
                1,
                1,
                shared,
                stream,
                pointers.as_mut_ptr(),
                null_mut(),
            )
        };
        self.context.note(check(self.name.to_str().unwrap_or_default(), status));
    }
}
