//! Name resolution. glibc's resolver makes its system calls internally, where no hook sees them, and
//! ignores `EINTR`. So a helper works on copies of the arguments, and can be left to finish alone.

// The layers, lowest first: a module imports only from the groups listed before its own.
mod copies;
mod lookup;

mod calls;
mod hosts;
