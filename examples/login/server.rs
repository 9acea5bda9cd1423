//! A login server that keeps its accounts in Redis. It knows no backend: the `login` example runs it
//! on real sockets, and `race` in the simulator.
//!
//! | request | replies |
//! |---|---|
//! | `REGISTER name password` | `OK`, `TAKEN` |
//! | `LOGIN name password` | `WELCOME`, `DENIED` |
//!
//! Anything else, and a failure of Redis, is answered with `ERROR` and a reason.

mod lines;

use std::rc::Rc;
use std::time::Duration;

use cokern::net::{TcpListener, TcpStream};
use cokern::{Cx, Error, Result};
pub use lines::Lines;
use sha2::{Digest, Sha256};

const IDLE_TIME: Duration = Duration::from_secs(60);
const REDIS_TIME: Duration = Duration::from_secs(5);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Stores a value under a key that must be new, and returns whether it was.
pub type Create = fn(redis: &mut Lines, key: &str, value: &str) -> Result<bool>;

/// A [`Create`] that leaves the check to Redis, where nothing can come between it and the write.
pub fn set_if_new(redis: &mut Lines, key: &str, value: &str) -> Result<bool> {
    match redis.ask(&["SETNX", key, value])? {
        ":1" => Ok(true),
        ":0" => Ok(false),
        _ => Err(Error::InvalidData),
    }
}

/// Serves each client in a task of its own, until it is cancelled. `redis` is a host and a port.
pub fn serve(cx: &Cx, listener: &TcpListener, redis: &str, create: Create) -> Result<()> {
    let redis = Rc::<str>::from(redis);
    loop {
        match listener.accept() {
            Ok((stream, _)) => {
                let redis = Rc::clone(&redis);
                // If there is no room for a task, the client is dropped with the closure.
                _ = cx.task().name("session").spawn(move |cx| session(cx, stream, &redis, create));
            }
            Err(error @ (Error::Cancelled | Error::Closed)) => return Err(error),
            // Out of descriptors, perhaps.
            Err(_) => cx.sleep(ACCEPT_PAUSE)?,
        }
    }
}

fn session(cx: &Cx, stream: TcpStream, redis: &str, create: Create) -> Result<()> {
    stream.set_read_timeout(Some(IDLE_TIME))?;
    stream.set_write_timeout(Some(IDLE_TIME))?;
    let (mut client, mut connection) = (Lines::new(stream), None);
    loop {
        let request = match client.read() {
            Ok(Some(line)) => Request::parse(line),
            Err(Error::InvalidData) => {
                return client.write(&["ERROR the line is too long, or not UTF-8"]);
            }
            ended => return ended.map(drop),
        };
        let Some(request) = request else {
            client.write(&[
                "ERROR expected REGISTER or LOGIN, a name of letters and digits, and a password",
            ])?;
            continue;
        };
        let reply = cx.timeout(REDIS_TIME, || {
            // After a failure a late reply could still come, so the connection is not put back.
            let mut redis = match connection.take() {
                Some(open) => open,
                None => Lines::new(TcpStream::connect(cx, redis)?),
            };
            let reply = request.answer(&mut redis, create)?;
            connection = Some(redis);
            Result::Ok(reply)
        });
        match reply {
            Ok(reply) => client.write(&[reply])?,
            Err::<_, Error>(error) => {
                client.write(&["ERROR the store failed:", &error.to_string()])?
            }
        }
    }
}

struct Request {
    register: bool,
    key: String,
    digest: String,
}

impl Request {
    fn parse(line: &str) -> Option<Self> {
        let (verb, rest) = line.split_once(' ')?;
        let (name, password) = rest.split_once(' ')?;
        // The name goes into a Redis command, where a space or a quote would change its meaning.
        let plain =
            (1..=64).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_alphanumeric());
        (plain && !password.is_empty() && matches!(verb, "REGISTER" | "LOGIN")).then(|| Self {
            register: verb == "REGISTER",
            key: ["user:", name].concat(),
            // A real server needs a slow hash with a random salt here, such as Argon2.
            digest: format!("{:x}", Sha256::digest(rest)),
        })
    }

    fn answer(&self, redis: &mut Lines, create: Create) -> Result<&'static str> {
        if self.register {
            return Ok(if create(redis, &self.key, &self.digest)? { "OK" } else { "TAKEN" });
        }
        let matches = match redis.ask(&["GET", &self.key])? {
            "$-1" => false,
            "$64" => redis.read()?.ok_or(Error::UnexpectedEof)? == self.digest,
            _ => return Err(Error::InvalidData),
        };
        Ok(if matches { "WELCOME" } else { "DENIED" })
    }
}
