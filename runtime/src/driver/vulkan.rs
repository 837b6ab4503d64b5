//! As much of Vulkan as it takes to get device memory that the host can write.

use std::ffi::CStr;
use std::os::fd::{FromRawFd, OwnedFd};
use std::panic::resume_unwind;
use std::sync::{Mutex, PoisonError};
use std::thread;

use ash::khr::external_memory_fd;
use ash::vk;
use libloading::Library;

use super::exit;
use crate::error::{Error, ErrorKind, Result};
use crate::sync::Process;

/// Vulkan's loader, and then the libraries in which NVIDIA's driver implements Vulkan.
const LIBRARIES: [&str; 3] = [LOADER, "libEGL_nvidia.so.0", "libGLX_nvidia.so.0"];
const LOADER: &str = "libvulkan.so.1";
/// From this version of the loader's interface on, a driver accepts any version of Vulkan.
const LOADER_INTERFACE: u32 = 5;
const HANDLE_TYPE: vk::ExternalMemoryHandleTypeFlags = vk::ExternalMemoryHandleTypeFlags::OPAQUE_FD;

/// Vulkan's device for one GPU. Making it takes most of a second, so it lasts as long as the process.
pub struct VulkanGpu {
    uuid: [u8; 16],
    /// Whether the loader found it, rather than the driver's own library.
    pub by_loader: bool,
    device: ash::Device,
    export: external_memory_fd::Device,
    memory_type: u32,
    /// How much device memory the host can see, which the GPU's BAR limits.
    visible_bytes: u64,
}

/// Device memory, and the host's write-combined mapping of it.
pub struct VulkanMemory {
    gpu: &'static VulkanGpu,
    memory: vk::DeviceMemory,
    pub host: *mut u8,
    process: Process,
}

fn failed(function: &str, code: vk::Result) -> Error {
    let kind = match code {
        vk::Result::ERROR_OUT_OF_DEVICE_MEMORY
        | vk::Result::ERROR_OUT_OF_HOST_MEMORY
        | vk::Result::ERROR_MEMORY_MAP_FAILED => ErrorKind::OutOfResources,
        _ => ErrorKind::Unsupported,
    };
    Error::new(kind, format!("{function} failed with {code:?}"))
}

fn unsupported(cause: impl ToString) -> Error {
    Error::new(ErrorKind::Unsupported, cause.to_string())
}

fn exiting() -> Error {
    unsupported("the process is exiting")
}

/// The functions of the library `name`, which is never unloaded: it may have started threads.
fn load(name: &str) -> Result<ash::Entry> {
    type Negotiate = unsafe extern "system" fn(*mut u32) -> vk::Result;
    // SAFETY: loading it runs only its own initialisers. The types are those of `vk_icd.h`.
    unsafe {
        let library = Library::new(name).map_err(|_| unsupported("it could not be loaded"))?;
        let library = Box::leak(Box::new(library));
        let lookup: &CStr = if name == LOADER {
            c"vkGetInstanceProcAddr"
        } else {
            let negotiate = library.get::<Negotiate>(b"vk_icdNegotiateLoaderICDInterfaceVersion\0");
            (negotiate.map_err(unsupported)?(&mut { LOADER_INTERFACE }).result())
                .map_err(|code| failed("vk_icdNegotiateLoaderICDInterfaceVersion", code))?;
            c"vk_icdGetInstanceProcAddr"
        };
        let get_instance_proc_addr: vk::PFN_vkGetInstanceProcAddr = *library
            .get(lookup.to_bytes_with_nul())
            .map_err(unsupported)?;
        // ash panics on a missing function, and a driver that could not start has none.
        if get_instance_proc_addr(vk::Instance::null(), c"vkCreateInstance".as_ptr()).is_none() {
            return Err(unsupported("it offers no vkCreateInstance"));
        }
        Ok(ash::Entry::from_static_fn(ash::StaticFn {
            get_instance_proc_addr,
        }))
    }
}

impl VulkanGpu {
    /// The GPU that CUDA knows by `uuid`, from the first library that has it.
    pub fn find(uuid: [u8; 16]) -> Result<&'static Self> {
        static FOUND: Mutex<Vec<&VulkanGpu>> = Mutex::new(Vec::new());
        let mut found = FOUND.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(gpu) = found.iter().find(|gpu| gpu.uuid == uuid) {
            return Ok(gpu);
        }
        // Vulkan starts threads that outlast the runtime, and they take the name of their parent.
        let parent = thread::Builder::new().name("vulkan".into());
        let search = (parent.spawn(move || exit::unless_exiting(|_| Self::search(uuid))))
            .map_err(|cause| Error::system("start a thread", &cause))?;
        let gpu = search.join().unwrap_or_else(|panic| resume_unwind(panic));
        exit::watch();
        let gpu = gpu.ok_or_else(exiting)??;
        Ok(*found.push_mut(Box::leak(Box::new(gpu))))
    }

    fn search(uuid: [u8; 16]) -> Result<Self> {
        let mut causes = Vec::new();
        for name in LIBRARIES {
            match load(name).and_then(|entry| Self::open(&entry, uuid, name == LOADER)) {
                Ok(gpu) => return Ok(gpu),
                Err(cause) => causes.push(format!("{name}: {cause}")),
            }
        }
        Err(unsupported(format!(
            "no Vulkan library offers this GPU's memory ({}); NVIDIA's driver brings one, \
             and a container needs `graphics` in NVIDIA_DRIVER_CAPABILITIES",
            causes.join("; ")
        )))
    }

    fn open(entry: &ash::Entry, uuid: [u8; 16], by_loader: bool) -> Result<Self> {
        let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_2);
        let info = vk::InstanceCreateInfo::default().application_info(&application);
        // SAFETY: the description is whole. After an error nothing is left of the instance's making.
        unsafe {
            let instance = entry.create_instance(&info, None);
            let instance = instance.map_err(|code| failed("vkCreateInstance", code))?;
            Self::create(&instance, uuid, by_loader)
                .inspect_err(|_| instance.destroy_instance(None))
        }
    }

    fn create(instance: &ash::Instance, uuid: [u8; 16], by_loader: bool) -> Result<Self> {
        // SAFETY: the instance is alive, here and below.
        let all = unsafe { instance.enumerate_physical_devices() };
        let all = all.map_err(|code| failed("vkEnumeratePhysicalDevices", code))?;
        let is_wanted = |gpu: &vk::PhysicalDevice| {
            let mut ids = vk::PhysicalDeviceIDProperties::default();
            let mut properties = vk::PhysicalDeviceProperties2::default().push_next(&mut ids);
            // SAFETY: as above. It fills the chain of structures.
            unsafe { instance.get_physical_device_properties2(*gpu, &mut properties) };
            ids.device_uuid == uuid
        };
        let gpu = all.iter().copied().find(is_wanted).ok_or_else(|| {
            let count = all.len();
            unsupported(format!(
                "none of its {count} devices has the GPU's UUID, as happens under MIG"
            ))
        })?;
        // SAFETY: as above.
        let memory = unsafe { instance.get_physical_device_memory_properties(gpu) };
        let wanted = vk::MemoryPropertyFlags::DEVICE_LOCAL
            | vk::MemoryPropertyFlags::HOST_VISIBLE
            | vk::MemoryPropertyFlags::HOST_COHERENT;
        let (memory_type, kind) = (0..)
            .zip(memory.memory_types_as_slice())
            .find(|(_, kind)| kind.property_flags.contains(wanted))
            .ok_or_else(|| unsupported("the host can see none of the GPU's memory"))?;

        // A device must have a queue, though this one is never used.
        let queues = [vk::DeviceQueueCreateInfo::default().queue_priorities(&[1.0])];
        let extensions = [external_memory_fd::NAME.as_ptr()];
        let info = vk::DeviceCreateInfo::default()
            .queue_create_infos(&queues)
            .enabled_extension_names(&extensions);
        // SAFETY: as above. Every GPU has queue family 0.
        let device = unsafe { instance.create_device(gpu, &info, None) };
        let device = device.map_err(|code| failed("vkCreateDevice", code))?;
        Ok(Self {
            uuid,
            by_loader,
            export: external_memory_fd::Device::new(instance, &device),
            device,
            memory_type,
            visible_bytes: memory.memory_heaps[kind.heap_index as usize].size,
        })
    }

    /// New memory, and a file that stands for it.
    pub fn allocate(&'static self, len: usize) -> Result<(VulkanMemory, OwnedFd)> {
        let (size, visible) = (len as u64, self.visible_bytes);
        if size > visible {
            let message = format!(
                "the GPU's BAR shows the host only {visible} bytes; Resizable BAR in the firmware raises that"
            );
            return Err(Error::new(ErrorKind::OutOfResources, message));
        }
        let mut exported = vk::ExportMemoryAllocateInfo::default().handle_types(HANDLE_TYPE);
        let info = vk::MemoryAllocateInfo::default()
            .allocation_size(size)
            .memory_type_index(self.memory_type)
            .push_next(&mut exported);
        // SAFETY: the size fits the heap, and the memory is visible to the host and can be exported.
        // Each export gives a new file. After an error nothing else has the memory.
        let allocated = exit::unless_exiting(|mappings| unsafe {
            let memory = self.device.allocate_memory(&info, None);
            let memory = memory.map_err(|code| failed("vkAllocateMemory", code))?;
            let undo = |function, code| {
                self.device.free_memory(memory, None);
                failed(function, code)
            };
            let host = (self.device).map_memory(memory, 0, size, vk::MemoryMapFlags::empty());
            let host = host.map_err(|code| undo("vkMapMemory", code))?.cast::<u8>();
            let info = vk::MemoryGetFdInfoKHR::default().memory(memory);
            let file = self.export.get_memory_fd(&info.handle_type(HANDLE_TYPE));
            let file = file.map_err(|code| undo("vkGetMemoryFdKHR", code))?;
            mappings.push(host.addr()..host.addr() + len);
            let memory = VulkanMemory {
                gpu: self,
                memory,
                host,
                process: Process::current(),
            };
            Ok((memory, OwnedFd::from_raw_fd(file)))
        });
        allocated.ok_or_else(exiting)?
    }
}

impl Drop for VulkanMemory {
    fn drop(&mut self) {
        if !self.process.forked() {
            exit::unless_exiting(|mappings| {
                mappings.retain(|range| range.start != self.host.addr());
                // SAFETY: its owner drops it after the last use. Freeing it also unmaps it.
                unsafe { self.gpu.device.free_memory(self.memory, None) };
            });
        }
    }
}
