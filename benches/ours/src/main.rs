//! cokern, through its public API with the defaults: guards and checks on, epoll attached.

mod broadcast;
mod bursts;
mod cores;
mod coroutines;
mod http;
mod select_socket;
mod tasks;

use harness::Entry;
use harness::Routine::*;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    harness::main(&[
        Entry::new("cokern", Switch, coroutines::switch::<false>),
        Entry::new("cokern", SwitchDeep, coroutines::switch::<true>),
        Entry::new("cokern", Yield, tasks::yielding::<false>),
        Entry::new("cokern", YieldPriority, tasks::yielding::<true>),
        Entry::new("cokern", Spawn, tasks::spawn),
        Entry::new("cokern", Burst, bursts::burst),
        Entry::new("cokern", Sleepers, bursts::sleepers),
        Entry::new("cokern", Skynet, bursts::skynet),
        Entry::new("cokern", Unstarted, bursts::unstarted),
        Entry::new("cokern", Channel, tasks::channel),
        Entry::new("cokern", Timeout, tasks::timeout),
        Entry::new("cokern", CrossChannel, cores::channel),
        Entry::new("cokern", SelectSocket, select_socket::chat),
        Entry::new("cokern", SelectQuietSocket, select_socket::quiet),
        Entry::new("cokern", Jobs, cores::jobs),
        Entry::new("cokern", Lock, tasks::lock),
        Entry::server("cokern", http::on_epoll),
        Entry::server("cokern-uring", http::on_uring),
        Entry::server("cokern-polling", http::on_polling),
        Entry::server("cokern-hello-http", http::example_on_epoll),
        Entry::new("cokern", Broadcast, broadcast::one_core),
        Entry::new("cokern", CrossBroadcast, broadcast::two_cores),
        Entry::new("cokern", Pool, tasks::pool),
        Entry::new("cokern", Parked, tasks::parked::<false>),
        Entry::new("cokern", IdleAfterDeep, tasks::parked::<true>),
    ])
}
