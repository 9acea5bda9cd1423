//! A select between a socket and a channel.

use cokern::channel::{self, Receiver, Sender};
use cokern::net::{TcpListener, TcpStream};
use cokern::{Cx, Result, select};
use harness::{Params, Sample, Stopwatch};

use crate::tasks::run;

pub fn chat(params: Params) -> Sample {
    run(move |cx| {
        let stopwatch = Stopwatch::start();
        let listener = TcpListener::bind(cx, "127.0.0.1:0").unwrap();
        let mut clients = Vec::new();
        for pair in 0..params.size / 2 {
            let [(to_first, first), (to_second, second)] = [(); 2].map(|()| channel::bounded(1));
            for (side, partner, inbox) in [(0, to_second, first), (1, to_first, second)] {
                let near = TcpStream::connect(cx, listener.local_addr().unwrap()).unwrap();
                let far = listener.accept().unwrap().0;
                near.set_nodelay(true).and(far.set_nodelay(true)).unwrap();
                cx.spawn(move |cx| serve(cx, &far, &partner, &inbox)).unwrap().detach();
                clients.push(cx.spawn(move |_| converse(near, 2 * pair + side, params)).unwrap());
            }
        }
        stopwatch.stop(clients.into_iter().map(|client| client.join(cx).unwrap()).sum())
    })
}

fn serve(cx: &Cx, stream: &TcpStream, partner: &Sender<u64>, inbox: &Receiver<u64>) -> Result<()> {
    let mut buffer = [0; 64];
    loop {
        select! { cx;
            () = readable(stream) => match stream.try_read(&mut buffer)? {
                8 => partner.send(cx, u64::from_le_bytes(*buffer.first_chunk().unwrap()))?,
                _ => return Ok(()),
            },
            message = recv(inbox) => stream.write_all(&message?.to_le_bytes())?,
        }?;
    }
}

fn converse(stream: TcpStream, client: u64, params: Params) -> u64 {
    let (mut buffer, mut sum) = ([0; 64], 0);
    for index in (client..params.operations).step_by(params.size as usize) {
        for writes in [client.is_multiple_of(2), !client.is_multiple_of(2)] {
            if writes {
                stream.write_all(&index.to_le_bytes()).unwrap();
            } else {
                assert_eq!(stream.read(&mut buffer).unwrap(), 8);
                sum += u64::from_le_bytes(*buffer.first_chunk().unwrap());
            }
        }
    }
    sum
}

pub fn quiet(params: Params) -> Sample {
    run(move |cx| {
        let stopwatch = Stopwatch::start();
        let listener = TcpListener::bind(cx, "127.0.0.1:0").unwrap();
        let near = TcpStream::connect(cx, listener.local_addr().unwrap()).unwrap();
        let far = listener.accept().unwrap().0;
        let [(request, requests), (reply, replies)] = [(); 2].map(|()| channel::bounded(1));
        let echo = move |cx: &Cx| {
            while let Some(value) = receive_beside(cx, &far, &requests) {
                reply.send(cx, value).unwrap();
            }
        };
        cx.spawn(echo).unwrap().detach();
        let mut sum = 0;
        for index in 0..params.operations {
            request.send(cx, index).unwrap();
            sum += receive_beside(cx, &near, &replies).unwrap();
        }
        stopwatch.stop(sum)
    })
}

fn receive_beside(cx: &Cx, stream: &TcpStream, inbox: &Receiver<u64>) -> Option<u64> {
    select! { cx;
        () = readable(stream) => None,
        message = recv(inbox) => message.ok(),
    }
    .ok()?
}
