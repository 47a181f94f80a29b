//! An integrated GPU whose device-local heap is full, and whose other heap is not.

use std::cell::Cell;

use vkseq::ash::vk;
use vkseq::{DeviceKind, Tensor};

use super::app::{Setup, in_app};

thread_local! {
    static REAL: Cell<Option<(vk::PFN_vkAllocateMemory, vk::PFN_vkGetBufferMemoryRequirements)>> =
        const { Cell::new(None) };
}

unsafe extern "system" fn two_heaps(
    _: vk::PhysicalDevice,
    out: *mut vk::PhysicalDeviceMemoryProperties,
) {
    use vk::MemoryPropertyFlags as Flags;
    let types = [(Flags::DEVICE_LOCAL, 0), (Flags::HOST_VISIBLE | Flags::HOST_COHERENT, 1)]
        .map(|(property_flags, heap_index)| vk::MemoryType { property_flags, heap_index });
    let heaps = [vk::MemoryHeapFlags::DEVICE_LOCAL, vk::MemoryHeapFlags::empty()]
        .map(|flags| vk::MemoryHeap { size: 1 << 30, flags });
    // SAFETY: Vulkan's caller passes a structure to fill.
    unsafe {
        *out =
            vk::PhysicalDeviceMemoryProperties::default().memory_types(&types).memory_heaps(&heaps)
    };
}

unsafe extern "system" fn either_type(
    device: vk::Device,
    buffer: vk::Buffer,
    out: *mut vk::MemoryRequirements,
) {
    // SAFETY: the caller's arguments are passed on.
    unsafe {
        REAL.get().unwrap().1(device, buffer, out);
        (*out).memory_type_bits = 0b11;
    }
}

unsafe extern "system" fn only_the_second(
    device: vk::Device,
    info: *const vk::MemoryAllocateInfo<'_>,
    callbacks: *const vk::AllocationCallbacks<'_>,
    out: *mut vk::DeviceMemory,
) -> vk::Result {
    // SAFETY: the caller's arguments are passed on, with the one type that a CPU driver has.
    unsafe {
        if (*info).memory_type_index == 0 {
            return vk::Result::ERROR_OUT_OF_DEVICE_MEMORY;
        }
        REAL.get().unwrap().0(device, &(*info).memory_type_index(0), callbacks, out)
    }
}

#[test]
fn memory_comes_from_a_second_heap_when_the_first_is_full() {
    in_app(Setup::Full, |app| {
        if app.adopt(&app.adoption())?.capabilities().kind != DeviceKind::Cpu {
            return Ok(());
        }
        let mut functions = app.device.fp_v1_0().clone();
        REAL.set(Some((functions.allocate_memory, functions.get_buffer_memory_requirements)));
        functions.allocate_memory = only_the_second;
        functions.get_buffer_memory_requirements = either_type;
        let mut questions = app.instance.fp_v1_0().clone();
        questions.get_physical_device_memory_properties = two_heaps;

        let device = app.adopt(&app.adoption_through_both(questions, functions))?;
        assert_eq!(Tensor::from_slice(&device, &[1f32, 2.0], &[2])?.to_vec::<f32>()?, [1.0, 2.0]);
        Ok(())
    });
}
