//! `GET /healthz` and `GET /readyz`: the liveness and readiness probes.

use actix_web::web::{Data, Json};
use schemars::JsonSchema;
use serde::Serialize;

use super::State;
use super::error::ApiError;
use super::openapi::schema::literal;

literal!(Alive = "ok");
literal!(Ready = "ready");

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
pub struct Health {
    status: Alive,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
pub struct Readiness {
    status: Ready,
}

pub async fn health() -> Json<Health> {
    Json(Health { status: Alive })
}

pub async fn readiness(state: Data<State>) -> Result<Json<Readiness>, ApiError> {
    state.check_ready().map(|()| Json(Readiness { status: Ready }))
}
