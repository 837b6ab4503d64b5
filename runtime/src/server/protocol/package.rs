//! A program on its way to another process.

use std::mem;

use serde::{Deserialize, Serialize};
use warpmail_device::__private::Native;

use super::files::{self, SharedFile};
use super::home::{self, anchor};
use crate::error::{Error, ErrorKind, Result};
use crate::program::{Manifest, Operations, Program, WeightSource};

const FUNCTIONS: usize = size_of::<Native>() / size_of::<usize>();

#[derive(Clone, Serialize, Deserialize)]
pub struct Package {
    pub name: String,
    ptx: String,
    pub declared: Option<String>,
    /// The file that has warpmail, and how far each of the CPU backend's functions is from [`anchor`] in it.
    native: Option<((u64, u64), [usize; FUNCTIONS])>,
    pub weights: Option<WeightsForm>,
}

/// What a file of weights holds.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum WeightsForm {
    Packed,
    Safetensors,
}

impl WeightsForm {
    /// The file of `weights`, for the program whose manifest is `declared`.
    pub fn write(weights: &WeightSource, declared: Option<&str>) -> Result<(Self, SharedFile)> {
        let written = match (weights, declared) {
            (WeightSource::File(bytes, _), _) => {
                files::constant(bytes).map(|file| (Self::Safetensors, file))
            }
            (_, Some(declared)) => {
                let packed = weights.pack(&Manifest::parse(declared)?.model)?;
                files::constant(bytemuck::cast_slice(&packed)).map(|file| (Self::Packed, file))
            }
            (_, None) => {
                let message = "a server cannot pack `Weights` for a program that is only PTX: use `Program::with_safetensors` or `Program::from_ptx`";
                return Err(Error::new(ErrorKind::InvalidWeights, message));
            }
        };
        written.map_err(|cause| Error::system("pass the weights on", &cause))
    }

    /// The weights in `file`, if that has at most `limit` bytes.
    pub fn read(self, file: Option<&SharedFile>, limit: usize) -> Result<WeightSource> {
        let invalid = |cause: &dyn std::fmt::Display| {
            let message = format!(
                "the server cannot read the weights, which must fit `device_pool_bytes`: {cause}"
            );
            Error::new(ErrorKind::InvalidWeights, message)
        };
        let file = file.ok_or_else(|| invalid(&"no file came"))?;
        match self {
            Self::Packed => {
                files::read(file, limit).map(|units| WeightSource::Packed(units.into()))
            }
            #[cfg(feature = "safetensors")]
            Self::Safetensors => {
                files::read(file, limit).map(|bytes| WeightSource::safetensors(bytes.into()))
            }
            #[cfg(not(feature = "safetensors"))]
            Self::Safetensors => {
                return Err(invalid(&"it was built without the feature `safetensors`"));
            }
        }
        .map_err(|cause| invalid(&cause))
    }
}

impl Package {
    /// `program`, and the file of its weights.
    pub fn of(program: &Program) -> Result<(Self, Option<SharedFile>)> {
        let declared = program.declared.as_deref();
        let weights =
            (program.weights.as_ref()).map(|weights| WeightsForm::write(weights, declared));
        let (weights, file) = weights.transpose()?.unzip();
        // SAFETY: it is that many addresses.
        let addresses = (program.native)
            .map(|native| unsafe { mem::transmute::<Native, [usize; FUNCTIONS]>(native) });
        let offsets = (addresses.filter(|all| all.iter().copied().all(home::contains)))
            .map(|all| all.map(|address| address.wrapping_sub(anchor())));
        let package = Self {
            name: program.name.to_string(),
            ptx: program.ptx.to_string(),
            declared: declared.map(str::to_owned),
            native: home::identity().zip(offsets),
            weights,
        };
        Ok((package, file))
    }

    /// The inverse of [`Package::of`], for weights of at most `limit` bytes. Another file's program
    /// has only its GPU code.
    ///
    /// # Safety
    /// The package is from `Package::of`, or from a client that may run its own code in the server.
    pub unsafe fn into_program(
        self,
        weights: Option<&SharedFile>,
        limit: usize,
    ) -> Result<Program> {
        let own = self
            .native
            .filter(|(from, _)| Some(*from) == home::identity());
        let addresses = own.map(|(_, offsets)| offsets.map(|offset| offset.wrapping_add(anchor())));
        Ok(Program {
            name: self.name.into(),
            ptx: self.ptx.into(),
            // SAFETY: one file has its functions at the same distances in every process.
            native: addresses
                .map(|all| unsafe { mem::transmute::<[usize; FUNCTIONS], Native>(all) }),
            declared: self.declared.map(Into::into),
            weights: self
                .weights
                .map(|form| form.read(weights, limit))
                .transpose()?,
            earlier: Operations::default(),
        })
    }
}
