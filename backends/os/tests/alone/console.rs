//! Windows' console events, sent to a child that has a console of its own.

use std::time::Duration;

use cokern_os::sync::Caller;
use cokern_os::{SignalKind, Signals, StopSignal, StopSignals};
use windows_sys::Win32::System::Console::{
    AllocConsole, CTRL_C_EVENT, FreeConsole, GenerateConsoleCtrlEvent, SetConsoleCtrlHandler,
};

use crate::support::{SUCCESS, in_child, passes_in_child};

const LONG: Duration = Duration::from_secs(60);

/// Leaves the console that the other tests share, since an event goes to every process on a console.
fn take_own_console() {
    // SAFETY: none takes a pointer. The last undoes an inherited "ignore Ctrl-C".
    assert!(unsafe {
        FreeConsole() != 0 && AllocConsole() != 0 && SetConsoleCtrlHandler(None, 0) != 0
    });
}

fn press_ctrl_c() {
    // SAFETY: it takes no pointer.
    assert_ne!(unsafe { GenerateConsoleCtrlEvent(CTRL_C_EVENT, 0) }, 0);
}

#[test]
fn every_listener_hears_each_ctrl_c() {
    passes_in_child(|| {
        take_own_console();
        let (stop, any) =
            (StopSignals::new().unwrap(), Signals::new([SignalKind::interrupt()]).unwrap());
        let main = move |cx: &cokern::Cx| {
            for _ in 0..2 {
                cx.spawn(|_| press_ctrl_c()).unwrap().detach();
                assert_eq!(cx.timeout(LONG, || stop.wait(cx)), Ok(StopSignal::Interrupt));
            }
        };
        crate::backend::run(main).unwrap();
        assert_eq!(any.wait(Caller::thread_for(LONG)), Ok(SignalKind::interrupt()));
    });
}

#[test]
fn without_a_listener_ctrl_c_ends_the_process() {
    let ending = in_child(|| {
        take_own_console();
        drop(StopSignals::new().unwrap());
        press_ctrl_c();
        std::thread::sleep(LONG);
    });
    // 101 would be a panic.
    assert!(![Some(SUCCESS), Some(101)].contains(&ending.code), "{}", ending.stderr);
}
