//! `AsFd` for sockets, on systems that have descriptors.

#[cfg(all(feature = "std", unix))]
mod unix {
    use std::os::fd::{AsFd, BorrowedFd};

    use crate::net::Socket;

    /// Lends the descriptor, for instance to set an option that has no method here.
    ///
    /// It stays valid for the whole borrow. If the socket is [closed](Socket::close), before or
    /// meanwhile, the connection ends as usual, and calls on the descriptor fail.
    ///
    /// # Panics
    /// If the backend has no descriptor to give, as in the simulator.
    impl AsFd for Socket {
        #[track_caller]
        fn as_fd(&self) -> BorrowedFd<'_> {
            if let Some(lent) = self.lent.get() {
                return lent.as_fd();
            }
            let cx = self.cx();
            match cx.sockets().and_then(|sockets| sockets.descriptor(cx, self.id)) {
                Ok(fd) => self.lent.get_or_init(|| fd).as_fd(),
                Err(error) => panic!("this socket has no descriptor: {error}"),
            }
        }
    }

    impl Socket {
        /// Lets go of what `as_fd` has lent, so that the backend is the descriptor's only owner again.
        #[doc(hidden)]
        #[inline]
        pub fn end_borrows(&mut self) {
            self.lent.take();
        }
    }
}

/// Implements `AsFd` and `AsRawFd` for `struct $type(Socket)`. It is defined twice because a `cfg` in
/// its body would test the features of the crate that uses it.
#[cfg(all(feature = "std", unix))]
#[doc(hidden)]
#[macro_export]
macro_rules! __descriptor_traits {
    ($type:ident) => {
        /// As for `cokern::net::Socket`: it panics where there is no descriptor, as in the simulator.
        impl std::os::fd::AsFd for $type {
            #[track_caller]
            fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
                std::os::fd::AsFd::as_fd(&self.0)
            }
        }

        impl std::os::fd::AsRawFd for $type {
            #[track_caller]
            fn as_raw_fd(&self) -> std::os::fd::RawFd {
                std::os::fd::AsRawFd::as_raw_fd(&std::os::fd::AsFd::as_fd(self))
            }
        }
    };
}

#[cfg(not(all(feature = "std", unix)))]
#[doc(hidden)]
#[macro_export]
macro_rules! __descriptor_traits {
    ($type:ident) => {};
}
