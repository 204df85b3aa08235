//! The first request to each stage, which is made before the server is ready. The recogniser warms up as it loads.

use antiphon_actors::encoder::{EncoderProcessor, Media, Raw};
use antiphon_actors::talker::{TalkerEvent, VoiceSettings};
use antiphon_actors::thinker::{Message, Part, Role, Think, ThinkerEvent, Tools};
use antiphon_actors::{Failure, OutputSink, Priority, SPEECH_RATE, TalkerProcessor};
use anyhow::{Context, Result};

use crate::engine::Engine;

pub async fn stages(engine: &Engine) -> Result<()> {
    let media = match &engine.stages.processors().encoder {
        Some(placement) => encoder(engine, &**placement.processor()).await?,
        None => Vec::new(),
    };
    thinker(engine, &engine.config.instructions, Tools::default(), media).await?;
    talker(engine).await
}

/// Encodes one recording and one image. A disaggregated encoder may yet come up, so that is not waited for.
async fn encoder(engine: &Engine, processor: &dyn EncoderProcessor) -> Result<Vec<Part>> {
    let audio = processor.takes_audio().then(|| Raw::Audio(vec![0.0; SPEECH_RATE as usize]));
    let image = Raw::Image { width: 1, height: 1, rgb: vec![0; 3] };
    let media: Vec<_> = audio.into_iter().chain([image]).map(Media::new).collect();
    media.iter().try_for_each(|media| media.preprocess(processor))?;
    let items = media.iter().flat_map(|media| media.items()).cloned().collect();
    let (sink, mut answer) = OutputSink::channel();
    let _handle = engine.stages.encode(items, Priority::Upload, sink)?;
    match answer.recv().await.context("the encoder has stopped")?.event {
        Err(Failure::Unavailable(_)) => {
            tracing::warn!("turns with audio or images will fail until the encoder tier is up");
            Ok(Vec::new())
        }
        result => Ok(result.map(|()| media.into_iter().map(Part::Media).collect())?),
    }
}

/// Prefills the instructions and the tools, and pins them in the prefix cache. A remote thinker is left alone.
pub async fn thinker(engine: &Engine, instructions: &str, tools: Tools, media: Vec<Part>) -> Result<()> {
    if engine.stages.processors().local_thinker().is_none() {
        return Ok(());
    }
    let texts = [(Role::System, instructions), (Role::User, "Hello.")];
    let texts = texts.into_iter().filter(|(_, text)| !text.is_empty());
    let mut messages: Vec<_> = texts.map(|(role, text)| Message::text(role, text)).collect();
    messages.extend((!media.is_empty()).then_some(Message { role: Role::User, parts: media }));
    // A model with a second prompt for answers in words reaches it only once any call has been taken back.
    let max_tokens = Some(if tools.offered.is_empty() { 2 } else { 128 });
    let request = Think { messages, tools, max_tokens, pins_instructions: true, ..Think::default() };
    let (sink, mut events) = OutputSink::channel();
    let _handle = engine.stages.think(request, Priority::Upload, sink)?;
    while let Some(delivery) = events.recv().await {
        match delivery.event {
            ThinkerEvent::Failed(failure) => return Err(failure.into()),
            ThinkerEvent::Text { .. } | ThinkerEvent::ToolCall { .. } => break,
            _ => {}
        }
    }
    Ok(())
}

async fn talker(engine: &Engine) -> Result<()> {
    if !engine.stages.processors().can_speak() {
        return Ok(());
    }
    let (sink, mut events) = OutputSink::channel();
    let speech_stream = engine.stages.speak(VoiceSettings::default(), Priority::Upload, sink)?;
    speech_stream.say("**Ready** at 7:05.".into());
    speech_stream.finish();
    // A codec's every pass is captured, so one frame shows all that more would.
    let is_codec = matches!(engine.stages.processors().talker, Some(TalkerProcessor::Codec(_)));
    while let Some(delivery) = events.recv().await {
        match delivery.event {
            TalkerEvent::Failed(failure) => return Err(failure.into()),
            TalkerEvent::Audio(_) if is_codec => break,
            _ => {}
        }
    }
    Ok(())
}
