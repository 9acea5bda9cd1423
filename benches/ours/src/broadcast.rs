//! A message to many receivers.

use cokern::Cx;
use cokern_os::sync::broadcast::{self, Receiver, Sender};
use harness::{Audience, Params, ProcessorTime, Sample};

use crate::{cores, tasks};

pub fn one_core(params: Params) -> Sample {
    tasks::run(move |cx| {
        let (sender, (reply, replies)) = (Sender::new(16), broadcast::channel(1));
        let listeners = listeners::<false>(params, &sender, reply);
        let tasks = Vec::from_iter(listeners.map(|listener| cx.spawn(listener).unwrap()));
        let time = speak(cx, params, sender, replies);
        time.stop(tasks.into_iter().map(|task| task.join(cx).unwrap()).sum::<u64>() / params.size)
    })
}

pub fn two_cores(params: Params) -> Sample {
    cores::run(2, move |cx, runtime| {
        let (sender, (reply, replies)) = (Sender::new(16), broadcast::channel(1));
        let listeners = listeners::<true>(params, &sender, reply).enumerate();
        let spawn = |(index, listener)| runtime.job().core(index % 2).spawn(listener).unwrap();
        let jobs = Vec::from_iter(listeners.map(spawn));
        let time = speak(cx, params, sender, replies);
        time.stop(jobs.into_iter().map(|job| job.join(cx).unwrap()).sum::<u64>() / params.size)
    })
}

fn listeners<const CROSS: bool>(
    params: Params,
    sender: &Sender<u64>,
    reply: Sender<()>,
) -> impl Iterator<Item = impl FnOnce(&Cx) -> u64 + Send + use<CROSS>> {
    let audience = Audience::<CROSS>::leak(params.size);
    (0..params.size).map(move |_| {
        let (messages, reply) = (sender.subscribe(), reply.clone());
        move |cx: &Cx| {
            let mut sum = 0;
            while let Ok(index) = messages.recv(cx) {
                sum += index;
                if audience.completes(index) {
                    reply.send(()).unwrap();
                }
            }
            sum
        }
    })
}

fn speak(cx: &Cx, params: Params, sender: Sender<u64>, replies: Receiver<()>) -> ProcessorTime {
    let time = ProcessorTime::start();
    for index in 0..params.operations {
        sender.send(index).unwrap();
        replies.recv(cx).unwrap();
    }
    time
}
