//! The machine's devices, and the back end that a [`LoadOptions`] asks for.

use ingle_devices::Choice;
pub use ingle_devices::Devices;

use crate::{Error, LoadOptions};

/// Something that a model or a graph can run on.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Device {
    /// What [`LoadOptions::devices`] calls it, such as `cpu`, `vulkan0` or `cuda0`.
    pub name: String,
    /// For people to read. A GPU's is its maker's name for it.
    pub description: String,
}

/// The CPU, and then each GPU for which there is a driver.
///
/// ```
/// let names = Vec::from_iter(ingle::devices().into_iter().map(|device| device.name));
/// assert_eq!(names[0], "cpu");
/// # Ok::<(), ingle::Error>(())
/// ```
pub fn devices() -> Vec<Device> {
    let cpu = Device { name: "cpu".into(), description: "The processor".into() };
    let gpus = ingle_devices::list().into_iter();
    [cpu].into_iter().chain(gpus.map(|offer| Device { name: offer.name, description: offer.description })).collect()
}

/// All that one `Devices` compiles shares each device's memory.
pub fn open(options: &LoadOptions) -> Result<Devices, Error> {
    let (names, shares) = (options.devices.clone(), options.tensor_split.clone());
    let choice = Choice { names, layers: options.gpu_layers, shares, cpu_experts: options.cpu_moe_layers };
    let mut devices = Devices::open(options.threads, &choice).map_err(Error::new)?;
    devices.keep_on_cpu(&options.cpu_tensors).map_err(Error::new)?;
    Ok(devices)
}
