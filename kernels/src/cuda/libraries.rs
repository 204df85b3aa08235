//! Finding NVIDIA's libraries and a card, and saying what to install when one is missing.
//!
//! cudarc panics on a library or a symbol that it cannot load, so nothing else runs before these checks.

use std::ffi::CStr;
use std::fmt;

use cudarc::driver::sys::{self as driver, CUdevice, CUdevice_attribute as Attribute, CUresult};

use super::context::call;
use crate::{Error, Result};

/// The first driver that can describe a kernel's parameters.
const OLDEST_DRIVER: Version = Version(12, 4);
/// The first cards with bf16 tensor cores and asynchronous copies.
const OLDEST_CARD: Version = Version(8, 0);
pub(super) const OLDEST_TOOLKIT: Version = Version(12, 0);

const INSTALL_DRIVER: &str =
    "Install NVIDIA's driver, release 550 or later; in a container, pass `--gpus all`";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub i32, pub i32);

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

#[derive(Clone, Debug)]
pub struct Card {
    pub(super) handle: CUdevice,
    pub name: String,
    pub capability: Version,
    pub multiprocessors: usize,
    pub l2_bytes: usize,
    /// The newest CUDA that its driver runs.
    pub driver: Version,
}

/// Says how to get a toolkit library that this driver can run.
pub(super) fn unusable(library: &str, problem: impl fmt::Display, driver: Version) -> Error {
    let (major, packages) = match driver.0 {
        12 => (12, "nvidia-cuda-nvrtc-cu12 nvidia-cublas-cu12"),
        _ => (13, "'nvidia-cuda-nvrtc==13.*' 'nvidia-cublas==13.*'"),
    };
    Error::Unavailable(format!(
        "{library} {problem}. Install the CUDA {major} toolkit, or `pip install {packages}`, and put the folders \
         that hold libnvrtc and libcublas on LD_LIBRARY_PATH. A name with no version, such as libnvrtc.so, is \
         tried first: to pass over another installation, link those two names in these folders"
    ))
}

impl Card {
    /// Finds card number `ordinal`, and makes sure that every library is there to run it.
    pub fn find(ordinal: usize) -> Result<Self> {
        let driver = driver_version()?;
        let mut count = 0;
        // SAFETY: the driver is loaded, and the pointer is to a local.
        match unsafe { driver::cuInit(0) } {
            CUresult::CUDA_ERROR_NO_DEVICE => {}
            // SAFETY: as above.
            CUresult::CUDA_SUCCESS => unsafe { call!(cuDeviceGetCount(&mut count))? },
            status => {
                let problem = format!("the NVIDIA driver does not start ({status:?}). {INSTALL_DRIVER}");
                return Err(Error::Unavailable(problem));
            }
        }
        if ordinal >= count as usize {
            return Err(match count {
                0 => Error::NoGpu(
                    "the NVIDIA driver finds no GPU. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES".into(),
                ),
                _ => Error::Unavailable(format!(
                    "there is no GPU {ordinal}: the driver finds {count}, numbered from 0"
                )),
            });
        }
        let card = Self::describe(ordinal as i32, driver)?;
        if card.capability < OLDEST_CARD {
            return Err(Error::Unavailable(format!(
                "the {} has compute capability {}, and {OLDEST_CARD} (Ampere) or later is needed",
                card.name, card.capability
            )));
        }
        // SAFETY: these only try to open NVIDIA's libraries, whose initialisers are harmless.
        let present =
            unsafe { [cudarc::nvrtc::sys::is_culib_present(), cudarc::cublas::sys::is_culib_present()] };
        match present {
            [true, true] => Ok(card),
            [false, true] => Err(unusable("NVRTC (libnvrtc)", "is missing", driver)),
            [true, false] => Err(unusable("cuBLAS (libcublas)", "is missing", driver)),
            [false, false] => Err(unusable("NVRTC (libnvrtc) and cuBLAS (libcublas)", "are missing", driver)),
        }
    }

    fn describe(ordinal: i32, driver: Version) -> Result<Self> {
        let (mut handle, mut name) = (0, [0_u8; 256]);
        // SAFETY: both pointers are to locals, and the name's length is given.
        unsafe {
            call!(cuDeviceGet(&mut handle, ordinal))?;
            call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, handle))?;
        }
        let attribute = |attribute| {
            let mut value = 0;
            // SAFETY: the pointer is to a local.
            unsafe { call!(cuDeviceGetAttribute(&mut value, attribute, handle)) }.map(|()| value)
        };
        Ok(Self {
            handle,
            name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned(),
            capability: Version(
                attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
                attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            ),
            multiprocessors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize,
            l2_bytes: attribute(Attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)? as usize,
            driver,
        })
    }
}

fn driver_version() -> Result<Version> {
    // SAFETY: this only tries to open NVIDIA's library, whose initialisers are harmless.
    if !unsafe { driver::is_culib_present() } {
        return Err(Error::NoGpu(format!("the NVIDIA driver (libcuda) is missing. {INSTALL_DRIVER}")));
    }
    let mut number = 0;
    // SAFETY: the library is loaded, every version has this call, and it needs no `cuInit`.
    let status = unsafe { driver::cuDriverGetVersion(&mut number) };
    if status != CUresult::CUDA_SUCCESS {
        // The toolkit ships a libcuda for linking, which answers every call this way.
        return Err(Error::Unavailable(format!(
            "libcuda is no working driver ({status:?}). {INSTALL_DRIVER}"
        )));
    }
    match Version(number / 1000, number % 1000 / 10) {
        old if old < OLDEST_DRIVER => Err(Error::Unavailable(format!(
            "the NVIDIA driver runs CUDA {old}, and {OLDEST_DRIVER} or later is needed. {INSTALL_DRIVER}"
        ))),
        version => Ok(version),
    }
}
