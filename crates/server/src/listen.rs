//! Puts the routes together, and serves them until a signal comes.

use std::{io, net::TcpListener, sync::Arc, time::Duration};

use axum::{
    Extension, Router,
    http::{Method, StatusCode, Uri, header::RETRY_AFTER},
    middleware::{from_fn, from_fn_with_state},
};
use tower_http::cors::{AllowHeaders, AllowMethods, AllowOrigin, CorsLayer};

use crate::{
    Access, Allowance, ApiError, AppState, Models,
    access::{self, Guard},
    allowance, audio,
    connections::{self, Limits},
    error, status,
};

/// How long a connection may wait for a request's headers. Proxies drop an unused one sooner, so they never reuse one
/// just as it closes.
const HEADER_TIMEOUT: Duration = Duration::from_secs(120);
/// How many connections may be open beyond one for each place in the queue.
const SPARE_CONNECTIONS: usize = 2048;
/// The most threads that parse, render and tokenize at once. Each one's stack counts against a `ulimit`.
const BLOCKING_THREADS: usize = 64;

/// A server that is ready to run.
pub struct Server {
    /// The models to serve.
    pub models: Models,
    /// The memory for requests in flight.
    pub allowance: Allowance,
    /// Who may call the server.
    pub access: Access,
    /// How many replies of one model run side by side, as in the options that it is loaded with.
    pub parallel: usize,
    /// How many replies may wait beyond those that run, before a request is answered with 429.
    pub queue: usize,
    /// Fields, each with its value, that a transcription's form gets where it is silent.
    pub form_defaults: Vec<(String, String)>,
}

impl Server {
    /// Serves until SIGTERM or Ctrl-C, and then delivers the replies in flight and drops the models, which finishes
    /// their writes to disk. A second signal cuts that short. `ready` is called once signals are heeded.
    pub fn run(self, listener: TcpListener, ready: impl FnOnce()) -> io::Result<()> {
        audio::check_defaults(&self.form_defaults, &self.models)
            .map_err(|error| io::Error::other(format!("A default for transcribing is wrong. {}", error.sentence())))?;
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(2).max_blocking_threads(BLOCKING_THREADS).enable_all().build()?;
        let served = runtime.block_on(self.serve(listener, ready));
        // Otherwise the runtime is dropped, which waits for any thread that still holds a model.
        if served.is_err() {
            runtime.shutdown_background();
        }
        served
    }

    async fn serve(self, listener: TcpListener, ready: impl FnOnce()) -> io::Result<()> {
        let guard = Guard { access: self.access, is_loopback: listener.local_addr()?.ip().is_loopback() };
        let state = AppState::new(self.models, self.parallel, self.queue, self.form_defaults);
        let mut signals = Signals::new()?;
        // In a burst of connections, one that finds the backlog full would wait a second to try again.
        _ = socket2::SockRef::from(&listener).listen(SPARE_CONNECTIONS as i32);
        listener.set_nonblocking(true)?;
        let listener = tokio::net::TcpListener::from_std(listener)?;
        let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
        let router = router(Arc::new(guard)).layer(from_fn_with_state(Arc::new(self.allowance), allowance::reserve));
        let places = self.parallel.saturating_add(self.queue).min(1 << 20);
        let connections = connections::make_room_for(places + SPARE_CONNECTIONS);
        let limits = Limits { header_timeout: HEADER_TIMEOUT, connections };
        let serving = async {
            connections::serve(listener, router.with_state(state.clone()), limits, stopped).await;
            state.models.unload_all().await;
        };
        ready();
        let ending = async {
            signals.next().await;
            drop(stop);
            if !state.is_idle() {
                tracing::warn!("Finishing the replies in flight. Interrupt again to stop at once.");
            }
            signals.next().await;
            Err(io::Error::other("Stopped before the replies in flight were finished."))
        };
        tokio::select! {
            () = serving => Ok(()),
            ended = ending => ended,
        }
    }
}

pub fn router(guard: Arc<Guard>) -> Router<AppState> {
    let listed = guard.clone();
    let closed = guard.access.closed;
    let origins = AllowOrigin::predicate(move |origin, _| origin.to_str().is_ok_and(|text| listed.lists_origin(text)));
    let cors = CorsLayer::new()
        .allow_origin(origins)
        .allow_methods(AllowMethods::mirror_request())
        .allow_headers(AllowHeaders::mirror_request())
        .allow_private_network(true)
        .expose_headers([RETRY_AFTER]);
    let missing = async |uri: Uri| {
        ApiError::new(StatusCode::NOT_FOUND, format!("There is no route {}. See /openapi.json.", uri.path()))
    };
    let misused = async |method: Method, uri: Uri| {
        ApiError::new(StatusCode::METHOD_NOT_ALLOWED, format!("{} does not take {method}.", uri.path()))
    };
    let guarded = crate::guarded_routes().merge(status::routes(closed)).method_not_allowed_fallback(misused);
    guarded
        .layer(from_fn_with_state(guard.clone(), access::check_key))
        .merge(crate::open_routes(closed).method_not_allowed_fallback(misused))
        .fallback(missing)
        .layer(Extension(closed))
        .layer(cors)
        .layer(from_fn_with_state(guard, access::check_source))
        .layer(from_fn(error::render))
}

/// SIGTERM and Ctrl-C.
struct Signals(#[cfg(unix)] [tokio::signal::unix::Signal; 2]);

#[cfg(unix)]
impl Signals {
    fn new() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

#[cfg(not(unix))]
impl Signals {
    fn new() -> io::Result<Self> {
        Ok(Self())
    }

    async fn next(&mut self) {
        _ = tokio::signal::ctrl_c().await;
    }
}
