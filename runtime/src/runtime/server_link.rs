//! What a runtime asks of its server, if it is a client of one.

use std::time::Duration;

use crate::error::Result;
use crate::program::{Program, WeightSource};

pub trait ServerLink: std::any::Any + Send + Sync {
    fn replace(&self, program: Program, reset: bool, timeout: Duration) -> Result<()>;
    fn replace_weights(&self, weights: &WeightSource, timeout: Duration) -> Result<()>;
}
