//! `ureq`, against a server that runs on the same thread as its clients.

use std::cell::Cell;
use std::io::{BufRead, BufReader};
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use cokern::net::{TcpListener, TcpStream};
use cokern::{Cx, Error};
use cokern_clients::transport;
use cokern_os::unblock;
use ureq::Agent;
use ureq::config::Config;

use crate::on_each_backend;

const MOMENT: Duration = Duration::from_millis(2);

fn config() -> Config {
    Agent::config_builder().proxy(None).build()
}

fn get(agent: &Agent, url: &str) -> Result<String> {
    Ok(agent.get(url).call()?.body_mut().read_to_string()?)
}

/// Answers each request with its path, but only once it has had `quorum` requests.
#[derive(Default)]
struct Server {
    port: u16,
    quorum: Cell<usize>,
    requests: Cell<usize>,
    accepted: Cell<usize>,
}

impl Server {
    fn start(cx: &Cx, quorum: usize) -> Result<Rc<Self>> {
        let listener = TcpListener::bind(cx, "127.0.0.1:0")?;
        let port = listener.local_addr()?.port();
        let server = Rc::new(Self { port, quorum: quorum.into(), ..Self::default() });
        let shared = Rc::clone(&server);
        let accept = move |cx: &Cx| -> Result<()> {
            loop {
                let (stream, server) = (listener.accept()?.0, Rc::clone(&shared));
                server.accepted.update(|count| count + 1);
                cx.spawn(move |cx| server.serve(cx, &stream))?.detach();
            }
        };
        cx.spawn(accept)?.detach();
        Ok(server)
    }

    fn serve(&self, cx: &Cx, stream: &TcpStream) -> Result<()> {
        let mut lines = BufReader::new(stream).lines();
        while let Some(request) = lines.next().transpose()? {
            while lines.next().transpose()?.is_some_and(|header| !header.is_empty()) {}
            self.requests.update(|count| count + 1);
            while self.requests.get() < self.quorum.get() {
                cx.sleep(MOMENT)?;
            }
            let path = request.split(' ').nth(1).unwrap();
            let reply = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{path}", path.len());
            stream.write_all(reply.as_bytes())?;
        }
        Ok(())
    }

    fn url(&self, path: usize) -> String {
        format!("http://localhost:{}/{path}", self.port)
    }
}

/// One way to use `ureq` in a task.
#[derive(Clone, Copy)]
struct Way {
    agent: fn(&Cx) -> Agent,
    get: fn(&Cx, &Agent, String) -> Result<String>,
}

const ON_A_HELPER: Way = Way {
    agent: |_| config().into(),
    get: |cx, agent, url| {
        let agent = agent.clone();
        unblock(cx, move || get(&agent, &url))?
    },
};

const ON_A_BOUND_STREAM: Way =
    Way { agent: |cx| transport::agent(cx, config()), get: |_, agent, url| get(agent, &url) };

const UNDER_THE_HOOK: Way = Way {
    agent: |_| config().into(),
    // SAFETY: `ureq` waits only through `std`, and uses no thread-local meanwhile.
    get: |cx, agent, url| unsafe { cokern_hook::with_hooks(cx, || get(agent, &url)) }?,
};

fn requests_overlap(way: Way, clients: usize) {
    on_each_backend(move |cx| {
        let (server, agent) = (&Server::start(cx, clients)?, &(way.agent)(cx));
        cx.scope(|scope| {
            let spawn = |path| scope.spawn(move |cx| (way.get)(cx, agent, server.url(path)));
            let tasks = (0..clients).map(spawn).collect::<Result<Vec<_>, _>>()?;
            for (path, task) in tasks.into_iter().enumerate() {
                assert_eq!(task.join(cx)??, format!("/{path}"));
            }
            anyhow::Ok(())
        })?;
        assert_eq!((way.get)(cx, agent, server.url(7))?, "/7");
        assert_eq!(server.accepted.get(), clients, "the last request finds a pooled connection");
        Ok(())
    });
}

fn a_request_can_be_given_up(way: Way) {
    on_each_backend(move |cx| {
        let (server, agent) = (&Server::start(cx, usize::MAX)?, &(way.agent)(cx));
        assert!(cx.time_limit(MOMENT * 50, || (way.get)(cx, agent, server.url(1))).is_err());
        cx.scope(|scope| {
            let before = server.requests.get();
            let task = scope.spawn(|cx| (way.get)(cx, agent, server.url(2)))?;
            while server.requests.get() == before {
                cx.sleep(MOMENT)?;
            }
            task.cancel();
            assert!(task.join(cx)?.is_err());
            anyhow::Ok(())
        })?;
        server.quorum.set(0);
        assert_eq!((way.get)(cx, agent, server.url(3))?, "/3");
        Ok(())
    });
}

macro_rules! ways {
    ($($name:ident: $way:ident, $clients:literal;)*) => {$(
        mod $name {
            #[test]
            fn requests_overlap() {
                super::requests_overlap(super::$way, $clients);
            }

            #[test]
            fn a_request_can_be_given_up() {
                super::a_request_can_be_given_up(super::$way);
            }
        }
    )*};
}

// The last two have more clients than there can be helper threads.
ways! {
    on_a_helper: ON_A_HELPER, 20;
    on_a_bound_stream: ON_A_BOUND_STREAM, 300;
    under_the_hook: UNDER_THE_HOOK, 300;
}

#[test]
fn an_agent_with_bound_streams_fails_on_another_thread_and_still_works_on_its_own() {
    on_each_backend(|cx| {
        let (server, agent) = (Server::start(cx, 0)?, transport::agent(cx, config()));
        assert_eq!(get(&agent, &server.url(1))?, "/1");
        let refused = (ON_A_HELPER.get)(cx, &agent, server.url(2)).unwrap_err();
        let ureq::Error::Io(refused) = refused.downcast()? else { panic!("not an I/O error") };
        assert_eq!(Error::from(refused), Error::WrongContext);
        assert_eq!(get(&agent, &server.url(3))?, "/3");
        Ok(())
    });
}

/// With a timeout, `ureq` looks the name up on a thread, and waits for that on a channel of `std`.
#[test]
fn ureqs_own_timeout_works_under_the_hook() {
    on_each_backend(|cx| {
        let server = Server::start(cx, usize::MAX)?;
        let within = |limit| {
            let config = Agent::config_builder().proxy(None).timeout_global(Some(limit)).build();
            (UNDER_THE_HOOK.get)(cx, &config.into(), server.url(1))
        };
        assert!(matches!(within(MOMENT * 50).unwrap_err().downcast()?, ureq::Error::Timeout(_)));
        server.quorum.set(0);
        assert_eq!(within(Duration::from_secs(600))?, "/1");
        Ok(())
    });
}
