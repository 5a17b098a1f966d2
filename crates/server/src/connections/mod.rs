//! Accepts connections, and speaks HTTP on each.

mod socket;

use std::{
    convert::Infallible,
    pin::pin,
    sync::{Arc, Weak},
    time::Duration,
};

use axum::{Router, serve::Listener};
use futures_util::FutureExt;
use hyper::{
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{net::TcpListener, sync::watch, task::JoinHandle, time::sleep};

use self::socket::{Socket, Transport};

/// The most that a connection buffers each way, and so the limit on a request's headers.
const BUFFER_BYTES: usize = 1 << 16;
/// How long a client must have been silent for its connection to make way for a new one.
const EVICTABLE_AFTER: Duration = Duration::from_millis(500);
/// How long a silent client may hold up the end.
const GRACE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(20);

/// What connections may take.
#[derive(Clone, Copy)]
pub struct Limits {
    /// How long a connection may wait for a request's headers.
    pub header_timeout: Duration,
    /// How many may be open.
    pub connections: usize,
}

/// Raises the limit on open files to suit `wanted` connections, and returns how many of those it allows. Each may have
/// a temporary file, and the models need some files too.
pub fn make_room_for(wanted: usize) -> usize {
    #[cfg(unix)]
    {
        use rustix::process::{Resource::Nofile, Rlimit, getrlimit, setrlimit};

        const OTHER_FILES: u64 = 128;
        let Rlimit { current, maximum } = getrlimit(Nofile);
        let needed = (2 * wanted as u64 + OTHER_FILES).min(maximum.unwrap_or(u64::MAX));
        if current.is_some_and(|files| files < needed) {
            _ = setrlimit(Nofile, Rlimit { current: Some(needed), maximum });
        }
        if let Some(files) = getrlimit(Nofile).current {
            let allowed = (files - OTHER_FILES.min(files / 2)) / 2;
            return allowed.min(wanted as u64) as usize;
        }
    }
    wanted
}

/// A connection, and the task that serves it.
struct Connection {
    socket: Weak<Socket>,
    task: JoinHandle<()>,
}

impl Connection {
    fn silence(&self) -> Duration {
        self.socket.upgrade().map_or(Duration::ZERO, |socket| socket.silence())
    }
}

/// Serves until `stop` comes. It then closes the port and the unused connections, and waits until the others' replies
/// have been delivered.
pub async fn serve(mut listener: TcpListener, router: Router, limits: Limits, stop: impl Future) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(limits.header_timeout);
    http.half_close(true).max_buf_size(BUFFER_BYTES);
    let stopping = watch::Sender::new(false);
    let mut open = Vec::new();
    let accepting = async {
        loop {
            let socket = Socket::new(Listener::accept(&mut listener).await.0);
            evict_down_to(limits.connections, &mut open).await;
            open.push(Connection {
                socket: Arc::downgrade(&socket),
                task: tokio::spawn(converse(http.clone(), socket, router.clone(), stopping.subscribe())),
            });
        }
    };
    tokio::select! {
        () = accepting => {}
        _ = stop => {}
    }
    drop(listener);
    stopping.send_replace(true);
    while open.iter().any(|connection| !connection.task.is_finished()) {
        for silent in open.iter().filter(|connection| connection.silence() > GRACE) {
            silent.task.abort();
        }
        sleep(POLL).await;
    }
}

/// Waits until fewer than `limit` connections are open, and closes those whose clients have been silent longest.
async fn evict_down_to(limit: usize, open: &mut Vec<Connection>) {
    loop {
        open.retain(|connection| !connection.task.is_finished());
        if open.len() < limit {
            return;
        }
        let silences = open.iter().map(Connection::silence).zip(0..);
        match silences.max() {
            Some((silence, place)) if silence >= EVICTABLE_AFTER => {
                let task = open.swap_remove(place).task;
                task.abort();
                _ = task.await;
            }
            _ => sleep(POLL).await,
        }
    }
}

/// Answers one connection's requests. A client that leaves has its handler dropped, which cancels the work.
async fn converse(http: http1::Builder, socket: Arc<Socket>, router: Router, mut stopping: watch::Receiver<bool>) {
    let routes = TowerToHyperService::new(router);
    let service = service_fn(|request| {
        let handler = routes.call(request).map(|Ok(response)| response);
        socket.clone().respond(handler).map(Ok::<_, Infallible>)
    });
    let conversation = async {
        let mut connection = pin!(http.serve_connection(TokioIo::new(Transport(socket.clone())), service));
        tokio::select! {
            _ = &mut connection => return,
            _ = stopping.changed() => connection.as_mut().graceful_shutdown(),
        }
        _ = connection.await;
    };
    tokio::select! {
        biased;
        () = conversation => {}
        () = socket.gone() => return,
    }
    // A connection that the end has closed may still have some of its reply in the kernel's buffer.
    if *stopping.borrow() {
        socket.close_when_delivered().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn unfinished_headers_lose_their_connection_and_a_slow_reply_does_not() {
    use std::io::{Read, Write};

    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let header_timeout = Duration::from_millis(500);
    let address = listener.local_addr().unwrap();
    let router = Router::new().fallback(async move || tokio::time::sleep(header_timeout * 2).await);
    let clients = ["", "GET / HTTP/1.1\r\nHost: a", "GET / HTTP/1.1\r\n\r\n"].map(|request| {
        let mut client = std::net::TcpStream::connect(address).unwrap();
        client.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        client.write_all(request.as_bytes()).unwrap();
        client
    });
    tokio::spawn(serve(listener, router, Limits { header_timeout, connections: 8 }, std::future::pending::<()>()));
    let answered = clients.map(|mut client| {
        let mut reply = String::new();
        client.read_to_string(&mut reply).expect("the server closes it");
        reply.starts_with("HTTP/1.1 200")
    });
    assert_eq!(answered, [false, false, true]);
}
