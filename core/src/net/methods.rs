//! The methods that several kinds of socket have, here and in backends.

/// Gives `struct $type(Socket)` its conversions, `close`, and the listed groups of methods.
#[doc(hidden)]
#[macro_export]
macro_rules! socket_methods {
    ($type:ident: $($group:ident),*) => {
        impl $type {
            /// Closes it now, without blocking, as dropping it does. Calls that wait on it in other
            /// tasks, and later ones, fail with `Error::Closed`.
            pub fn close(&self) {
                self.0.close();
            }
        }

        impl From<$crate::net::Socket> for $type {
            #[inline]
            fn from(socket: $crate::net::Socket) -> Self {
                Self(socket)
            }
        }

        impl From<$type> for $crate::net::Socket {
            #[inline]
            fn from(socket: $type) -> Self {
                socket.0
            }
        }

        impl AsRef<$crate::net::Socket> for $type {
            #[inline]
            fn as_ref(&self) -> &$crate::net::Socket {
                &self.0
            }
        }

        $crate::__descriptor_traits!($type);
        $($crate::socket_methods!(@$group $type);)*
    };

    (@read $type:ident) => {
        impl $type {
            /// Blocks until there is something to read, and returns how many bytes: zero at the end
            /// of the stream.
            ///
            /// # Errors
            /// As any socket call. One that is cancelled or times out has read nothing.
            #[inline(always)]
            #[track_caller]
            pub fn read(&self, buffer: &mut [u8]) -> $crate::Result<usize> {
                self.0.read(concat!(stringify!($type), "::read"), buffer)
            }

            /// [`read`](Self::read) without a wait.
            ///
            /// # Errors
            /// `Error::WouldBlock` if nothing has arrived, or another task is reading; otherwise as any
            /// socket call.
            #[inline]
            pub fn try_read(&self, buffer: &mut [u8]) -> $crate::Result<usize> {
                self.0.try_read(buffer)
            }

            /// Makes [`read`](Self::read), also through `std::io::Read`, fail with `Error::WouldBlock`
            /// in place of waiting. Unlike [`try_read`](Self::try_read), it still notices cancellation
            /// and lets other tasks run. Writes and all other calls wait as before.
            ///
            /// This is for a library that keeps input in a buffer of its own, as TLS does: read from it
            /// until it would block, and only then select on `readable`.
            pub fn set_read_nonblocking(&self, nonblocking: bool) {
                self.0.set_read_nonblocking(nonblocking);
            }

            /// Blocks until `buffer` is full. No other task reads in between.
            ///
            /// # Errors
            /// `Error::UnexpectedEof` if the stream ends first; otherwise as any socket call. One
            /// that is cancelled or times out keeps what it had read for the next call. Without a
            /// heap it cannot, and later reads fail with `Error::CutShort`.
            #[inline]
            #[track_caller]
            pub fn read_exact(&self, buffer: &mut [u8]) -> $crate::Result<()> {
                self.0.read_exact(concat!(stringify!($type), "::read_exact"), buffer)
            }
        }
    };

    (@write $type:ident) => {
        impl $type {
            /// Blocks until some of `data` is written, and returns how many bytes.
            ///
            /// # Errors
            /// As any socket call. One that is cancelled or times out has written nothing.
            #[inline(always)]
            #[track_caller]
            pub fn write(&self, data: &[u8]) -> $crate::Result<usize> {
                self.0.write(concat!(stringify!($type), "::write"), data)
            }

            /// [`write`](Self::write) without a wait.
            ///
            /// # Errors
            /// `Error::WouldBlock` if there is no room, or another task is writing; otherwise as any
            /// socket call.
            #[inline]
            pub fn try_write(&self, data: &[u8]) -> $crate::Result<usize> {
                self.0.try_write(data)
            }

            /// Blocks until all of `data` is written. No other task writes in between.
            ///
            /// # Errors
            /// As any socket call. If it is cancelled or times out with a part written, later writes
            /// fail with `Error::CutShort`: the peer would take them for the rest of this one.
            #[inline(always)]
            #[track_caller]
            pub fn write_all(&self, data: &[u8]) -> $crate::Result<()> {
                self.0.write_all(concat!(stringify!($type), "::write_all"), data)
            }
        }
    };

    (@stream $type:ident) => {
        impl $type {
            /// As [`read`](Self::read), but the bytes stay to be read again.
            ///
            /// # Errors
            /// As [`read`](Self::read).
            #[track_caller]
            pub fn peek(&self, buffer: &mut [u8]) -> $crate::Result<usize> {
                self.0.peek(concat!(stringify!($type), "::peek"), buffer)
            }

            /// Ends one or both directions, without blocking.
            ///
            /// # Errors
            /// `Error::NotConnected` if the connection is already gone.
            pub fn shutdown(&self, how: impl Into<$crate::net::Shutdown>) -> $crate::Result<()> {
                self.0.control(|sockets, cx, id| sockets.shutdown(cx, id, how.into()))
            }
        }
    };

    (@read_timeout $type:ident) => {
        $crate::socket_methods!(@timeout $type Read read_timeout set_read_timeout);
    };

    (@write_timeout $type:ident) => {
        $crate::socket_methods!(@timeout $type Write write_timeout set_write_timeout);
    };

    (@timeout $type:ident $direction:ident $get:ident $set:ident) => {
        impl $type {
            /// Makes each later call in this direction fail with `Error::TimedOut` once it has waited
            /// for `timeout`.
            ///
            /// # Errors
            /// `Error::InvalidInput` for a duration of zero.
            pub fn $set(&self, timeout: Option<::core::time::Duration>) -> $crate::Result<()> {
                self.0.set_timeout($crate::net::Direction::$direction, timeout)
            }

            #[doc = concat!("What [`", stringify!($set), "`](Self::", stringify!($set), ") set.")]
            pub fn $get(&self) -> $crate::Result<Option<::core::time::Duration>> {
                Ok(self.0.timeout($crate::net::Direction::$direction))
            }
        }
    };

    (@io_read $type:ident) => {
        $crate::socket_methods!(@io_read $type for $type);
        $crate::socket_methods!(@io_read $type for &$type);
    };

    (@io_read $type:ident for $receiver:ty) => {
        impl std::io::Read for $receiver {
            #[inline]
            #[track_caller]
            fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
                Ok($type::read(self, buffer)?)
            }

            #[inline]
            #[track_caller]
            fn read_exact(&mut self, buffer: &mut [u8]) -> std::io::Result<()> {
                Ok($type::read_exact(self, buffer)?)
            }
        }
    };

    (@io_write $type:ident) => {
        $crate::socket_methods!(@io_write $type for $type);
        $crate::socket_methods!(@io_write $type for &$type);
    };

    (@io_write $type:ident for $receiver:ty) => {
        impl std::io::Write for $receiver {
            #[inline]
            #[track_caller]
            fn write(&mut self, data: &[u8]) -> std::io::Result<usize> {
                Ok($type::write(self, data)?)
            }

            #[inline]
            #[track_caller]
            fn write_all(&mut self, data: &[u8]) -> std::io::Result<()> {
                Ok($type::write_all(self, data)?)
            }

            #[track_caller]
            fn write_vectored(&mut self, data: &[std::io::IoSlice<'_>]) -> std::io::Result<usize> {
                Ok(self.0.write_vectored(concat!(stringify!($type), "::write_vectored"), data)?)
            }

            fn write_fmt(&mut self, text: ::core::fmt::Arguments<'_>) -> std::io::Result<()> {
                self.0.write_fmt(concat!(stringify!($type), "::write_all"), text)
            }

            fn flush(&mut self) -> std::io::Result<()> {
                Ok(())
            }
        }
    };
}

/// Getters and setters for [`SocketOption`](super::SocketOption)s, and `local_addr`.
macro_rules! option_methods {
    ($type:ident: $($option:ident $get:ident $set:ident $value:ident,)*) => {
        impl $type {
            /// The address that it is bound to.
            pub fn local_addr(&self) -> $crate::Result<core::net::SocketAddr> {
                self.0.control(|sockets, cx, id| sockets.local_addr(cx, id))
            }

            $(
                #[doc = concat!("Reads [`", stringify!($option), "`](super::SocketOption::", stringify!($option), ").")]
                pub fn $get(&self) -> $crate::Result<$value> {
                    let option = super::SocketOption::$option;
                    let value = self.0.control(|sockets, cx, id| sockets.option(cx, id, option))?;
                    Ok(option_methods!(@$value value))
                }

                #[doc = concat!("Sets [`", stringify!($option), "`](super::SocketOption::", stringify!($option), ").")]
                pub fn $set(&self, value: $value) -> $crate::Result<()> {
                    let option = super::SocketOption::$option;
                    let value = u32::try_from(value).map_err(|_| $crate::Error::InvalidInput)?;
                    self.0.control(|sockets, cx, id| sockets.set_option(cx, id, option, value))
                }
            )*
        }
    };
    (@bool $value:ident) => { $value != 0 };
    (@$number:ident $value:ident) => { $value as $number };
}
pub(super) use option_methods;
