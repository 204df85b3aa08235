//! The parts of HTTP/1 that actix leaves to the application: HEAD, streams to HTTP/1.0, and chunked bodies that never end.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use actix_web::body::{BodySize, BoxBody, MessageBody};
use actix_web::dev::{Payload, ServiceRequest};
use actix_web::http::{ConnectionType, Method, Version};
use actix_web::{HttpMessage, HttpResponse, web};
use futures_util::{StreamExt, stream};

use super::realtime;

/// What a request's response must allow for.
pub struct Framing {
    takes_chunks: bool,
    /// Once nobody holds a chunked body, actix waits for its end with no time limit. If it is still held when the
    /// response is over, the connection is closed instead.
    chunked_body: Option<Rc<RefCell<Payload>>>,
}

impl Framing {
    pub fn of(request: &mut ServiceRequest) -> Self {
        // actix remembers the method that came, and leaves the body out.
        if request.method() == Method::HEAD && request.path() != realtime::PATH {
            request.head_mut().method = Method::GET;
        }
        let chunked_body =
            request.chunked().unwrap_or(false).then(|| Rc::new(RefCell::new(request.take_payload())));
        if let Some(body) = chunked_body.clone() {
            let shared = stream::poll_fn(move |context| body.borrow_mut().poll_next_unpin(context));
            request.set_payload(shared.boxed_local().into());
        }
        Self { takes_chunks: request.version() >= Version::HTTP_11, chunked_body }
    }

    pub fn apply(self, mut response: HttpResponse) -> HttpResponse {
        if !self.takes_chunks && response.body().size() == BodySize::Stream {
            response.head_mut().no_chunking(true);
            response.head_mut().set_connection_type(ConnectionType::Close);
        }
        match self.chunked_body {
            Some(held) => response.map_body(|_, body| Holding { body, _held: held }.boxed()),
            None => response,
        }
    }
}

struct Holding {
    body: BoxBody,
    _held: Rc<RefCell<Payload>>,
}

impl MessageBody for Holding {
    type Error = <BoxBody as MessageBody>::Error;

    fn size(&self) -> BodySize {
        self.body.size()
    }

    fn poll_next(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<web::Bytes, Self::Error>>> {
        Pin::new(&mut self.body).poll_next(context)
    }
}
