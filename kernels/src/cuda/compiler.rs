//! The kernels' sources, compiled by NVRTC for the card at hand and kept on disk.
//!
//! The result is machine code and not PTX, which a driver older than NVRTC would refuse.

use std::ffi::{CStr, CString, c_char};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::ptr::null_mut;

use cudarc::nvrtc::sys::{self as nvrtc, nvrtcProgram, nvrtcResult};

use super::Options;
use super::libraries::{Card, OLDEST_TOOLKIT, Version, unusable};
use super::memory::Real;
use super::sources::Sources;
use crate::{DeviceStats, Error, Result};

/// One compilation of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Unit {
    pub file: &'static str,
    pub real: Real,
    /// Whether it may take every chunk to be whole, and to start on 16 bytes.
    pub aligned: bool,
    /// The macro that it depends on, if any: a cached head's `CHANNELS`, or a weight's `BITS`.
    pub size: Option<(&'static str, usize)>,
}

impl Unit {
    pub fn new(file: &'static str, real: Real) -> Self {
        Self { file, real, aligned: false, size: None }
    }

    pub fn with(self, name: &'static str, size: usize) -> Self {
        Self { size: Some((name, size)), ..self }
    }

    pub(super) fn options(self, Version(major, minor): Version) -> Vec<String> {
        let switches = [("BF16", usize::from(self.real == Real::Bf16)), ("ALIGNED", self.aligned.into())];
        let macros = switches.into_iter().chain(self.size).map(|(name, value)| format!("-D{name}={value}"));
        [format!("--gpu-architecture=sm_{major}{minor}"), "--std=c++17".into()]
            .into_iter()
            .chain(macros)
            .collect()
    }
}

pub struct Compiler {
    pub version: Version,
    capability: Version,
    sources: Sources,
    folder: Option<PathBuf>,
}

impl Compiler {
    /// NVRTC must be present, as it is for any card that was found.
    pub fn new(card: &Card, options: &Options) -> Result<Self> {
        let mut version = Version(0, 0);
        // SAFETY: both pointers are to fields of a local.
        check(unsafe { nvrtc::nvrtcVersion(&mut version.0, &mut version.1) })?;
        let problem = if version < OLDEST_TOOLKIT {
            format!("is version {version}, older than {OLDEST_TOOLKIT}")
        } else if version.0 > card.driver.0 {
            format!("is version {version}, whose code a driver for CUDA {} cannot load", card.driver)
        } else if !architectures()?.contains(&(10 * card.capability.0 + card.capability.1)) {
            format!("is version {version}, which does not know compute capability {}", card.capability)
        } else {
            let (sources, folder) =
                (Sources::read(options.kernel_sources.as_deref())?, options.kernel_cache.clone());
            return Ok(Self { version, capability: card.capability, sources, folder });
        };
        Err(unusable("NVRTC", problem, card.driver))
    }

    pub fn source(&self, file: &str) -> &str {
        self.sources.text(file)
    }

    /// A folder that cannot be read or written only costs the time to compile.
    pub fn machine_code(&self, unit: Unit, stats: &DeviceStats) -> Result<Vec<u8>> {
        let options = unit.options(self.capability);
        let headers: Vec<_> = self.sources.headers().collect();
        let key = hash((self.source(unit.file), headers, &options, self.version.to_string()));
        let path = self.folder.as_ref().map(|folder| folder.join(format!("{}-{key:016x}", unit.file)));
        if let Some(code) = path.as_deref().and_then(read_whole) {
            return Ok(code);
        }
        stats.compilations.add(1);
        let code = Program::compile(&self.sources, unit.file, &options)?.machine_code()?;
        if let Some(path) = path {
            write_whole(&path, &code).ok();
        }
        Ok(code)
    }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// The driver is given code with no length, so a file that was cut short or damaged must never reach it.
fn read_whole(path: &Path) -> Option<Vec<u8>> {
    let bytes = std::fs::read(path).ok()?;
    let (code, sum) = bytes.split_last_chunk()?;
    (hash(code) == u64::from_le_bytes(*sum)).then(|| code.to_vec())
}

fn write_whole(path: &Path, code: &[u8]) -> std::io::Result<()> {
    std::fs::create_dir_all(path.parent().unwrap_or(path))?;
    std::fs::write(path, [code, &hash(code).to_le_bytes()].concat())
}

fn check(status: nvrtcResult) -> Result<()> {
    status.result().map_err(|_| Error::Device(format!("NVRTC returned {status:?}")))
}

fn architectures() -> Result<Vec<i32>> {
    let mut count = 0;
    // SAFETY: the list has the length that NVRTC asked for.
    unsafe {
        check(nvrtc::nvrtcGetNumSupportedArchs(&mut count))?;
        let mut list = vec![0; count as usize];
        check(nvrtc::nvrtcGetSupportedArchs(list.as_mut_ptr())).map(|()| list)
    }
}

pub(super) struct Program(nvrtcProgram);

impl Program {
    pub fn compile(sources: &Sources, file: &str, options: &[String]) -> Result<Self> {
        let c = |text: &str| CString::new(text).expect("sources and options hold no NUL");
        let pointers = |texts: &[CString]| texts.iter().map(|text| text.as_ptr()).collect::<Vec<_>>();
        let (source, name) = (c(sources.text(file)), c(file));
        let (names, headers): (Vec<_>, Vec<_>) =
            sources.headers().map(|(name, text)| (c(name), c(text))).unzip();
        let options: Vec<_> = options.iter().map(|option| c(option)).collect();
        let mut handle = null_mut();
        // SAFETY: every string outlives the call, and both lists have the length given.
        check(unsafe {
            let (headers, names, count) = (pointers(&headers), pointers(&names), names.len() as i32);
            nvrtc::nvrtcCreateProgram(
                &mut handle,
                source.as_ptr(),
                name.as_ptr(),
                count,
                headers.as_ptr(),
                names.as_ptr(),
            )
        })?;
        let program = Self(handle);
        // SAFETY: the program was just made, and the list has the length given.
        match unsafe { nvrtc::nvrtcCompileProgram(handle, options.len() as i32, pointers(&options).as_ptr()) }
        {
            nvrtcResult::NVRTC_SUCCESS => Ok(program),
            status => Err(Error::Device(format!("{file} does not compile ({status:?}): {}", program.log()?))),
        }
    }

    pub fn log(&self) -> Result<String> {
        let bytes = self.output(nvrtc::nvrtcGetProgramLogSize, nvrtc::nvrtcGetProgramLog)?;
        Ok(CStr::from_bytes_until_nul(&bytes).unwrap_or_default().to_string_lossy().into_owned())
    }

    pub fn machine_code(&self) -> Result<Vec<u8>> {
        self.output(nvrtc::nvrtcGetCUBINSize, nvrtc::nvrtcGetCUBIN)
    }

    fn output(
        &self,
        size: unsafe fn(nvrtcProgram, *mut usize) -> nvrtcResult,
        get: unsafe fn(nvrtcProgram, *mut c_char) -> nvrtcResult,
    ) -> Result<Vec<u8>> {
        let mut len = 0;
        // SAFETY: the two calls are a pair, so the buffer has the size that the second one fills.
        unsafe {
            check(size(self.0, &mut len))?;
            let mut bytes = vec![0_u8; len];
            check(get(self.0, bytes.as_mut_ptr().cast())).map(|()| bytes)
        }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: the handle is this program's own.
        unsafe { nvrtc::nvrtcDestroyProgram(&mut self.0) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cached_file_that_is_not_whole_is_not_used() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("new/rows");
        write_whole(&path, b"machine code").unwrap();
        assert_eq!(read_whole(&path).unwrap(), b"machine code");
        let whole = std::fs::read(&path).unwrap();
        for damaged in [&whole[..0], &whole[..whole.len() - 1], &whole[1..]] {
            std::fs::write(&path, damaged).unwrap();
            assert_eq!(read_whole(&path), None);
        }
    }
}
