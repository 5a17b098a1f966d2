//! NVIDIA's driver: whether it can be called, what its results mean, and the context that calls are made in.

use std::{ffi::CStr, fmt, ptr::null_mut, sync::LazyLock};

use cudarc::driver::sys::{self, CUcontext, CUdevice, CUresult};

use crate::{Unavailable, unavailable::OLDEST_CUDA};

/// The functions that are called in the driver. cudarc panics on a library or a function that is missing, so `IMPORTS`
/// names them all, for `exports` to be asked first.
macro_rules! imports {
    ($($name:ident,)*) => {
        pub use sys::{$($name),*};

        const IMPORTS: &[&str] = &[$(stringify!($name)),*];
    };
}

imports! {
    cuCtxPopCurrent_v2, cuCtxPushCurrent_v2, cuDeviceGet, cuDeviceGetAttribute, cuDeviceGetCount, cuDeviceGetName,
    cuDevicePrimaryCtxRelease_v2, cuDevicePrimaryCtxRetain, cuDeviceTotalMem_v2, cuDriverGetVersion, cuGetErrorString,
    cuGraphAddKernelNode_v2, cuGraphCreate, cuGraphDestroy, cuGraphExecDestroy, cuGraphInstantiateWithFlags,
    cuGraphLaunch, cuInit, cuLaunchKernel, cuMemAllocHost_v2, cuMemAlloc_v2, cuMemFreeHost, cuMemFree_v2,
    cuMemGetInfo_v2, cuMemcpyDtoDAsync_v2, cuMemcpyDtoHAsync_v2, cuMemcpyHtoDAsync_v2, cuModuleGetFunction,
    cuModuleLoadData, cuModuleUnload, cuStreamCreate, cuStreamDestroy_v2, cuStreamSynchronize,
}

fn exports(name: &str) -> bool {
    // SAFETY: loading NVIDIA's libraries has no conditions.
    static IS_PRESENT: LazyLock<bool> = LazyLock::new(|| unsafe { sys::is_culib_present() });
    // SAFETY: the library is there, and the symbol is not used.
    *IS_PRESENT && unsafe { sys::culib().get::<*const ()>(name).is_ok() }
}

/// A major and a minor version of CUDA.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Version(pub i32, pub i32);

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}.{}", self.0, self.1)
    }
}

/// The driver's version. No other function of this file may be called unless it has one.
pub static DRIVER: LazyLock<Result<Version, Unavailable>> = LazyLock::new(|| {
    let mut number = 0;
    // SAFETY: the function is there, and writes one integer.
    if !exports("cuDriverGetVersion") || outcome(unsafe { cuDriverGetVersion(&mut number) }).is_err() {
        return Err(Unavailable::NoDriver);
    }
    let version = Version(number / 1000, number % 1000 / 10);
    if version.0 < OLDEST_CUDA {
        return Err(Unavailable::OldDriver { version: version.to_string() });
    } else if !IMPORTS.iter().all(|name| exports(name)) {
        return Err(Unavailable::NoDriver);
    }
    // SAFETY: the function is there.
    match unsafe { cuInit(0) } {
        CUresult::CUDA_ERROR_STUB_LIBRARY => Err(Unavailable::NoDriver),
        CUresult::CUDA_ERROR_NO_DEVICE => Err(Unavailable::NoCard),
        result => Ok(outcome(result).map(|()| version)?),
    }
});

/// A result other than success.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fault(pub CUresult);

pub fn outcome(result: CUresult) -> Result<(), Fault> {
    if result == CUresult::CUDA_SUCCESS { Ok(()) } else { Err(Fault(result)) }
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let mut text = std::ptr::null();
        // SAFETY: on success, the driver points to a static C string.
        let text = unsafe { outcome(cuGetErrorString(self.0, &mut text)).map(|()| CStr::from_ptr(text)) };
        write!(formatter, "{} (CUDA error {})", text.unwrap_or(c"unknown").to_string_lossy(), self.0 as u32)
    }
}

impl From<Fault> for Unavailable {
    fn from(fault: Fault) -> Self {
        Self::Failed(format!(
            "NVIDIA's driver reports: {fault}. Check that `nvidia-smi` works, and that the card has free memory."
        ))
    }
}

/// One of the driver's objects.
#[derive(Debug, PartialEq)]
pub struct Handle<T>(pub *mut T);

// SAFETY: the driver's functions may be called from any thread.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

/// A card's primary context, which other users of CUDA in the process share.
pub struct Context {
    card: CUdevice,
    raw: Handle<sys::CUctx_st>,
}

impl Context {
    pub fn new(card: CUdevice) -> Result<Self, Fault> {
        let mut raw: CUcontext = null_mut();
        // SAFETY: it writes one handle.
        outcome(unsafe { cuDevicePrimaryCtxRetain(&mut raw, card) })?;
        Ok(Self { card, raw: Handle(raw) })
    }

    /// Makes calls in the context, and leaves the thread with the one that it had.
    pub fn within<T>(&self, calls: impl FnOnce() -> Result<T, Fault>) -> Result<T, Fault> {
        // SAFETY: the context is retained.
        outcome(unsafe { cuCtxPushCurrent_v2(self.raw.0) })?;
        let result = calls();
        // SAFETY: it writes one handle.
        let popped = outcome(unsafe { cuCtxPopCurrent_v2(&mut null_mut()) });
        result.and_then(|result| popped.map(|()| result))
    }

    pub fn call(&self, call: impl FnOnce() -> CUresult) -> Result<(), Fault> {
        self.within(|| outcome(call()))
    }

    pub fn free_bytes(&self) -> Result<u64, Fault> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: it writes the two sizes.
        self.call(|| unsafe { cuMemGetInfo_v2(&mut free, &mut total) })?;
        Ok(free as u64)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: `new` retained it.
        unsafe { cuDevicePrimaryCtxRelease_v2(self.card) };
    }
}
