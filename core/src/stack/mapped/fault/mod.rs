//! Catching an overflow. Each system's module has `prepare_process`, which is called before the
//! first stack is made, and `prepare_thread`, after which the calling thread's overflows are caught.

#[cfg(unix)]
mod signal_stack;

#[cfg(unix)]
pub(super) use signal_stack::provide_signal_stack as prepare_thread;

core::cfg_select! {
    linux => {
        mod linux;
        pub use linux::exchange_fault_action;
        pub(super) use linux::{install, install_once as prepare_process};
    }
    unix => {
        mod unix;
        #[cfg(target_os = "linux")]
        pub use unix::exchange_fault_action;
        pub(super) use unix::prepare_process;
    }
    windows => {
        mod windows;
        pub(super) use windows::{prepare_process, prepare_thread};
    }
}
