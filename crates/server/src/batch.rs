//! Answers many requests with no network, through the routes that a client would reach.

use std::io;

use axum::{
    body::{Body, Bytes, to_bytes},
    http::Request,
};
use futures_util::{StreamExt, stream};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;

use crate::{Server, listen};

/// A request to post.
pub struct Order {
    /// What tells its answer from the others.
    pub index: usize,
    /// The route, such as `/v1/chat/completions`.
    pub path: &'static str,
    /// The request's JSON.
    pub body: String,
}

/// The reply to an [`Order`].
pub struct Answer {
    /// The order's index.
    pub index: usize,
    /// The HTTP status.
    pub status: u16,
    /// The reply's JSON.
    pub body: Bytes,
}

impl Server {
    /// Posts `orders`, and gives each answer to `take` as it comes. Enough are in flight to keep the batch full.
    pub fn answer_all(
        self,
        orders: impl Iterator<Item = Order>,
        mut take: impl FnMut(Answer) -> io::Result<()>,
    ) -> io::Result<()> {
        let in_flight = 2 * self.parallel;
        let (router, state) = Self { queue: usize::MAX, ..self }.into_router(true);
        let service = TowerToHyperService::new(router);
        let post = |Order { index, path, body }| {
            let service = service.clone();
            tokio::spawn(async move {
                let request = Request::post(path).body(Body::from(body)).map_err(io::Error::other)?;
                let Ok(response) = service.call(request).await;
                let status = response.status().as_u16();
                let body = to_bytes(response.into_body(), usize::MAX).await.map_err(io::Error::other)?;
                io::Result::Ok(Answer { index, status, body })
            })
        };
        listen::runtime()?.block_on(async {
            let mut answers = stream::iter(orders).map(post).buffer_unordered(in_flight);
            while let Some(answer) = answers.next().await {
                take(answer??)?;
            }
            state.models.unload_all().await;
            Ok(())
        })
    }
}
