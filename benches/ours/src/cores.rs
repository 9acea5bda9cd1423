//! Jobs on a runtime with a kernel for each core.

use cokern::Cx;
use cokern_epoll::Epoll;
use cokern_os::runtime::{Handle, Runtime};
use cokern_os::sync::{self, Caller};
use harness::{Params, Sample, Stopwatch};

pub fn run(cores: u64, routine: impl FnOnce(&Cx, &Handle) -> Sample + Send + 'static) -> Sample {
    let runtime = Runtime::builder().cores(cores as usize).pin(true).start(Epoll::new).unwrap();
    let handle = runtime.handle().clone();
    runtime
        .job()
        .core(0)
        .spawn(move |cx| routine(cx, &handle))
        .unwrap()
        .join(Caller::thread())
        .unwrap()
}

/// The two tasks are on different cores, so every message crosses.
pub fn channel(params: Params) -> Sample {
    run(2, move |cx, runtime| {
        let ((request, requests), (reply, replies)) = (sync::bounded(1), sync::bounded(1));
        let echo = move |cx: &Cx| {
            while let Ok(value) = requests.recv(cx) {
                reply.send(cx, value).unwrap();
            }
        };
        runtime.job().core(1).spawn(echo).unwrap().detach();
        let stopwatch = Stopwatch::start();
        let round_trip = |index| {
            request.send(cx, index).unwrap();
            replies.recv(cx).unwrap()
        };
        stopwatch.stop((0..params.operations).map(round_trip).sum())
    })
}

pub fn jobs(params: Params) -> Sample {
    run(params.size, move |cx, runtime| {
        let stopwatch = Stopwatch::start();
        let spawn = |index| runtime.spawn(move |_| harness::crunch(index)).unwrap();
        let jobs = Vec::from_iter((0..params.operations).map(spawn));
        stopwatch.stop(jobs.into_iter().map(|job| job.join(cx).unwrap()).sum())
    })
}
