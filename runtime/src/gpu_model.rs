//! The limits of some GPUs, which the CPU backend can apply.

use warpmail_device::wire::SERVE_SHARED_BYTES;

/// A GPU whose limits the CPU backend can apply: see [`Builder::cpu_limits`](crate::Builder::cpu_limits).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "server", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum GpuModel {
    /// A Tesla T4, which has the least shared memory of all supported GPUs.
    T4,
    /// An L4.
    L4,
    /// An A100.
    A100,
    /// An H100 SXM, whose limits an H200 has too.
    H100,
}

impl GpuModel {
    /// Its SMs, and the KiB of shared memory that a block can have.
    fn limits(self) -> (usize, usize) {
        match self {
            Self::T4 => (40, 64),
            Self::L4 => (58, 99),
            Self::A100 => (108, 163),
            Self::H100 => (132, 227),
        }
    }

    /// What [`DeviceInfo::sm_count`](crate::DeviceInfo::sm_count) is on that GPU.
    pub fn sm_count(self) -> usize {
        self.limits().0
    }

    /// What [`DeviceInfo::program_shared_bytes`](crate::DeviceInfo::program_shared_bytes) is on that GPU.
    pub fn program_shared_bytes(self) -> usize {
        self.limits().1 * 1024 - SERVE_SHARED_BYTES
    }
}
