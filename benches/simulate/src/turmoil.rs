//! The same hosts, messages and timeouts in async code. The server only registers.

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use cokern_examples::race;
use harness::{Params, Sample, Stopwatch};
use sha2::{Digest, Sha256};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::task::spawn_local;
use tokio::time::timeout;
use turmoil::net::{TcpListener, TcpStream};
use turmoil::{Builder, Sim};

/// With cokern's latencies, which take fewer ticks than turmoil's own.
pub fn tuned(params: Params) -> Sample {
    simulate(params, |builder| {
        let sim = builder.max_message_latency(Duration::from_millis(10)).build();
        // Gives the mean of cokern's latencies, 3.7 ms. With the default curve it would be 2.3 ms.
        sim.set_message_latency_curve(2.65);
        sim
    })
}

pub fn with_defaults(params: Params) -> Sample {
    simulate(params, |builder| builder.build())
}

fn simulate(params: Params, build: fn(&mut Builder) -> Sim<'static>) -> Sample {
    let stopwatch = Stopwatch::start();
    // With no latency at all, a client could arrive before its server listens.
    let least = Duration::from_millis(1);
    let sim = |seed| {
        build(Builder::new().rng_seed(seed).enable_random_order().min_message_latency(least))
    };
    stopwatch.stop((0..params.operations).filter(|seed| winners(sim(*seed)) == 1).sum())
}

fn winners(mut sim: Sim<'_>) -> u32 {
    sim.host("store", store);
    sim.host("login", login);
    let winners = Rc::new(Cell::new(0));
    for name in ["a", "b"] {
        let winners = Rc::clone(&winners);
        sim.client(name, async move {
            let mut server = Lines::new(TcpStream::connect("login:7000").await?);
            let won = server.ask(&["REGISTER bob ", name, "\r\n"].concat()).await? == "OK";
            winners.update(|count| count + u32::from(won));
            Ok(())
        });
    }
    sim.run().expect("the clients finish");
    winners.get()
}

struct Lines(BufReader<TcpStream>, String);

impl Lines {
    fn new(stream: TcpStream) -> Self {
        Self(BufReader::with_capacity(256, stream), String::new())
    }

    async fn read(&mut self) -> io::Result<Option<&str>> {
        self.1.clear();
        Ok((self.0.read_line(&mut self.1).await? > 0).then(|| self.1.trim_end()))
    }

    async fn ask(&mut self, line: &str) -> io::Result<&str> {
        self.0.write_all(line.as_bytes()).await?;
        self.read().await?.ok_or(io::ErrorKind::UnexpectedEof.into())
    }
}

async fn login() -> turmoil::Result {
    let listener = TcpListener::bind("0.0.0.0:7000").await?;
    loop {
        spawn_local(session(Lines::new(listener.accept().await?.0)));
    }
}

async fn session(mut client: Lines) -> io::Result<()> {
    let mut connection = None;
    while let Some(line) = timeout(Duration::from_secs(60), client.read()).await?? {
        let rest = line.strip_prefix("REGISTER ").ok_or(io::ErrorKind::InvalidData)?;
        let (name, _) = rest.split_once(' ').ok_or(io::ErrorKind::InvalidData)?;
        let command = format!("SETNX user:{name} {:x}\r\n", Sha256::digest(rest));
        let create = async {
            let redis = match &mut connection {
                Some(open) => open,
                none => none.insert(Lines::new(TcpStream::connect("store:6379").await?)),
            };
            redis.ask(&command).await.map(|reply| reply == ":1")
        };
        let created = timeout(Duration::from_secs(5), create).await??;
        let reply = client.0.write_all(if created { b"OK\r\n" } else { b"TAKEN\r\n" });
        timeout(Duration::from_secs(60), reply).await??;
    }
    Ok(())
}

async fn store() -> turmoil::Result {
    let (listener, data) = (TcpListener::bind("0.0.0.0:6379").await?, Rc::default());
    loop {
        let (mut client, data) = (Lines::new(listener.accept().await?.0), Rc::clone(&data));
        spawn_local(async move {
            while let Some(command) = client.read().await? {
                let reply = [race::execute(command, &data), "\r\n"].concat();
                client.0.write_all(reply.as_bytes()).await?;
            }
            io::Result::Ok(())
        });
    }
}
