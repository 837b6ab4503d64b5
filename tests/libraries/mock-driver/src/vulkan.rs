//! Vulkan with two devices, of which the second is the mock's GPU. Handles are numbers.

use std::ffi::{CStr, c_char, c_void};
use std::mem::transmute;
use std::os::fd::{IntoRawFd, OwnedFd};
use std::sync::Mutex;
use std::time::Duration;
use std::{process, thread};

use ash::vk;

use crate::driver;
use crate::files::{self, FilePages};

const OTHER_GPU: usize = 1;
const GPU: usize = 2;
/// The second type of memory is the one that the host can see.
const VISIBLE_TYPE: u32 = 1;
const DONE: vk::Result = vk::Result::SUCCESS;

/// What a handle of device memory points at.
struct Allocation {
    file: OwnedFd,
    len: usize,
}

/// The host's mapping of each allocation that has one, until Vulkan ends.
static MAPPED: Mutex<Option<Vec<(usize, FilePages)>>> = Mutex::new(Some(Vec::new()));

/// Calling NVIDIA's library after its end crashes too.
fn with_mapped(change: impl FnOnce(&mut Vec<(usize, FilePages)>)) {
    let mut mapped = MAPPED.lock().expect("nothing has panicked");
    change(mapped.as_mut().unwrap_or_else(|| process::abort()));
}

/// Unmaps everything at exit, as NVIDIA's library does, and gives other threads time to notice.
extern "C" fn end() {
    let mapped = MAPPED.lock().expect("nothing has panicked").take();
    if mapped.map_or(0, |mapped| mapped.len()) > 0 {
        thread::sleep(Duration::from_millis(200));
    }
}

/// The pointers that Vulkan's functions take are valid, so each body is one `unsafe` block.
macro_rules! functions {
    ($(fn $name:ident($($argument:tt: $type:ty),*) $body:block)*) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn vkGetInstanceProcAddr(_: usize, name: *const c_char) -> vk::PFN_vkVoidFunction {
            $(
                #[allow(non_snake_case, unused_unsafe, reason = "not every function has a pointer")]
                unsafe extern "C" fn $name($($argument: $type),*) -> vk::Result {
                    // SAFETY: see above.
                    unsafe { $body }
                }
            )*
            // SAFETY: the name is a C string.
            let function = match unsafe { CStr::from_ptr(name) }.to_str() {
                $(Ok(stringify!($name)) => $name as *const (),)*
                Ok("vkGetDeviceProcAddr") => vkGetInstanceProcAddr as *const (),
                _ => return None,
            };
            // SAFETY: the caller casts it back.
            unsafe { transmute::<*const (), vk::PFN_vkVoidFunction>(function) }
        }
    };
}

functions! {
    fn vkCreateInstance(_: usize, _: usize, out: *mut usize) {
        *out = 1;
        DONE
    }
    fn vkDestroyInstance(_: usize, _: usize) { DONE }
    fn vkEnumeratePhysicalDevices(_: usize, count: *mut u32, out: *mut [usize; 2]) {
        *count = 2;
        if !out.is_null() {
            *out = [OTHER_GPU, GPU];
        }
        DONE
    }
    fn vkGetPhysicalDeviceProperties2(gpu: usize, out: *mut vk::PhysicalDeviceProperties2<'_>) {
        let ids = (*out).p_next.cast::<vk::PhysicalDeviceIDProperties<'_>>();
        (*ids).device_uuid = [if gpu == GPU { 1 } else { 9 }; 16];
        DONE
    }
    fn vkGetPhysicalDeviceMemoryProperties(_: usize, out: *mut vk::PhysicalDeviceMemoryProperties) {
        let local = vk::MemoryType::default().property_flags(vk::MemoryPropertyFlags::DEVICE_LOCAL);
        let visible = local.property_flags | vk::MemoryPropertyFlags::HOST_VISIBLE | vk::MemoryPropertyFlags::HOST_COHERENT;
        let heaps = [1 << 36, driver().values["bar_bytes"] as u64].map(|size| vk::MemoryHeap::default().size(size));
        let types = [local, local.property_flags(visible).heap_index(1)];
        *out = vk::PhysicalDeviceMemoryProperties::default().memory_types(&types).memory_heaps(&heaps);
        DONE
    }
    fn vkCreateDevice(gpu: usize, _: usize, _: usize, out: *mut usize) {
        *out = gpu;
        libc::atexit(end);
        DONE
    }
    fn vkAllocateMemory(gpu: usize, info: *const vk::MemoryAllocateInfo<'_>, _: usize, out: *mut *mut Allocation) {
        let (mut driver, len) = (driver(), (*info).allocation_size as usize);
        driver.add("misuses", ((gpu, (*info).memory_type_index) != (GPU, VISIBLE_TYPE)).into());
        if len as i64 > driver.values["bar_free_bytes"] {
            return vk::Result::ERROR_OUT_OF_DEVICE_MEMORY;
        }
        driver.add("bar_allocations", 1);
        *out = Box::into_raw(Box::new(Allocation { file: files::create(len), len }));
        DONE
    }
    fn vkMapMemory(_: usize, memory: &Allocation, _: u64, _: u64, _: u32, out: *mut usize) {
        let file = driver().for_host(memory.file.try_clone().expect("there are descriptors"), memory.len);
        let pages = FilePages::new(&file, memory.len);
        *out = pages.address;
        with_mapped(|mapped| mapped.push((&raw const *memory as usize, pages)));
        DONE
    }
    fn vkGetMemoryFdKHR(_: usize, info: *const vk::MemoryGetFdInfoKHR<'_>, out: *mut i32) {
        let memory = &*(vk::Handle::as_raw((*info).memory) as *const Allocation);
        *out = memory.file.try_clone().expect("there are descriptors").into_raw_fd();
        DONE
    }
    fn vkFreeMemory(_: usize, memory: *mut Allocation, _: usize) {
        with_mapped(|mapped| mapped.retain(|(owner, _)| *owner != memory as usize));
        drop(Box::from_raw(memory));
        driver().add("bar_allocations", -1);
        DONE
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vk_icdGetInstanceProcAddr(
    instance: usize,
    name: *const c_char,
) -> vk::PFN_vkVoidFunction {
    // SAFETY: the two have one contract.
    unsafe { vkGetInstanceProcAddr(instance, name) }
}

#[unsafe(no_mangle)]
extern "C" fn vk_icdNegotiateLoaderICDInterfaceVersion(_: *mut c_void) -> vk::Result {
    DONE
}
