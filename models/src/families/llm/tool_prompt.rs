//! What a model is told about its tools, where its chat template does not do so.

use antiphon_actors::thinker::Tool;
use serde_json::Value;

use super::python_json::dumps;
use super::tool_format::ToolFormat;

/// The instructions on which SmolLM2-1.7B-Instruct was trained to call tools, to the letter. They are from its
/// model card, by Hugging Face, under Apache-2.0.
const SMOLLM2_INSTRUCTIONS: &str = include_str!("smollm2_tools.txt");
/// SmolLM2, which knows only English, asks for a value more reliably if it has to start with one of these.
pub const QUESTION_WORDS: [&str; 8] = ["What", "Which", "How", "When", "Where", "Could", "Can", "May"];

/// The client's `own` instructions, with the tools explained.
pub fn instructions(format: ToolFormat, own: &str, tools: &[Value]) -> String {
    let explanation = if format == ToolFormat::Listed {
        SMOLLM2_INSTRUCTIONS.trim_end().replace("{{ tools }}", &dumps(&tools.to_vec().into(), None))
    } else {
        let listed: Vec<_> = tools.iter().map(|tool| dumps(&tool["function"], None)).collect();
        format!(
            "You can call these functions:\n{}\n\nTo call one, write:\n{}\n\
             Call a function only when you need it. Once you have its result, answer in plain words.",
            listed.join("\n"),
            format.call("its name", "{...}"),
        )
    };
    paragraphs(own, &explanation)
}

/// A call's result, in the user's voice. Unless it is held to the result, a small model denies or embellishes it.
pub fn report(call: &str, result: &str, is_last: bool) -> String {
    let request = " Tell me the outcome and its details in one or two sentences, using only this result.";
    format!("(The call to {call} has finished. Result: {result}{})", if is_last { request } else { "" })
}

/// What the user says to a model whose call was taken back.
pub fn instead_of_call(missing: Option<&str>) -> String {
    match missing {
        Some(name) => format!("Do not call a function yet. Ask me for the {name}, in one short sentence."),
        None => "Do not call a function. Answer me yourself, in one short sentence.".into(),
    }
}

/// The instructions from which SmolLM2 answers in words. Told of functions, it would talk about them.
pub fn plain_instructions(own: &str, tools: &[Tool]) -> String {
    let purpose = |tool: &Tool| {
        let first_sentence =
            tool.description.split(['.', '\n']).next().filter(|text| !text.trim().is_empty());
        first_sentence.map_or_else(|| tool.name.replace(['_', '-'], " "), str::to_lowercase)
    };
    let purposes = tools.iter().map(purpose).collect::<Vec<_>>().join("; ");
    paragraphs(own, &format!("You are able to: {purposes}. Ask for any details that you need first."))
}

fn paragraphs(first: &str, second: &str) -> String {
    if first.is_empty() { second.into() } else { format!("{first}\n\n{second}") }
}
