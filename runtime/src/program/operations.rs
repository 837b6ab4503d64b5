//! The operations of all the programs that a runtime has had.

use super::manifest::{Manifest, Signature};

/// A client knows its operation by its *place* here, which no later program changes.
#[derive(Clone, Default)]
pub struct Operations(Vec<Signature>);

impl Operations {
    /// These, and then those of `manifest` that are new.
    #[must_use]
    pub fn with(&self, manifest: &Manifest) -> Self {
        let new = (manifest.operations.iter()).filter(|new| self.place_of(new).is_none());
        Self(self.0.iter().chain(new).cloned().collect())
    }

    /// The place that the clients of `signature` have.
    pub fn place_of(&self, signature: &Signature) -> Option<usize> {
        (self.0.iter()).position(|known| signature.serves_clients_of(known))
    }

    pub fn all(&self) -> &[Signature] {
        &self.0
    }
}
