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
        self.run_until(listener, async |state, stop| {
            let mut signals = Signals::new()?;
            ready();
            signals.next().await;
            drop(stop);
            if !state.is_idle() {
                tracing::warn!("Finishing the replies in flight. Interrupt again to stop at once.");
            }
            signals.next().await;
            Err(io::Error::other("Stopped before the replies in flight were finished."))
        })
    }

    /// Serves while `client` runs on another thread, and then stops as [`Server::run`] does. It heeds no signal.
    pub fn run_for<T: Send + 'static>(
        self,
        listener: TcpListener,
        client: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<T> {
        let mut outcome = None;
        self.run_until(listener, async |_, stop| {
            outcome = Some(tokio::task::spawn_blocking(client).await?);
            drop(stop);
            std::future::pending().await
        })?;
        Ok(outcome.expect("only the client's end stops the server"))
    }

    /// Serves until `control` drops its [`Stop`] and the replies in flight are finished, or until `control` fails.
    fn run_until(
        self,
        listener: TcpListener,
        control: impl AsyncFnOnce(&AppState, Stop) -> io::Result<()>,
    ) -> io::Result<()> {
        audio::check_defaults(&self.form_defaults, &self.models)
            .map_err(|error| io::Error::other(format!("A default for transcribing is wrong. {}", error.sentence())))?;
        let places = self.parallel.saturating_add(self.queue).min(1 << 20);
        let connections = connections::make_room_for(places + SPARE_CONNECTIONS);
        let limits = Limits { header_timeout: HEADER_TIMEOUT, connections };
        let (router, state) = self.into_router(listener.local_addr()?.ip().is_loopback());
        // In a burst of connections, one that finds the backlog full would wait a second to try again.
        _ = socket2::SockRef::from(&listener).listen(SPARE_CONNECTIONS as i32);
        listener.set_nonblocking(true)?;

        let runtime = runtime()?;
        let served = runtime.block_on(async {
            let listener = tokio::net::TcpListener::from_std(listener)?;
            let (stop, stopped) = tokio::sync::oneshot::channel();
            let serving = async {
                connections::serve(listener, router, limits, stopped).await;
                state.models.unload_all().await;
            };
            tokio::select! {
                biased;
                ended = control(&state, stop) => ended,
                () = serving => Ok(()),
                () = state.models.expire() => Ok(()),
            }
        });
        // Dropping the runtime would wait for any thread that still holds a model.
        if served.is_err() {
            runtime.shutdown_background();
        }
        served
    }

    /// The routes behind all their middleware, and what they share.
    pub(crate) fn into_router(self, is_loopback: bool) -> (Router, AppState) {
        let state = AppState::new(self.models, self.parallel, self.queue, self.form_defaults);
        let router = router(Arc::new(Guard { access: self.access, is_loopback }));
        let router = router.layer(from_fn_with_state(Arc::new(self.allowance), allowance::reserve));
        (router.with_state(state.clone()), state)
    }
}

/// Closes the port when it is dropped.
type Stop = tokio::sync::oneshot::Sender<()>;

pub fn runtime() -> io::Result<tokio::runtime::Runtime> {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(2).max_blocking_threads(BLOCKING_THREADS).enable_all().build()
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
    let missing = async |method: Method, uri: Uri| match (method, uri.path()) {
        // Ollama's command line asks this of a server before anything else, even of one without the page.
        (Method::HEAD, "/") => Ok(()),
        (_, path) => Err(ApiError::new(StatusCode::NOT_FOUND, format!("There is no route {path}. See /openapi.json."))),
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
