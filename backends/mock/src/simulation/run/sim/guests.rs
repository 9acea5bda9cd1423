//! The calls with which `cokern-process` runs its hosts.

use std::time::Duration;

use super::Sim;
use crate::simulation::run::guest::HostAccess;

impl Sim {
    /// The current start of a host, unless it is down.
    #[doc(hidden)]
    #[track_caller]
    pub fn host_access(&self, name: &str) -> Option<HostAccess> {
        self.0.process(self.find(name)).map(HostAccess)
    }

    /// As [`join_within`](Sim::join_within), but it waits for `finished` to give a value, across any
    /// restarts of the host.
    #[doc(hidden)]
    #[track_caller]
    pub fn run_until<T>(&self, name: &str, limit: Duration, finished: impl Fn() -> Option<T>) -> T {
        let halt = self.run_hosts(limit, &mut |_| finished().is_some());
        finished().unwrap_or_else(|| self.fail_to_join(name, halt, limit))
    }
}
