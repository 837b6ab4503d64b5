//! Accepts connections, and closes those that bring no request.

use std::pin::pin;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;

/// How long a client may take to send a request's headers, from connecting or from its last reply.
pub const HEADER_TIMEOUT: Duration = Duration::from_secs(5);

/// Serves `routes` until `stop`. It then stops listening, and returns when the requests that have
/// begun are answered.
///
/// `axum::serve` does the same, but cannot be given a [`HEADER_TIMEOUT`].
pub async fn serve(mut listener: TcpListener, routes: Router, stop: impl Future<Output = ()>) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT);
    let (open, mut stop) = (GracefulShutdown::new(), pin!(stop));
    loop {
        let (stream, _) = tokio::select! {
            // Unlike tokio's, this waits and tries again after an error such as EMFILE.
            accepted = Listener::accept(&mut listener) => accepted,
            () = &mut stop => break,
        };
        let routes = TowerToHyperService::new(routes.clone());
        // A connection's error concerns only its client.
        tokio::spawn(open.watch(http.serve_connection(TokioIo::new(stream), routes)));
    }
    drop(listener);
    open.shutdown().await;
}
