//! Real clients in each of the ways of `docs/clients.md`.

mod database;
mod http;

/// Runs `test` as a task, on each backend. Waits that fail to overlap would block it for good.
fn on_each_backend(test: impl Fn(&cokern::Cx) -> anyhow::Result<()> + Copy + 'static) {
    cokern_epoll::run(test).unwrap().unwrap();
    cokern_uring::run(test).unwrap().unwrap();
}
