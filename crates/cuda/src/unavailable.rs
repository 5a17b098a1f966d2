//! Why CUDA cannot be used, and what to install.

/// The oldest major version of CUDA that will do, for the driver and for NVRTC.
pub const OLDEST_CUDA: i32 = 12;
/// The oldest compute capability with the tensor cores' instructions that the kernels use.
pub const MIN_CAPABILITY: u32 = 75;

const DRIVER: &str = "NVIDIA's driver, version 525 or later";
const COMPILER: &str = "the NVRTC of the CUDA version that `nvidia-smi` shows. It is in the CUDA toolkit, or `pip \
                        install nvidia-cuda-nvrtc` (CUDA 13) or `nvidia-cuda-nvrtc-cu12` fetches it. Add its folder \
                        to LD_LIBRARY_PATH (on Windows, PATH)";

/// Why there are no GPUs, or why one cannot be opened. Versions are as NVIDIA writes them, such as `12.4`.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Unavailable {
    /// The driver's library is not there, or is only a stub.
    #[error("CUDA needs NVIDIA's driver, which was not found. Install {DRIVER}.")]
    NoDriver,
    /// The driver is from before CUDA 12.
    #[error("NVIDIA's driver is too old: it supports CUDA {version}, and {OLDEST_CUDA}.0 is needed. Install {DRIVER}.")]
    OldDriver {
        /// The newest CUDA that the driver supports.
        version: String,
    },
    /// The driver finds nothing to drive.
    #[error("NVIDIA's driver finds no GPU. Check that `nvidia-smi` lists one, and CUDA_VISIBLE_DEVICES if it is set.")]
    NoGpu,
    /// The GPU is from before Turing.
    #[error(
        "{description} is too old for CUDA: it is sm_{capability}, and sm_{MIN_CAPABILITY} (GeForce 16 and 20 series, \
         T4) or later is needed. Install its Vulkan driver, and use it as a vulkan device."
    )]
    OldGpu {
        /// The maker's name for the GPU.
        description: String,
        /// The GPU's compute capability, times ten.
        capability: u32,
    },
    /// NVRTC's library is not there.
    #[error("CUDA needs NVIDIA's compiler NVRTC, which was not found. Install {COMPILER}.")]
    NoCompiler,
    /// NVRTC is from before CUDA 12.
    #[error("NVRTC {version} is too old: {OLDEST_CUDA}.0 or later is needed. Install {COMPILER}.")]
    OldCompiler {
        /// NVRTC's version.
        version: String,
    },
    /// The driver could not load what NVRTC compiles.
    #[error(
        "NVRTC {version} is too new for NVIDIA's driver, which supports CUDA {driver}. Update the driver, or install \
         {COMPILER}."
    )]
    NewCompiler {
        /// NVRTC's version.
        version: String,
        /// The newest CUDA that the driver supports.
        driver: String,
    },
    /// The driver or NVRTC refused something. The text says what.
    #[error("{0}")]
    Failed(String),
}
