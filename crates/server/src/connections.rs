//! Accepts connections, and speaks HTTP on each.

use std::{pin::pin, time::Duration};

use axum::{Router, serve::Listener};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
};

/// Serves until `stop` comes. It then closes the port and the unused connections, and waits for the others' replies.
///
/// A connection is closed if a request's headers take longer than `header_timeout`, for which `axum::serve` has no
/// setting.
pub async fn serve(mut listener: TcpListener, router: Router, header_timeout: Duration, stop: impl Future) {
    let mut stop = pin!(stop);
    let mut http = http1::Builder::new();
    let stopping = watch::Sender::new(());
    http.timer(TokioTimer::new()).header_read_timeout(header_timeout);
    loop {
        let (stream, _) = tokio::select! {
            accepted = Listener::accept(&mut listener) => accepted,
            _ = &mut stop => break,
        };
        tune(&stream);
        let connection = http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router.clone()));
        let mut stopped = stopping.subscribe();
        tokio::spawn(async move {
            let mut connection = pin!(connection);
            tokio::select! {
                _ = &mut connection => return,
                _ = stopped.changed() => connection.as_mut().graceful_shutdown(),
            }
            _ = connection.await;
        });
    }
    drop(listener);
    stopping.send_replace(());
    stopping.closed().await;
}

fn tune(stream: &TcpStream) {
    // A token is a small packet, and must not wait for the next.
    _ = stream.set_nodelay(true);
    // A client that has stopped reading would otherwise keep its places in the queue for ever.
    #[cfg(target_os = "linux")]
    let _ = socket2::SockRef::from(stream).set_tcp_user_timeout(Some(Duration::from_secs(60)));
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
    tokio::spawn(serve(listener, router, header_timeout, std::future::pending::<()>()));
    let answered = clients.map(|mut client| {
        let mut reply = String::new();
        client.read_to_string(&mut reply).expect("the server closes it");
        reply.starts_with("HTTP/1.1 200")
    });
    assert_eq!(answered, [false, false, true]);
}
