//! A select between a socket and a channel. It selects on `read`, which saves the system call that
//! `readable` and `try_read` need to find the socket empty.

use harness::{Params, Sample, Stopwatch};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Builder;
use tokio::sync::mpsc::{self, Receiver, Sender};
use tokio::{select, task};

pub fn chat(params: Params) -> Sample {
    super::run(Builder::new_current_thread().enable_io(), async move {
        let stopwatch = Stopwatch::start();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut clients = Vec::new();
        for pair in 0..params.size / 2 {
            let [(to_first, first), (to_second, second)] = [(); 2].map(|()| mpsc::channel(1));
            for (side, partner, inbox) in [(0, to_second, first), (1, to_first, second)] {
                let near = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
                let far = listener.accept().await.unwrap().0;
                near.set_nodelay(true).and(far.set_nodelay(true)).unwrap();
                task::spawn(serve(far, partner, inbox));
                clients.push(task::spawn(converse(near, 2 * pair + side, params)));
            }
        }
        let mut sum = 0;
        for client in clients {
            sum += client.await.unwrap();
        }
        stopwatch.stop(sum)
    })
}

async fn serve(
    mut stream: TcpStream,
    partner: Sender<u64>,
    mut inbox: Receiver<u64>,
) -> Option<()> {
    let mut buffer = [0; 64];
    loop {
        select! {
            count = stream.read(&mut buffer) => match count.ok()? {
                8 => partner.send(u64::from_le_bytes(*buffer.first_chunk().unwrap())).await.ok()?,
                _ => return None,
            },
            message = inbox.recv() => stream.write_all(&message?.to_le_bytes()).await.ok()?,
        }
    }
}

async fn converse(mut stream: TcpStream, client: u64, params: Params) -> u64 {
    let (mut buffer, mut sum) = ([0; 64], 0);
    for index in (client..params.operations).step_by(params.size as usize) {
        for writes in [client.is_multiple_of(2), !client.is_multiple_of(2)] {
            if writes {
                stream.write_all(&index.to_le_bytes()).await.unwrap();
            } else {
                assert_eq!(stream.read(&mut buffer).await.unwrap(), 8);
                sum += u64::from_le_bytes(*buffer.first_chunk().unwrap());
            }
        }
    }
    sum
}

pub fn quiet(params: Params) -> Sample {
    super::run(Builder::new_current_thread().enable_io(), async move {
        let stopwatch = Stopwatch::start();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut near = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let mut far = listener.accept().await.unwrap().0;
        let [(request, mut requests), (reply, mut replies)] = [(); 2].map(|()| mpsc::channel(1));
        task::spawn(async move {
            while let Some(value) = receive_beside(&mut far, &mut requests).await {
                reply.send(value).await.unwrap();
            }
        });
        let mut sum = 0;
        for index in 0..params.operations {
            request.send(index).await.unwrap();
            sum += receive_beside(&mut near, &mut replies).await.unwrap();
        }
        stopwatch.stop(sum)
    })
}

async fn receive_beside(stream: &mut TcpStream, inbox: &mut Receiver<u64>) -> Option<u64> {
    let mut buffer = [0];
    select! {
        _ = stream.read(&mut buffer) => None,
        message = inbox.recv() => message,
    }
}
