//! The baselines that launch one kernel for each request, and spin on its reply in mapped memory.
//!
//! `kernels/launched.cuh` is the device's side.

use std::ffi::{c_uint, c_void};
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use anyhow::Result;
use warpmail_examples::cuda::{
    Code, DeviceMemory, Gpu, Graph, Handle, Kernel, MappedMemory, Module, Stream,
};
use warpmail_examples::spin_for;

/// Device memory for the kernels' state and cells: `WORK_BYTES` in `kernels/launched.cuh`.
const WORK_BYTES: usize = 128 * 1024;

#[rustfmt::skip]
type LaunchKernel = unsafe extern "C" fn(
    Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle,
    *mut *const c_void, *mut *mut c_void,
) -> Code;

/// How the kernel gets to the GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// In a graph that is built once. The kernel reads the request from mapped memory.
    Graph,
    /// By `cuLaunchKernel`, with the request among its arguments.
    Launch,
}

/// A kernel that takes some numbers and replies with `WORDS` words.
pub struct Launched<const WORDS: usize> {
    gpu: Gpu,
    launch: LaunchKernel,
    graph: Option<Graph>,
    stream: Stream,
    kernel: Kernel,
    shape: [u32; 2],
    inputs: usize,
    data: DeviceMemory,
    work: DeviceMemory,
    request: MappedMemory,
    reply: MappedMemory,
    calls: u32,
}

impl<const WORDS: usize> Launched<WORDS> {
    /// Copies `data` to the GPU. `shape` is the blocks, and the threads in each.
    ///
    /// # Safety
    /// `ptx` has the kernels of `launched.cuh`, which work on that data, in that shape, and take
    /// that many `inputs`.
    pub(crate) unsafe fn new(
        gpu: &Gpu,
        way: Way,
        ptx: &str,
        data: &[u8],
        shape: [u32; 2],
        inputs: usize,
    ) -> Result<Self> {
        let name = if way == Way::Graph {
            "from_memory"
        } else {
            "from_arguments"
        };
        let mut this = Self {
            gpu: gpu.clone(),
            // SAFETY: that is its type in cuda.h.
            launch: unsafe { gpu.function("cuLaunchKernel")? },
            graph: None,
            stream: Stream::new(gpu)?,
            kernel: Module::load(gpu, ptx)?.kernel(name)?,
            shape,
            inputs,
            data: DeviceMemory::new(gpu, data.len())?,
            work: DeviceMemory::new(gpu, WORK_BYTES)?,
            request: MappedMemory::new(gpu, 4 * inputs)?,
            reply: MappedMemory::new(gpu, 8 * WORDS)?,
            calls: 0,
        };
        for (to, from) in [(&this.data, data), (&this.work, &vec![0; WORK_BYTES])] {
            // SAFETY: the two have the same size, and outlive the wait.
            unsafe {
                this.stream
                    .copy_in(to.address(), from.as_ptr(), from.len())?
            };
            this.stream.synchronize()?;
        }
        if way == Way::Graph {
            let address = this.request.address();
            this.graph = Some(
                this.stream
                    .capture(|_| this.queue(ptr::from_ref(&address).cast()))?,
            );
        }
        Ok(this)
    }

    /// `last` points to the kernel's last argument: the request, or its address.
    fn queue(&self, last: *const c_void) -> Result<()> {
        let addresses = [
            self.data.address(),
            self.work.address(),
            self.reply.address(),
        ];
        let [data, work, reply] = addresses
            .each_ref()
            .map(|address| ptr::from_ref(address).cast());
        let (mut arguments, [blocks, threads]) = ([data, work, reply, last], self.shape);
        let (kernel, stream) = (self.kernel.handle(), self.stream.handle());
        // SAFETY: those are the kernel's arguments, and `drop` waits for it.
        let code = unsafe {
            (self.launch)(
                kernel,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                0,
                stream,
                arguments.as_mut_ptr(),
                ptr::null_mut(),
            )
        };
        self.gpu.check("cuLaunchKernel", code)
    }

    /// Runs the kernel, and returns as soon as its reply is whole.
    pub fn call(&mut self, request: &[f32]) -> Result<[u32; WORDS]> {
        assert_eq!(request.len(), self.inputs);
        self.calls = self.calls.wrapping_add(1);
        match &self.graph {
            // SAFETY: the last run has read its request, since it replied, and `drop` waits.
            Some(graph) => unsafe {
                self.request.write(0, bytemuck::cast_slice(request));
                self.stream.launch_graph(graph)?;
            },
            None => self.queue(request.as_ptr().cast())?,
        }
        let mut reply = [0; WORDS];
        for (word, [value, tag]) in reply.iter_mut().zip(self.reply.words().as_chunks().0) {
            *word = spin_for(|| (tag.load(Acquire) == self.calls).then(|| value.load(Relaxed)))?;
        }
        Ok(reply)
    }
}

impl<const WORDS: usize> Drop for Launched<WORDS> {
    fn drop(&mut self) {
        let _ = self.stream.synchronize();
    }
}
