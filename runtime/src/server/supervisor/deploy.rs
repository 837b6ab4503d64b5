//! New programs and weights: first in the process that serves, and if that works, in its standby.

use super::peer::Stage;
use super::state::{Deploy, Supervisor, time_left};
use crate::error::{Error, ErrorKind, Result};
use crate::program::Manifest;
use crate::server::protocol::files::SharedFile;
use crate::server::protocol::messages::{Notice, Order, operations};
use crate::server::protocol::package::WeightsForm;
use crate::sync::passed;

impl Deploy {
    fn order(&self, timeout: std::time::Duration) -> (Order, Vec<SharedFile>) {
        let order = match self.program.clone() {
            Some((package, reset)) => Order::Replace {
                package,
                reset,
                timeout,
            },
            None => Order::Weights {
                form: WeightsForm::Packed,
                timeout,
            },
        };
        (order, Vec::from_iter(self.weights.clone()))
    }
}

impl Supervisor {
    /// Begins the next deploy, and drops those that nobody waits for.
    pub fn tend_deploys(&mut self) {
        for deploy in self.deploys.split_off(usize::from(self.deploying)) {
            let stale =
                deploy.program.is_none() && deploy.packed_for != self.program.description.number;
            let verdict = self.check_open().and(match stale {
                _ if passed(deploy.deadline) => Err(Error::new(
                    ErrorKind::Timeout,
                    "the server did not get to the replacement in time, so nothing has changed: allow more time",
                )),
                true => Err(Error::new(
                    ErrorKind::LayoutMismatch,
                    "the program was replaced while these weights were on their way, so nothing has changed: try again",
                )),
                false => Ok(()),
            });
            match (self.peer(deploy.peer), verdict) {
                (None, _) => {}
                (Some(peer), Err(error)) => peer.refuse(error),
                (Some(_), Ok(())) => self.deploys.push_back(deploy),
            }
        }
        // A standby that falls behind would otherwise collect files without end.
        let lagging = self
            .processes
            .live
            .iter()
            .any(|child| child.catching_up > 1);
        if let (false, Some(deploy), Some(child)) = (
            self.deploying || lagging,
            self.deploys.front(),
            self.processes.serving(),
        ) {
            let (order, files) = deploy.order(time_left(deploy.deadline));
            child.send(&order, files);
            self.deploying = true;
        }
    }

    /// Ends the deploy that is under way, if one is. After a success the program has that `manifest`.
    pub fn finish_deploy(&mut self, manifest: Result<String>) {
        let Some(deploy) = self
            .deploys
            .pop_front_if(|_| std::mem::take(&mut self.deploying))
        else {
            return;
        };
        let id = deploy.peer;
        let outcome = manifest.and_then(|manifest| self.adopt(deploy, manifest));
        let description = Notice::Program(self.program.description.clone());
        match (
            self.peer(id)
                .filter(|peer| matches!(peer.stage, Stage::Deploying)),
            outcome,
        ) {
            (None, _) => {}
            (Some(peer), Err(error)) => peer.refuse(error),
            (Some(peer), Ok(())) => {
                peer.tell(&description, Vec::new());
                peer.become_idle();
            }
        }
    }

    /// Makes it what later processes start with.
    fn adopt(&mut self, mut deploy: Deploy, manifest: String) -> Result<()> {
        if let Some((package, _)) = &mut deploy.program {
            package.declared.get_or_insert_with(|| manifest.clone());
        }
        if let Some(standby) = self.processes.live.get_mut(1) {
            let (order, files) = deploy.order(self.settings.start_timeout);
            standby.send(&order, files);
            standby.catching_up += 1;
        }
        let program = &mut self.program;
        let Some((mut package, _)) = deploy.program else {
            (program.package.weights, program.weights) =
                (Some(WeightsForm::Packed), deploy.weights);
            return Ok(());
        };
        let (description, new) = (&mut program.description, Manifest::parse(&manifest)?);
        match package.weights {
            None if new.model.has_weights() => package.weights = program.package.weights,
            _ => program.weights = deploy.weights,
        }
        let (known, old) = (
            operations(&description.earlier)?,
            std::mem::replace(&mut description.manifest, manifest),
        );
        if known.with(&Manifest::parse(&old)?).all().len() > known.all().len() {
            description.earlier.push(old);
        }
        (program.package, description.number) = (package, description.number + 1);
        let notice = Notice::Program(description.clone());
        self.tell_clients(&notice);
        Ok(())
    }
}
