//! `GET /v1/models` and `GET /v1/models/{id}`

use actix_web::web::{Data, Json, Path};
use antiphon_config::{Config, NO_MODEL, RANDOM_WEIGHTS};
use schemars::JsonSchema;
use serde::Serialize;

use super::State;
use super::error::ApiError;
use super::openapi::schema::literal;

literal!(ModelObject = "model");
literal!(ListObject = "list");

#[derive(Serialize, JsonSchema)]
pub struct Model {
    id: String,
    object: ModelObject,
    created: i64,
    owned_by: &'static str,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
pub struct ModelList {
    object: ListObject,
    data: Vec<Model>,
}

impl Model {
    fn new(id: String) -> Self {
        Self { id, object: ModelObject, created: 0, owned_by: "antiphon" }
    }
}

pub async fn list(state: Data<State>) -> Result<Json<ModelList>, ApiError> {
    let engine = state.engine()?;
    let (Config { asr, thinker, talker, random_weights, .. }, thinker_name) =
        (&engine.config, engine.thinker_name());
    let label = if *random_weights { RANDOM_WEIGHTS } else { "" };
    // Piper's shapes are only in its weights' file, so a voice never has random weights.
    let voice = (talker.model != thinker.model).then_some((&talker.model, ""));
    let loaded = [(&thinker_name, label), (&asr.model, label)]
        .into_iter()
        .chain(voice)
        .filter(|(id, _)| *id != NO_MODEL);
    let data = loaded.map(|(id, label)| Model::new(format!("{id}{label}"))).collect();
    Ok(Json(ModelList { object: ListObject, data }))
}

/// Any name in a request means the loaded model, so every name exists.
pub async fn get(id: Path<String>) -> Json<Model> {
    Json(Model::new(id.into_inner()))
}
