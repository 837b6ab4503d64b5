//! An HTTP service in front of [`nearest`](crate::nearest).
//!
//! | Route | Body | Reply |
//! |---|---|---|
//! | `POST /nearest` | `{"vector": [128 numbers]}` | `{"neighbours": [{"id", "distance"}]}` |
//! | `PUT /vectors/{id}` | the same | 204 |
//! | `GET /health` | | 200 while requests are being served, and else 503 |
//! | `GET /metrics` | | counters in Prometheus's text format |
//!
//! The ring is the only queue: a request that finds it full gets 503 at once, and one that is not
//! answered by its deadline is cancelled and gets 504.

mod connections;
mod metrics;
mod problem;

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, FromRequest, Path, Request, State};
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::{get, post, put};
use axum::{Json, Router, middleware};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout;
use warpmail::{Client, ErrorKind, Health, Operation, Payload, Runtime, Ticket};

use crate::nearest::{DIMENSIONS, Row, Search, Size, Store, Vector};
pub use connections::{HEADER_TIMEOUT, serve};
use metrics::Replies;
use problem::Problem;

/// The longest body. It has room for 128 numbers of over a hundred characters each.
pub const MAX_BODY_BYTES: usize = 16 * 1024;
/// How long a client may take to send a body.
pub const BODY_TIMEOUT: Duration = Duration::from_secs(2);
/// Larger numbers could make a squared distance overflow.
const MAX_MAGNITUDE: f64 = 1e17;

struct Service {
    runtime: Arc<Runtime>,
    search: Client<Search>,
    store: Client<Store>,
    /// The ids that the index has room for.
    ids: usize,
    deadline: Duration,
    replies: Replies,
}

/// The routes, for a runtime from [`nearest::start`](crate::nearest::start) with that `size`. A
/// request waits for the GPU for at most `deadline`, or for less if its body has a lower
/// `deadline_ms`.
pub fn router(runtime: Arc<Runtime>, size: &Size, deadline: Duration) -> warpmail::Result<Router> {
    let service = Arc::new(Service {
        search: runtime.client()?,
        store: runtime.client()?,
        ids: runtime.settings().grid_blocks() * size.per_block,
        runtime,
        deadline,
        replies: Replies::default(),
    });
    Ok(Router::new()
        .route("/nearest", post(search))
        .route("/vectors/{id}", put(store))
        .route_layer(middleware::map_response_with_state(service.clone(), count))
        .route("/health", get(health))
        .route("/metrics", get(metrics))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(service))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Body {
    vector: Vec<f64>,
    deadline_ms: Option<f64>,
}

/// A body that has been checked.
struct Order {
    vector: Vector,
    deadline: Duration,
}

impl FromRequest<Arc<Service>> for Order {
    type Rejection = Problem;

    async fn from_request(request: Request, service: &Arc<Service>) -> Result<Self, Problem> {
        let bytes = timeout(BODY_TIMEOUT, Bytes::from_request(request, service)).await;
        let late = || {
            Problem::new(
                StatusCode::REQUEST_TIMEOUT,
                format!("the body did not arrive in {BODY_TIMEOUT:?}"),
            )
        };
        let bytes = bytes
            .map_err(|_| late())?
            .map_err(|error| match error.status() {
                status @ StatusCode::PAYLOAD_TOO_LARGE => {
                    Problem::new(status, format!("the body is over {MAX_BODY_BYTES} bytes"))
                }
                status => Problem::new(status, error.body_text()),
            })?;
        let bad = |message: String| Problem::new(StatusCode::BAD_REQUEST, message);
        // This also takes off a byte-order mark.
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        let body: Body = serde_json::from_str(&text).map_err(|error| {
            bad(format!(
                r#"expected {{"vector": [{DIMENSIONS} numbers]}}: {error}"#
            ))
        })?;
        let numbers: [f64; DIMENSIONS] = body.vector[..].try_into().map_err(|_| {
            bad(format!(
                "the vector has {} numbers, and needs {DIMENSIONS}",
                body.vector.len()
            ))
        })?;
        if let Some(at) = numbers
            .iter()
            .position(|number| number.abs() > MAX_MAGNITUDE)
        {
            return Err(bad(format!(
                "vector[{at}] is {:e}, and the limit is ±{MAX_MAGNITUDE:e}",
                numbers[at]
            )));
        }
        let millis = body.deadline_ms.unwrap_or(f64::INFINITY);
        if millis < 1.0 {
            return Err(bad(format!(
                "deadline_ms is {millis}, and must be at least 1"
            )));
        }
        let wanted = Duration::try_from_secs_f64(millis / 1e3).unwrap_or(Duration::MAX);
        Ok(Self {
            vector: numbers.map(|number| number as f32),
            deadline: wanted.min(service.deadline),
        })
    }
}

async fn outcome<O: Operation>(
    mut ticket: Ticket<O>,
    deadline: Duration,
) -> Result<<O::Output as Payload>::Owned, Problem> {
    // If the client hangs up, this future is dropped, and the runtime still does that.
    ticket.cancel_at(Instant::now() + deadline);
    match timeout(deadline, &mut ticket).await {
        Ok(Err(error)) if error.kind() != ErrorKind::Cancelled => Err(error.into()),
        Ok(Ok(reply)) => Ok(reply),
        _ => {
            ticket.cancel();
            let message =
                format!("no reply in {deadline:?}: the request is cancelled, but may have run");
            Err(Problem::new(StatusCode::GATEWAY_TIMEOUT, message))
        }
    }
}

async fn search(State(service): State<Arc<Service>>, order: Order) -> Result<Json<Value>, Problem> {
    let ticket = service.search.try_submit(&(&order.vector).into())?;
    let found = outcome(ticket, order.deadline).await?;
    let present = found.iter().filter(|neighbour| neighbour.is_present());
    let neighbours: Vec<_> = present
        .map(|found| json!({"id": found.id, "distance": found.distance}))
        .collect();
    Ok(Json(json!({"neighbours": neighbours})))
}

async fn store(
    State(service): State<Arc<Service>>,
    Path(id): Path<String>,
    order: Order,
) -> Result<StatusCode, Problem> {
    let ids = service.ids;
    let Some(id) = id.parse().ok().filter(|&id: &u32| (id as usize) < ids) else {
        return Err(Problem::new(
            StatusCode::NOT_FOUND,
            format!("there is no id {id:?}: ids go from 0 to {}", ids - 1),
        ));
    };
    let ticket = service.store.try_submit(&[Row {
        id,
        vector: order.vector,
    }])?;
    outcome(ticket, order.deadline).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn health(State(service): State<Arc<Service>>) -> (StatusCode, Json<Value>) {
    let health = service.runtime.health();
    let status = match health {
        Health::Serving | Health::Parked => StatusCode::OK,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    };
    (status, Json(json!({"health": format!("{health:?}")})))
}

async fn metrics(State(service): State<Arc<Service>>) -> String {
    metrics::render(&service.replies, &service.runtime.stats())
}

async fn count(State(service): State<Arc<Service>>, response: Response) -> Response {
    service.replies.count(response.status());
    response
}
