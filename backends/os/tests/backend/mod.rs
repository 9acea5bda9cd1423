//! The backend that these tests run on: epoll where Linux's own code is in use, and otherwise the portable one.

#[cfg(linux_calls)]
pub(crate) use cokern_epoll::{Epoll as Backend, run};
#[cfg(not(linux_calls))]
pub(crate) use cokern_polling::{Polling as Backend, run};
