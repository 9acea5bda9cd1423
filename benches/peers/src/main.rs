//! The peers that are written in Rust, a module each.

mod async_executor;
mod corosensei;
mod embassy;
mod floor;
mod generator;
mod may;
mod tokio;

use harness::Entry;
use harness::Routine::*;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    harness::main(&[
        Entry::new("corosensei", Switch, corosensei::switch::<false>),
        Entry::new("corosensei", SwitchDeep, corosensei::switch::<true>),
        Entry::new("generator", Switch, generator::switch::<false>),
        Entry::new("generator", SwitchDeep, generator::switch::<true>),
        Entry::new("tokio", Yield, tokio::yielding),
        Entry::new("tokio", YieldPriority, tokio::yielding_beside_sleeper),
        Entry::new("tokio", Spawn, tokio::spawn),
        Entry::new("tokio", Burst, tokio::bursts::burst),
        Entry::new("tokio", Sleepers, tokio::bursts::sleepers),
        Entry::new("tokio", Skynet, tokio::bursts::skynet),
        Entry::new("tokio", Unstarted, tokio::bursts::unstarted),
        Entry::new("tokio", Channel, tokio::channel),
        Entry::new("tokio", Timeout, tokio::timeout),
        Entry::new("tokio", CrossChannel, tokio::cross_channel),
        Entry::new("tokio", Lock, tokio::lock),
        Entry::new("tokio", SelectSocket, tokio::select_socket::chat),
        Entry::new("tokio", SelectQuietSocket, tokio::select_socket::quiet),
        Entry::new("tokio", Jobs, tokio::jobs),
        Entry::new("tokio", Pool, tokio::pool),
        Entry::new("tokio", Broadcast, tokio::broadcast::one_core),
        Entry::new("tokio", CrossBroadcast, tokio::broadcast::two_cores),
        Entry::new("tokio", Parked, tokio::parked),
        Entry::server("tokio", tokio::serve),
        Entry::new("async-executor", Yield, async_executor::yielding::<false>),
        Entry::new("async-executor", YieldPriority, async_executor::yielding::<true>),
        Entry::new("async-executor", Spawn, async_executor::spawn),
        Entry::new("async-executor", Burst, async_executor::bursts::burst),
        Entry::new("async-executor", Sleepers, async_executor::bursts::sleepers),
        Entry::new("async-executor", Skynet, async_executor::bursts::skynet),
        Entry::new("async-executor", Unstarted, async_executor::bursts::unstarted),
        Entry::new("async-executor", Channel, async_executor::channel),
        Entry::new("async-executor", Timeout, async_executor::timeout),
        Entry::new("async-executor", Pool, async_executor::pool),
        Entry::new("async-executor", Parked, async_executor::parked),
        Entry::server("async-executor", async_executor::serve),
        Entry::new("may", Yield, may::yielding::<false>).up_to(may::most_tasks()),
        Entry::new("may", YieldPriority, may::yielding::<true>).up_to(may::most_tasks()),
        Entry::new("may", Spawn, may::spawn),
        Entry::new("may", Burst, may::bursts::burst),
        Entry::new("may", Sleepers, may::bursts::sleepers).up_to(may::most_tasks()),
        Entry::new("may", Skynet, may::bursts::skynet),
        Entry::new("may", Unstarted, may::bursts::unstarted).up_to(may::most_tasks()),
        Entry::new("may", Channel, may::channel),
        Entry::new("may", Timeout, may::timeout).up_to(may::most_tasks()),
        Entry::new("may", Pool, may::pool).up_to(may::most_tasks()),
        Entry::new("may", Parked, may::parked::<false>).up_to(may::most_tasks()),
        Entry::new("may", IdleAfterDeep, may::parked::<true>).up_to(may::most_tasks()),
        Entry::server("may", may::serve),
        Entry::new("embassy", Yield, embassy::yielding),
        Entry::new("floor-call", Switch, floor::call),
        Entry::server("floor-epoll", floor::serve),
    ])
}
