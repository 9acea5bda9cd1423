//! A message to many receivers.

use harness::{Audience, Params, ProcessorTime, Sample};
use tokio::runtime::Builder;
use tokio::sync::broadcast::{self, Sender};
use tokio::task;

use super::run;

pub fn one_core(params: Params) -> Sample {
    run(&mut Builder::new_current_thread(), speak::<false>(params))
}

pub fn two_cores(params: Params) -> Sample {
    run(Builder::new_multi_thread().worker_threads(2), speak::<true>(params))
}

async fn speak<const CROSS: bool>(params: Params) -> Sample {
    let (sender, (reply, mut replies)) = (Sender::new(16), broadcast::channel(1));
    let audience = Audience::<CROSS>::leak(params.size);
    let listeners = Vec::from_iter((0..params.size).map(|_| {
        let (mut messages, reply) = (sender.subscribe(), reply.clone());
        task::spawn(async move {
            let mut sum = 0;
            while let Ok(index) = messages.recv().await {
                sum += index;
                if audience.completes(index) {
                    reply.send(()).unwrap();
                }
            }
            sum
        })
    }));
    let time = ProcessorTime::start();
    for index in 0..params.operations {
        sender.send(index).unwrap();
        replies.recv().await.unwrap();
    }
    drop(sender);
    let mut sum = 0;
    for listener in listeners {
        sum += listener.await.unwrap();
    }
    time.stop(sum / params.size)
}
