//! Blends by name: `a+b` and `a(2)+b(1)` as Kokoro-FastAPI writes them, and `a,b` as Kokoro does.

use antiphon_actors::talker::{Speaker, VoiceId};

use super::VoiceError;

/// The most names in one blend.
pub const MAX_VOICES: usize = 8;

/// A name may be an alias of another blend. A blend of one voice is that voice.
pub fn parse<'a>(
    text: &str,
    speaker_of: impl Fn(&str) -> Result<&'a Speaker, VoiceError>,
) -> Result<Speaker, VoiceError> {
    let parts = text.split(['+', ',']).map(str::trim);
    if parts.clone().nth(MAX_VOICES).is_some() {
        return Err(VoiceError::TooManyVoices);
    }
    let mut weights = Vec::<(VoiceId, f64)>::new();
    for part in parts {
        let (name, weight) = weighted(part).ok_or_else(|| VoiceError::BadPart(part.to_owned()))?;
        let shares = match speaker_of(name)? {
            Speaker::Loaded(id) => &[(*id, 1.0)][..],
            Speaker::Blend(shares) => shares,
            Speaker::Cloned(_) => return Err(VoiceError::NoBlends),
        };
        for &(id, share) in shares {
            let weight = f64::from(weight) * f64::from(share);
            match weights.iter_mut().find(|(other, _)| *other == id) {
                Some((_, sum)) => *sum += weight,
                None => weights.push((id, weight)),
            }
        }
    }
    let total: f64 = weights.iter().map(|(_, weight)| weight).sum();
    let shares = weights.into_iter().map(|(id, weight)| (id, (weight / total) as f32));
    Ok(match shares.filter(|&(_, share)| share > 0.0).collect::<Vec<_>>()[..] {
        [(only, _)] => Speaker::Loaded(only),
        ref shares => Speaker::Blend(shares.into()),
    })
}

fn weighted(part: &str) -> Option<(&str, f32)> {
    let (name, weight) = match part.split_once('(') {
        Some((name, rest)) => (name.trim_end(), rest.strip_suffix(')')?.trim().parse().ok()?),
        None => (part, 1.0_f32),
    };
    (!name.is_empty() && weight > 0.0 && weight.is_finite()).then_some((name, weight))
}
