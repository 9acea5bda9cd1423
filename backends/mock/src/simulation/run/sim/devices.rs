//! The test's hold on a host's disk, clocks and sources.

use std::panic::Location;
use std::path::Path;
use std::rc::Rc;
use std::time::{SystemTime, UNIX_EPOCH};

use cokern::Result;
use cokern::poller::{Interest, Source};

use super::Sim;
use crate::simulation::disk::HostDevices;
use crate::simulation::trace::Role;
use crate::simulation::world::By;

/// Disks, clocks and sources. Those for disks and clocks may name a host before it is added.
impl Sim {
    fn devices(&self, name: &str) -> Rc<HostDevices> {
        self.0.devices(self.0.find_or_add(name))
    }

    /// The whole of a file, as the host would read it now.
    ///
    /// # Errors
    /// As [`std::fs::read`]. No fault is made at random.
    pub fn read_file(&self, name: &str, path: impl AsRef<Path>) -> Result<Vec<u8>> {
        let path = path.as_ref();
        self.devices(name).disk().read_file(path)
    }

    /// Makes `contents` the whole of a file. It creates the directories that are missing, and syncs them
    /// and the file.
    ///
    /// # Errors
    /// As [`std::fs::write`]. No fault is made at random.
    pub fn write_file(
        &self,
        name: &str,
        path: impl AsRef<Path>,
        contents: impl AsRef<[u8]>,
    ) -> Result<()> {
        let (devices, path, contents) = (self.devices(name), path.as_ref(), contents.as_ref());
        devices.disk().write_file(path, contents, devices.system_time())
    }

    /// How many bytes a host's files may take, in sectors of 512; otherwise 1 GiB. Past that, a write
    /// fails with [`Error::StorageFull`](cokern::Error::StorageFull).
    pub fn set_disk_size(&self, name: &str, bytes: u64) {
        self.devices(name).disk().set_size(bytes);
    }

    /// What a host's wall clock shows. One that is right begins each run at the start of 2026. It
    /// ticks every 100 ns on every system.
    pub fn system_time(&self, name: &str) -> SystemTime {
        self.devices(name).system_time()
    }

    /// Makes a host's wall clock jump to `time`. Its timers are not affected.
    ///
    /// # Panics
    /// If `time` is before 1970.
    #[track_caller]
    pub fn set_system_time(&self, name: &str, time: SystemTime) {
        let time =
            time.duration_since(UNIX_EPOCH).expect("a simulated clock cannot be before 1970");
        self.devices(name).clocks.set_wall(&self.0.world, time);
        let by = By::Caller(Some(Location::caller()));
        self.0
            .world
            .event("set_system_time", by, |step| step.describe(format_args!("{name} {time:?}")));
    }

    /// From now on, a host's timers and both its clocks run fast by `ppm` millionths, or slow if that is
    /// negative.
    ///
    /// # Panics
    /// Unless `ppm` is above -1,000,000, at which they would stand still.
    #[track_caller]
    pub fn set_clock_drift(&self, name: &str, ppm: i32) {
        assert!(ppm > -1_000_000, "a clock that drifts by {ppm} millionths would not go forward");
        let (devices, by) = (self.devices(name), By::Caller(Some(Location::caller())));
        devices.clocks.set_drift(self.now(), ppm);
        self.0
            .world
            .event("set_clock_drift", by, |step| step.describe(format_args!("{name} {ppm:+} ppm")));
        if let Some(process) = self.0.process(devices.host) {
            process.threads().for_each(|thread| self.0.threads.wake(thread.hooks.index));
        }
    }

    /// Makes a source of a host ready, as an interrupt or a device would, until a task's
    /// [wait](cokern::Cx::wait) has seen that. A host that is down misses it.
    #[track_caller]
    pub fn trigger(&self, name: &str, source: Source, ready: Interest) {
        let Some(process) = self.0.process(self.find(name)) else { return };
        self.0.world.event("trigger", By::Caller(Some(Location::caller())), |step| {
            step.describe(format_args!("{name} {}", source.0));
            step.role = Role::Call;
        });
        let threads = process.sources.borrow_mut().trigger(source, ready);
        threads.into_iter().for_each(|thread| self.0.threads.wake(thread));
    }
}
