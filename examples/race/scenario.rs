//! The login server in the simulator: two clients register one name at the same time.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use cokern::net::{TcpListener, TcpStream};
use cokern::{Cx, Result};
use cokern_mock::Sim;

use crate::login::{self, Create, Lines};

/// A [`Create`] with a race: another client can take the name between the two commands.
pub fn check_then_set(redis: &mut Lines, key: &str, value: &str) -> Result<bool> {
    if redis.ask(&["EXISTS", key])? != ":0" {
        return Ok(false);
    }
    Ok(redis.ask(&["SET", key, value])? == "+OK")
}

/// One run, with a server that makes its accounts with `create`.
pub fn two_clients_want_one_name(sim: &Sim, create: Create) {
    sim.host("store", store);
    register_twice(sim, create);
}

/// The same with the real `redis-server`, in place of the store below.
#[cfg(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))]
pub fn with_real_redis(sim: &Sim, create: Create) {
    use cokern_process::Processes;

    let mut redis = std::process::Command::new("redis-server");
    redis.args(["--protected-mode", "no", "--save", ""]);
    sim.process("store", redis);
    register_twice(sim, create);
}

fn register_twice(sim: &Sim, create: Create) {
    sim.host("login", move |cx| {
        login::serve(cx, &TcpListener::bind(cx, "0.0.0.0:7000")?, "store:6379", create)
    });
    let clients = ["a", "b"].map(|name| sim.host(name, move |cx| register_bob(cx, name)));
    let [a, b] = clients.map(|client| sim.join(client).unwrap());
    assert!(a != b, "exactly one client may register the name");
}

fn register_bob(cx: &Cx, password: &str) -> Result<bool> {
    let mut server = Lines::new(TcpStream::connect(cx, "login:7000")?);
    Ok(server.ask(&["REGISTER", "bob", password])? == "OK")
}

type Data = RefCell<BTreeMap<String, String>>;

/// As much of Redis as registering needs.
fn store(cx: &Cx) -> Result<()> {
    let (listener, data) = (TcpListener::bind(cx, "0.0.0.0:6379")?, Rc::<Data>::default());
    loop {
        let (mut client, data) = (Lines::new(listener.accept()?.0), Rc::clone(&data));
        cx.spawn(move |_| -> Result<()> {
            while let Some(command) = client.read()? {
                let reply = execute(command, &data);
                client.write(&[reply])?;
            }
            Ok(())
        })?
        .detach();
    }
}

/// Redis's reply to one command.
pub fn execute(command: &str, data: &Data) -> &'static str {
    let (mut words, mut data) = (command.split(' '), data.borrow_mut());
    match (words.next(), words.next(), words.next()) {
        (Some("EXISTS"), Some(key), None) if data.contains_key(key) => ":1",
        (Some("EXISTS"), Some(_), None) => ":0",
        (Some("SETNX"), Some(key), Some(_)) if data.contains_key(key) => ":0",
        (Some(verb @ ("SET" | "SETNX")), Some(key), Some(value)) => {
            data.insert(key.into(), value.into());
            if verb == "SET" { "+OK" } else { ":1" }
        }
        _ => "-ERR unknown command",
    }
}
