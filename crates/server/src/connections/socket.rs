//! A connection's socket, which knows when it waits for its client, and whether that client has gone.
//!
//! A client that has closed only its sending half looks just like one that has left, until something is written to it:
//! then the second answers with a reset. So a probe is written that no client notices. Before a response, that is the
//! response's own next byte, as all of them start alike. Within a stream of events, it is a comment.

use std::{
    io::{self, ErrorKind, IoSlice},
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Context, Poll, ready},
    time::{Duration, Instant},
};

use axum::{
    body::{Body, Bytes},
    http::header::CONTENT_TYPE,
    response::Response,
};
use futures_util::{StreamExt, stream};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    sync::Notify,
    time::sleep,
};

const RESPONSE_START: &[u8] = b"HTTP/1.";
const COMMENT: &[u8] = b":\n\n";
/// How often a half-closed socket is checked for a reset.
const TICK: Duration = Duration::from_millis(20);
/// The ticks at which it is probed. A proxy may take more than one probe to pass a reset on.
const PROBE_TICKS: [u32; RESPONSE_START.len()] = [0, 4, 16, 64, 256, 1024, 4096];

pub struct Socket {
    stream: TcpStream,
    state: Mutex<State>,
    /// Asks a stream of events for a comment.
    comment: Notify,
}

#[derive(Default)]
struct State {
    /// Since when a read has found nothing, while a request or the rest of one is awaited.
    silent_since: Option<Instant>,
    /// Whether a handler is at work on a response that has not begun.
    is_handling: bool,
    /// How many bytes of that response have been written as probes.
    written_early: usize,
}

impl Socket {
    pub fn new(stream: TcpStream) -> Arc<Self> {
        // A token is a small packet, and must not wait for the next.
        _ = stream.set_nodelay(true);
        // A client that has stopped reading would otherwise keep its places in the queue for ever.
        #[cfg(target_os = "linux")]
        let _ = socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(Duration::from_secs(60)));
        Arc::new(Self { stream, state: Mutex::default(), comment: Notify::new() })
    }

    /// How long the server has been waiting for the client to send something. It is zero while the server works.
    pub fn silence(&self) -> Duration {
        self.state().silent_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Waits for a `handler`'s response, and lets probes into it.
    pub async fn respond(self: Arc<Self>, handler: impl Future<Output = Response>) -> Response {
        self.state().is_handling = true;
        let response = handler.await;
        self.state().is_handling = false;
        if response.headers().get(CONTENT_TYPE).is_none_or(|kind| kind != "text/event-stream") {
            return response;
        }
        response.map(|events| {
            Body::from_stream(stream::unfold((events.into_data_stream(), self), async |(mut events, socket)| {
                let next = tokio::select! {
                    biased;
                    event = events.next() => event?,
                    () = socket.comment.notified() => Ok(Bytes::from_static(COMMENT)),
                };
                Some((next, (events, socket)))
            }))
        })
    }

    /// Returns once the client can no longer receive.
    pub async fn gone(&self) {
        loop {
            match self.stream.peek(&mut [0]).await {
                Ok(0) => break,
                Ok(_) => sleep(TICK).await,
                Err(_) => return,
            }
        }
        for tick in 0.. {
            if PROBE_TICKS.contains(&tick) && self.probe().is_err() {
                return;
            }
            if !matches!(self.stream.take_error(), Ok(None)) {
                return;
            }
            sleep(TICK).await;
        }
    }

    fn probe(&self) -> io::Result<()> {
        let mut state = self.state();
        if !state.is_handling {
            self.comment.notify_one();
            return Ok(());
        }
        match self.stream.try_write(&RESPONSE_START[state.written_early..][..1]) {
            Ok(count) => state.written_early += count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Closes the socket, and waits until the client has all that was written. A container's network ends with its
    /// process, and the rest of a reply would end with it.
    pub async fn close_when_delivered(self: Arc<Self>) {
        #[cfg(target_os = "linux")]
        if let Some(Ok(stream)) = Arc::into_inner(self).map(|socket| socket.stream.into_std()) {
            _ = socket2::SockRef::from(&stream).set_linger(Some(Duration::from_secs(60)));
            _ = tokio::task::spawn_blocking(|| drop(stream)).await;
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The side of a [`Socket`] that HTTP reads and writes.
pub struct Transport(pub Arc<Socket>);

impl AsyncRead for Transport {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let socket = &self.0;
        while socket.stream.poll_read_ready(context)?.is_ready() {
            match socket.stream.try_read(buffer.initialize_unfilled()) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                read => {
                    socket.state().silent_since = None;
                    return Poll::Ready(read.map(|count| buffer.advance(count)));
                }
            }
        }
        socket.state().silent_since.get_or_insert_with(Instant::now);
        Poll::Pending
    }
}

impl AsyncWrite for Transport {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(self: Pin<&mut Self>, context: &mut Context, parts: &[IoSlice]) -> Poll<io::Result<usize>> {
        let socket = &self.0;
        let mut state = socket.state();
        if state.written_early > 0 {
            let skipped = state.written_early.min(parts.iter().map(|part| part.len()).sum());
            state.written_early -= skipped;
            return Poll::Ready(Ok(skipped));
        }
        loop {
            ready!(socket.stream.poll_write_ready(context))?;
            match socket.stream.try_write_vectored(parts) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                written => return Poll::Ready(written),
            }
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(socket2::SockRef::from(&self.0.stream).shutdown(std::net::Shutdown::Write))
    }
}
