//! Finds NVIDIA's compiler library, NVRTC, and calls it.

use std::{
    env,
    ffi::{CString, c_char, c_int, c_void},
    path::{Path, PathBuf},
    ptr::null_mut,
    sync::LazyLock,
};

use libloading::Library;

use crate::{driver::Version, unavailable::OLDEST_CUDA};

/// The library's names, newest first. The one without a version is a toolkit's link to a release of any age.
const NAMES: &[&str] = if cfg!(windows) {
    &["nvrtc64_130_0.dll", "nvrtc64_120_0.dll"]
} else {
    &["libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so"]
};

/// Every NVRTC that loads: first those on the system's search path, and then those of CUDA toolkits.
pub static INSTALLED: LazyLock<Vec<Nvrtc>> = LazyLock::new(|| {
    // A name with no folder is searched for by the system.
    let folders = [PathBuf::new()].into_iter().chain(toolkit_folders());
    folders.flat_map(|folder| NAMES.iter().filter_map(move |name| Nvrtc::load(&folder, name))).collect()
});

/// The folders in which a CUDA toolkit, or NVIDIA's package for Python, keeps its libraries.
fn toolkit_folders() -> Vec<PathBuf> {
    let mut roots = Vec::from_iter(["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(env::var_os).map(PathBuf::from));
    roots.push("/usr/local/cuda".into());
    // An empty variable must not load a library from the working directory.
    roots.retain(|root| root.is_absolute());
    let within: &[&str] = if cfg!(windows) { &["bin/x64", "bin/x86_64", "bin"] } else { &["lib64", "lib"] };
    roots.iter().flat_map(|root| within.iter().map(|folder| root.join(folder))).collect()
}

/// What NVRTC makes of a program.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Code {
    /// Machine code, for one compute capability.
    Cubin,
    /// PTX with a closing zero, which a driver compiles for any GPU of that compute capability or later.
    Ptx,
}

/// An `nvrtcResult`. Zero is success.
type Status = c_int;
type Program = *mut c_void;
type Texts = *const *const c_char;

/// A loaded NVRTC.
pub struct Nvrtc {
    pub version: Version,
    /// The compute capabilities that this NVRTC compiles for, times ten. An NVRTC that is too old has none.
    pub capabilities: Vec<u32>,
    library: Library,
    _builtins: Option<Library>,
}

impl Nvrtc {
    fn load(folder: &Path, name: &str) -> Option<Self> {
        // SAFETY: loading NVIDIA's libraries has no conditions.
        let library = unsafe { Library::new(folder.join(name)) }.ok()?;
        let mut major = 0;
        let mut minor = 0;
        // SAFETY: the type is that of nvrtc.h, and the function writes two integers.
        unsafe {
            let version = library.get::<unsafe extern "C" fn(*mut c_int, *mut c_int) -> Status>("nvrtcVersion").ok()?;
            check(version(&mut major, &mut minor)).ok()?;
        }
        // NVRTC opens its builtins by name alone. Outside the search path, that works only if they are loaded already.
        let builtins = if cfg!(windows) {
            format!("nvrtc-builtins64_{major}{minor}.dll")
        } else {
            format!("libnvrtc-builtins.so.{major}.{minor}")
        };
        // SAFETY: as for the library itself.
        let builtins = unsafe { Library::new(folder.join(builtins)) }.ok();
        let mut nvrtc =
            Self { version: Version { major, minor }, capabilities: Vec::new(), library, _builtins: builtins };
        if major >= OLDEST_CUDA {
            nvrtc.capabilities = nvrtc.list_capabilities().ok()?;
        }
        Some(nvrtc)
    }

    /// # Safety
    /// `F` is the type of the function `name`.
    unsafe fn function<F: Copy>(&self, name: &str) -> Result<F, String> {
        // SAFETY: the caller vouches for the type, and no `Nvrtc` is dropped while its functions are in use.
        unsafe { self.library.get::<F>(name) }.map(|symbol| *symbol).map_err(|_| format!("it has no {name}"))
    }

    fn list_capabilities(&self) -> Result<Vec<u32>, String> {
        type List = unsafe extern "C" fn(*mut c_int) -> Status;
        let mut count = 0;
        // SAFETY: the types are those of nvrtc.h, and the list has the length that NVRTC asks for.
        unsafe {
            check(self.function::<List>("nvrtcGetNumSupportedArchs")?(&mut count))?;
            let mut capabilities = vec![0_u32; count as usize];
            check(self.function::<List>("nvrtcGetSupportedArchs")?(capabilities.as_mut_ptr().cast()))?;
            Ok(capabilities)
        }
    }

    /// The compiled `source`, or else NVRTC's log. Each of `headers` is a name and a text.
    pub fn compile(
        &self,
        source: &str,
        headers: &[(&str, &str)],
        options: &[String],
        code: Code,
    ) -> Result<Vec<u8>, String> {
        type Create = unsafe extern "C" fn(*mut Program, *const c_char, *const c_char, c_int, Texts, Texts) -> Status;
        type Compile = unsafe extern "C" fn(Program, c_int, Texts) -> Status;
        type Destroy = unsafe extern "C" fn(*mut Program) -> Status;
        let source = c_string(source);
        let names = Strings::new(headers.iter().map(|header| header.0));
        let texts = Strings::new(headers.iter().map(|header| header.1));
        let options = Strings::new(options.iter().map(String::as_str));
        let mut program = null_mut();
        // SAFETY: the types are those of nvrtc.h, the lists have the lengths given, and the program is used only while
        // it exists.
        unsafe {
            let create = self.function::<Create>("nvrtcCreateProgram")?;
            let compile = self.function::<Compile>("nvrtcCompileProgram")?;
            let destroy = self.function::<Destroy>("nvrtcDestroyProgram")?;
            let name = c"module.cu".as_ptr();
            check(create(&mut program, source.as_ptr(), name, names.count(), texts.list(), names.list()))?;
            let compiled = match (compile(program, options.count(), options.list()), code) {
                (0, Code::Cubin) => self.output(program, "nvrtcGetCUBIN"),
                (0, Code::Ptx) => self.output(program, "nvrtcGetPTX"),
                _ => match self.output(program, "nvrtcGetProgramLog") {
                    Ok(log) => Err(String::from_utf8_lossy(&log).trim_end_matches(['\0', '\n']).to_owned()),
                    Err(cause) => Err(cause),
                },
            };
            destroy(&mut program);
            compiled
        }
    }

    /// The bytes that the function `getter` gives of a program.
    ///
    /// # Safety
    /// `program` exists, and `getter` is one of NVRTC's that have a twin ending in `Size`.
    unsafe fn output(&self, program: Program, getter: &str) -> Result<Vec<u8>, String> {
        type Getter<T> = unsafe extern "C" fn(Program, *mut T) -> Status;
        let mut size = 0;
        // SAFETY: the caller vouches for the program and the name, and the buffer has the size that NVRTC asks for.
        unsafe {
            check(self.function::<Getter<usize>>(&format!("{getter}Size"))?(program, &mut size))?;
            let mut bytes = vec![0_u8; size];
            check(self.function::<Getter<u8>>(getter)?(program, bytes.as_mut_ptr()))?;
            Ok(bytes)
        }
    }
}

fn check(status: Status) -> Result<(), String> {
    if status == 0 { Ok(()) } else { Err(format!("error {status}")) }
}

fn c_string(text: &str) -> CString {
    CString::new(text).expect("no source has a zero")
}

/// A list of strings, as C takes it.
struct Strings {
    pointers: Vec<*const c_char>,
    _owned: Vec<CString>,
}

impl Strings {
    fn new<'a>(texts: impl Iterator<Item = &'a str>) -> Self {
        let owned = Vec::from_iter(texts.map(c_string));
        Self { pointers: owned.iter().map(|text| text.as_ptr()).collect(), _owned: owned }
    }

    fn count(&self) -> c_int {
        self.pointers.len() as c_int
    }

    fn list(&self) -> Texts {
        self.pointers.as_ptr()
    }
}
