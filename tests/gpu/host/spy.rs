//! Wraps a device's functions, to count calls and live objects, and to make chosen calls fail.
//!
//! Its state belongs to the test's thread, so a watched device must stay on that thread.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::ffi::{CStr, c_void};
use std::mem::transmute;

use vkseq::ash::{self, vk};

/// The number of live objects, by the call that makes them.
pub type Live = BTreeMap<&'static str, isize>;

/// Given a call's name, returns what it is to report in place of running.
type Sabotage = Box<dyn FnMut(&'static str) -> Option<vk::Result>>;

#[derive(Default)]
struct Spy {
    real: HashMap<&'static str, unsafe extern "system" fn()>,
    calls: HashMap<&'static str, usize>,
    live: Live,
    waits: Vec<u32>,
    sabotage: Option<Sabotage>,
}

thread_local! {
    static SPY: RefCell<Spy> = RefCell::default();
}

/// The device with its functions wrapped. It must belong to `instance`.
pub unsafe fn watch(instance: &ash::Instance, device: vk::Device) -> ash::Device {
    SPY.take();
    let load = |name: &CStr| {
        // SAFETY: the caller's promise.
        let real = unsafe { instance.get_device_proc_addr(device, name.as_ptr()) };
        match (real, wrapper(name.to_str().unwrap())) {
            (Some(real), Some((name, wrapper))) => {
                SPY.with_borrow_mut(|spy| spy.real.insert(name, real));
                wrapper
            }
            _ => real.map_or(std::ptr::null(), |real| real as *const c_void),
        }
    };
    // SAFETY: each wrapper has the type of the function that it stands for.
    unsafe { ash::Device::load_with(load, device) }
}

/// How often a function has been called.
pub fn calls(name: &str) -> usize {
    assert!(wrapper(name).is_some(), "{name} is not watched");
    SPY.with_borrow(|spy| spy.calls.get(name).copied().unwrap_or(0))
}

/// How many semaphores each batch of the latest submission waits on.
pub fn waits() -> Vec<u32> {
    SPY.with_borrow(|spy| spy.waits.clone())
}

fn note_waits(count: u32, infos: *const vk::SubmitInfo) {
    // SAFETY: these are the arguments of a `vkQueueSubmit` that has not returned.
    let waits =
        (0..count as usize).map(|batch| unsafe { (*infos.add(batch)).wait_semaphore_count });
    SPY.with_borrow_mut(|spy| spy.waits = waits.collect());
}

/// Every function that a sabotage can reach.
pub fn fallible_calls() -> impl Iterator<Item = &'static str> {
    let names = wrappers().into_iter().map(|(name, _)| name);
    names.filter(|name| !name.starts_with("vkDestroy") && !name.starts_with("vkFree"))
}

/// How often each call that makes an object has been made.
pub fn objects_made() -> Vec<(&'static str, usize)> {
    let makers =
        fallible_calls().filter(|call| call.contains("Create") || call.contains("Allocate"));
    makers.map(|call| (call, calls(call))).collect()
}

pub fn live_objects() -> Live {
    let mut live = SPY.with_borrow(|spy| spy.live.clone());
    live.retain(|_, count| *count != 0);
    live
}

/// Runs `work` while `sabotage` decides the fate of each call that can fail.
pub fn sabotaged<T>(
    sabotage: impl FnMut(&'static str) -> Option<vk::Result> + 'static,
    work: impl FnOnce() -> T,
) -> T {
    SPY.with_borrow_mut(|spy| spy.sabotage = Some(Box::new(sabotage)));
    let result = work();
    SPY.with_borrow_mut(|spy| spy.sabotage = None);
    result
}

/// A sabotage of every call of one function.
pub fn always(name: &'static str, result: vk::Result) -> impl FnMut(&str) -> Option<vk::Result> {
    move |call| (call == name).then_some(result)
}

fn enter(name: &'static str) -> unsafe extern "system" fn() {
    SPY.with_borrow_mut(|spy| {
        *spy.calls.entry(name).or_default() += 1;
        spy.real[name]
    })
}

fn forced_result(name: &'static str) -> Option<vk::Result> {
    SPY.with_borrow_mut(|spy| spy.sabotage.as_mut()?(name))
}

fn count(maker: &'static str, change: isize) {
    SPY.with_borrow_mut(|spy| *spy.live.entry(maker).or_default() += change);
}

type Pointer = *const c_void;
type Handle = u64;

/// The real function, called with the wrapper's own arguments.
macro_rules! forward {
    ($real:expr, $result:ty, $($argument:ident: $type:ty),*) => {
        // SAFETY: the wrapper was declared with the function's type, and passes on what it got.
        unsafe { transmute::<unsafe extern "system" fn(), unsafe extern "system" fn($($type),*) -> $result>($real)($($argument),*) }
    };
}

/// A function that can fail, and that makes this many objects when it does not.
macro_rules! fallible {
    ($name:literal, $made:literal, $($argument:ident: $type:ty),* $(; $note:expr)?) => {{
        unsafe extern "system" fn wrapper($($argument: $type),*) -> vk::Result {
            $($note;)?
            let real = enter($name);
            let result = forced_result($name)
                .unwrap_or_else(|| forward!(real, vk::Result, $($argument: $type),*));
            count($name, if result == vk::Result::SUCCESS { $made } else { 0 });
            result
        }
        ($name, wrapper as Pointer)
    }};
}

macro_rules! create {
    ($name:literal) => {
        fallible!($name, 1, device: Pointer, info: Pointer, allocator: Pointer, out: Pointer)
    };
}

macro_rules! destroy {
    ($name:literal, $maker:literal) => {{
        unsafe extern "system" fn wrapper(device: Pointer, object: Handle, allocator: Pointer) {
            count($maker, if object == 0 { 0 } else { -1 });
            let real = enter($name);
            forward!(real, (), device: Pointer, object: Handle, allocator: Pointer)
        }
        ($name, wrapper as Pointer)
    }};
}

fn wrapper(name: &str) -> Option<(&'static str, Pointer)> {
    wrappers().into_iter().find(|&(own, _)| own == name)
}

#[rustfmt::skip]
fn wrappers() -> Vec<(&'static str, Pointer)> {
    vec![
        create!("vkAllocateMemory"), destroy!("vkFreeMemory", "vkAllocateMemory"),
        create!("vkCreateBuffer"), destroy!("vkDestroyBuffer", "vkCreateBuffer"),
        create!("vkCreateCommandPool"), destroy!("vkDestroyCommandPool", "vkCreateCommandPool"),
        create!("vkCreateDescriptorPool"), destroy!("vkDestroyDescriptorPool", "vkCreateDescriptorPool"),
        create!("vkCreateDescriptorSetLayout"), destroy!("vkDestroyDescriptorSetLayout", "vkCreateDescriptorSetLayout"),
        create!("vkCreatePipelineCache"), destroy!("vkDestroyPipelineCache", "vkCreatePipelineCache"),
        create!("vkCreatePipelineLayout"), destroy!("vkDestroyPipelineLayout", "vkCreatePipelineLayout"),
        create!("vkCreateQueryPool"), destroy!("vkDestroyQueryPool", "vkCreateQueryPool"),
        create!("vkCreateSemaphore"), destroy!("vkDestroySemaphore", "vkCreateSemaphore"),
        create!("vkCreateShaderModule"), destroy!("vkDestroyShaderModule", "vkCreateShaderModule"),
        fallible!("vkCreateComputePipelines", 1, device: Pointer, cache: Handle, count: u32, infos: Pointer, allocator: Pointer, out: Pointer),
        destroy!("vkDestroyPipeline", "vkCreateComputePipelines"),
        fallible!("vkAllocateCommandBuffers", 0, device: Pointer, info: Pointer, out: Pointer),
        fallible!("vkAllocateDescriptorSets", 0, device: Pointer, info: Pointer, out: Pointer),
        fallible!("vkBeginCommandBuffer", 0, commands: Pointer, info: Pointer),
        fallible!("vkBindBufferMemory", 0, device: Pointer, buffer: Handle, memory: Handle, offset: u64),
        fallible!("vkEndCommandBuffer", 0, commands: Pointer),
        fallible!("vkGetPipelineCacheData", 0, device: Pointer, cache: Handle, size: Pointer, out: Pointer),
        fallible!("vkGetQueryPoolResults", 0, device: Pointer, pool: Handle, first: u32, count: u32, size: usize, out: Pointer, stride: u64, flags: u32),
        fallible!("vkGetSemaphoreCounterValue", 0, device: Pointer, semaphore: Handle, out: Pointer),
        fallible!("vkMapMemory", 0, device: Pointer, memory: Handle, offset: u64, size: u64, flags: u32, out: Pointer),
        fallible!("vkQueueSubmit", 0, queue: Pointer, count: u32, infos: Pointer, fence: Handle; note_waits(count, infos.cast())),
        fallible!("vkResetCommandPool", 0, device: Pointer, pool: Handle, flags: u32),
        fallible!("vkWaitSemaphores", 0, device: Pointer, info: Pointer, timeout: u64),
    ]
}
