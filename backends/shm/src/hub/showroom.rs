//! What the hub shows of its machine. Nothing is made until a program looks.

use std::os::unix::ffi::OsStrExt;
use std::sync::Mutex;

use verbsim_api::Result;

use super::exchange::Exchange;
use crate::lock;
use crate::machine::{Directory, Machine};

/// It has a lock of its own, so that members do not wait while files are written.
#[derive(Default)]
pub(super) struct Showroom {
    machine: Option<Machine>,
    directory: Option<Directory>,
}

impl Showroom {
    pub fn machine(&mut self, exchange: &Mutex<Exchange>) -> Result<Machine> {
        if let Some(machine) = &self.machine {
            return Ok(machine.clone());
        }
        let topology = lock(exchange).topology().clone();
        Ok(self.machine.insert(Machine::describe(&topology)?).clone())
    }

    /// Brings the files up to date, and gives the path of their directory.
    pub fn files(&mut self, exchange: &Mutex<Exchange>) -> Result<Vec<u8>> {
        let Machine { devices, .. } = self.machine(exchange)?;
        let directory = self
            .directory
            .take()
            .filter(Directory::is_there)
            .map_or_else(|| Directory::write(&devices), Ok)?;
        let directory = self.directory.insert(directory);
        let totals = lock(exchange).totals();
        directory.show(&devices, totals)?;
        Ok(directory.path().as_os_str().as_bytes().into())
    }

    /// Removes the files.
    pub fn close(&mut self) {
        self.directory = None;
    }
}
