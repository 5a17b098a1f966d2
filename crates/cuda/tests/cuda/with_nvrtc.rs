//! NVIDIA's compiler takes every kernel. It needs no GPU and no driver.

use std::collections::HashMap;

use ingle_cuda::Module;

/// The tags of two of a kernel's attributes.
const STACK_BYTES: u8 = 0x11;
const REGISTERS: u8 = 0x2f;

/// An attribute by the kernels' symbols. In a cubin each is a header, a symbol and a value.
fn attribute(cubin: &[u8], tag: u8) -> HashMap<&[u8], u32> {
    let records = cubin.windows(12).filter(|bytes| bytes.starts_with(&[4, tag, 8, 0]));
    records.map(|bytes| (&bytes[4..8], u32::from_le_bytes(bytes[8..].try_into().unwrap()))).collect()
}

/// The compute capability in a cubin's flags. Its place depends on the version of the ABI, at byte 8.
fn architecture(cubin: &[u8]) -> u8 {
    if cubin[8] < 8 { cubin[48] } else { cubin[49] }
}

fn every_kernel_compiles_and_none_spills(capability: u8) {
    for module in Module::all() {
        let cubin = module.compile(capability.into()).unwrap_or_else(|error| panic!("{module}: {error}"));
        // An ELF file for machine 190. The stand-in makes none.
        assert!(cubin.starts_with(b"\x7fELF"), "{module}");
        assert_eq!((cubin[18], architecture(&cubin)), (190, capability), "{module}");
        let [stacks, registers] = [STACK_BYTES, REGISTERS].map(|tag| attribute(&cubin, tag));
        assert!(registers.len() >= 3, "{module} lacks kernels");
        for (kernel, registers) in registers {
            // A kernel with registers to spare has a stack only for an array that it indexes, as `embed` does.
            let stack = stacks[kernel];
            assert!(stack == 0 || registers <= 64, "{module} spills {stack} bytes beside {registers} registers");
        }
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn for_sm_75() {
    every_kernel_compiles_and_none_spills(75);
}

#[test]
#[ignore = "needs NVRTC"]
fn for_sm_90() {
    every_kernel_compiles_and_none_spills(90);
}

#[test]
#[ignore = "needs NVRTC"]
fn a_gpu_that_is_newer_than_nvrtc_gets_ptx_that_the_driver_may_not_contract() {
    let ptx = String::from_utf8(Module::Rows.compile(990).unwrap()).unwrap();
    assert!(ptx.contains("\n.target sm_1") && ptx.ends_with('\0'), "{ptx:.300}");
    // Only a product with no rounding mode may be fused with a sum.
    assert!(ptx.contains("mul.rn.f32") && !ptx.contains("mul.f32"));
}
