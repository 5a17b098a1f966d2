//! Typed addresses in the GPU's memory, which are declared to kernels as C pointers.

use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};
use ingle_lowering::{Param, Type};

use crate::device::Address;

/// An address that a kernel reads `T`s from. Zero is null, and `()` is `void`.
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Ptr<T>(Address, PhantomData<T>);

/// An address that a kernel may also write `T`s to.
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct PtrMut<T>(Address, PhantomData<T>);

impl<T> From<Address> for Ptr<T> {
    fn from(address: Address) -> Self {
        Self(address, PhantomData)
    }
}

impl<T> From<Address> for PtrMut<T> {
    fn from(address: Address) -> Self {
        Self(address, PhantomData)
    }
}

impl<T: Pointee> Param for Ptr<T> {
    const TYPE: Type = Type::Pointer { to: T::C_NAME, is_mutable: false };
}

impl<T: Pointee> Param for PtrMut<T> {
    const TYPE: Type = Type::Pointer { to: T::C_NAME, is_mutable: true };
}

/// A type that a kernel's parameter may point to.
trait Pointee: Pod {
    const C_NAME: &str;
}

impl Pointee for () {
    const C_NAME: &str = "void";
}

impl Pointee for u8 {
    const C_NAME: &str = "unsigned char";
}

impl Pointee for u32 {
    const C_NAME: &str = "unsigned";
}

impl Pointee for f32 {
    const C_NAME: &str = "float";
}
