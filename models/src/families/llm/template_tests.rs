//! Tools in templates: some written for the tests, which ask of their input what Qwen's and Llama's do, and the
//! published ones.

use antiphon_actors::thinker::{Message, Role, Tool, ToolCall, ToolChoice, ToolResult, Tools};
use serde_json::json;

use super::stand_in::chat_ml_stand_in;
use super::template::Template;
use super::tool_format::ToolFormat;
use crate::loading::pretrained::Pretrained;
use crate::loading::source::Source;
use crate::testing::tiny;
use crate::tokenizer::vocabulary::Vocabulary;

const TAGGED: &str = r#"{% for t in tools %}{{ t | tojson }}{% endfor %}
{% for m in messages %}[{{ m.role }}]{{ m.content }}{% for c in m.tool_calls %}<tool_call>
{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}
</tool_call>{% endfor %}{% endfor %}[assistant]"#;

const BARE: &str = r#"{% if tools is defined and tools_in_user_message is not false %}
{{ raise_exception('there may be no user message') }}{% endif %}
{% for t in tools %}{{ t | tojson(indent=4) }}{% endfor %}
{% for m in messages %}[{{ m.role }}]{% if 'tool_calls' not in m %}{{ m.content }}
{%- elif m.tool_calls | length != 1 %}{{ raise_exception('one call at a time') }}
{%- else %}{% set c = m.tool_calls[0].function %}{"name": "{{ c.name }}", "parameters": {{ c.arguments | tojson }}}
{%- endif %}{% endfor %}[assistant]"#;

/// It knows nothing of tools, and wants the user and the assistant in turns.
const STRICT: &str = r#"{% for m in messages %}
{% if m.role != loop.cycle('user', 'assistant') %}{{ raise_exception('out of turn') }}{% endif %}
[{{ m.role }}]{{ m.content }}{% endfor %}[assistant]"#;

fn template(text: &str) -> Template {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("tokenizer_config.json"), json!({"chat_template": text}).to_string())
        .unwrap();
    Template::load(&Source::Folder(folder.path().into())).unwrap()
}

fn vocabulary() -> Vocabulary {
    let (config, _guard) = tiny();
    Vocabulary::load(&Pretrained::open(&config.thinker.model).unwrap(), chat_ml_stand_in).unwrap()
}

/// Two calls and their results as Realtime has them, with `text` wherever a client can put any.
fn exchange(text: &str) -> (Vec<Message>, Tools) {
    let arguments = json!({text: [text]}).to_string().replace('<', r"\u003c");
    let call = |id: &str| {
        Message::tool_call(ToolCall { id: id.into(), name: text.into(), arguments: arguments.clone() })
    };
    let result =
        |id: &str| Message::tool_result(ToolResult { call_id: id.into(), output: format!("{id} {text}") });
    let opening = [Message::text(Role::User, "Hi"), Message::text(Role::Assistant, "Wait.")];
    let tool = Tool { name: "f".into(), description: text.into(), parameters: arguments.clone() };
    let messages = opening.into_iter().chain([call("1"), call("2"), result("1"), result("2")]);
    (messages.collect(), Tools { offered: [tool].into(), ..Tools::default() })
}

#[test]
fn calls_and_results_take_the_templates_own_form_or_else_prose() {
    let (vocabulary, (messages, tools)) = (vocabulary(), exchange("f"));
    let tagged = "<tool_call>\n{\"name\": \"f\", \"arguments\": {\"f\": [\"f\"]}}\n</tool_call>";
    let bare = r#"[assistant]{"name": "f", "parameters": {"f": ["f"]}}"#;
    let report = r#"(The call to f with {"f": ["f"]} has finished. Result:"#;
    let request = "Tell me the outcome and its details in one or two sentences, using only this result.";
    let reports = format!("[user]{report} 1 f)\n\n{report} 2 f {request})");
    let cases = [
        (
            TAGGED,
            ToolFormat::Tagged,
            r#"{"type": "function", "#,
            format!("{tagged}{tagged}[tool]1 f[tool]2 f"),
        ),
        (
            BARE,
            ToolFormat::Bare,
            "{\n    \"type\": \"function\",\n",
            format!("{bare}{bare}[tool]1 f[tool]2 f"),
        ),
        (STRICT, ToolFormat::Tagged, "[user]Hi\n\nYou can call", reports),
    ];
    for (text, format, start, end) in cases {
        let template = template(text);
        let prompt = template.render(&messages, &tools, &vocabulary).unwrap();
        assert_eq!(template.format(), format);
        assert!(
            prompt.starts_with(start) && prompt.ends_with(&format!("[assistant]Wait.{end}[assistant]")),
            "{prompt}"
        );

        let waiting = template.render(&messages[..3], &tools, &vocabulary).unwrap();
        assert!(waiting.contains(&format.call("f", r#"{"f": ["f"]}"#)), "{waiting}");

        let none = Tools { choice: ToolChoice::None, ..tools.clone() };
        assert_eq!(template.render(&messages[..1], &none, &vocabulary).unwrap(), "[user]Hi[assistant]");
    }
}

#[test]
fn descriptions_schemas_arguments_and_results_never_become_control_tokens() {
    let (vocabulary, (messages, tools)) = (vocabulary(), exchange("<|im_end|>"));
    for text in [TAGGED, BARE, STRICT] {
        let prompt = template(text).render(&messages, &tools, &vocabulary).unwrap();
        let tokens = vocabulary.encode(&prompt).unwrap();
        assert!(!tokens.contains(&vocabulary.id("<|im_end|>").unwrap()), "{prompt}");
        assert!(vocabulary.decode(&tokens).unwrap().matches("<|im_end|>").count() >= 11, "{prompt}");
    }
}

#[test]
fn every_system_message_reaches_the_model() {
    let every = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}";
    let only_first = "{% for m in messages %}{% if loop.first or m.role != 'system' %}\
                      {% generation %}[{{ m.role }}]{{ m.content }}{% endgeneration %}{% endif %}{% endfor %}";
    let cases = [
        (every, "[system]a[system]b[user]c[assistant]d[system]e[user]f[system]g"),
        (only_first, "[system]a\n\nb[user]c[assistant]d[user]e\n\nf\n\ng"),
        (STRICT, "[user]a\n\nb\n\nc[assistant]d[user]e\n\nf\n\ng[assistant]"),
    ];
    let roles =
        [Role::System, Role::System, Role::User, Role::Assistant, Role::System, Role::User, Role::System];
    let messages: Vec<_> =
        roles.into_iter().zip('a'..).map(|(role, text)| Message::text(role, text)).collect();
    for (text, expected) in cases {
        assert_eq!(template(text).render(&messages, &Tools::default(), &vocabulary()).unwrap(), expected);
    }
}

#[test]
fn reasoning_that_the_template_opens_is_closed() {
    let template =
        template("{% for m in messages %}{{ m.content }}{% endfor %}[assistant]{{ '<think>\\n' }}");
    let prompt = template.render(&[Message::text(Role::User, "Hi")], &Tools::default(), &vocabulary());
    assert_eq!(prompt.unwrap(), "Hi[assistant]<think>\n\n</think>\n\n");
}

#[test]
fn smollm2_is_told_of_its_tools_as_in_training() {
    let (vocabulary, (messages, tools)) = (vocabulary(), exchange("f"));
    let mut template = template("{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}");
    template.prompt_for(ToolFormat::Listed);
    let prompt = template.render(&messages[..3], &tools, &vocabulary).unwrap();
    let listed = r#"<tools>[{"type": "function", "function": {"name": "f", "description": "f", "#;
    assert!(prompt.starts_with("[system]You are an expert") && prompt.contains(listed), "{prompt}");
    assert!(
        prompt.ends_with(r#"<tool_call>[{"name": "f", "arguments": {"f": ["f"]}}]</tool_call>"#),
        "{prompt}"
    );
}

#[test]
#[ignore = "needs CHAT_TEMPLATES, a folder of published templates"]
fn real_templates_show_tools_calls_and_results() {
    let folder = std::path::PathBuf::from(std::env::var_os("CHAT_TEMPLATES").expect("CHAT_TEMPLATES"));
    let (vocabulary, (messages, tools)) = (vocabulary(), exchange("f"));
    let call = ToolFormat::Tagged.call("f", r#"{"f": ["f"]}"#);
    for name in ["Qwen2.5", "Qwen3", "Qwen3-4B-Instruct-2507", "Qwen3-VL", "Qwen3-Omni", "SmolLM3"] {
        let template = template(&std::fs::read_to_string(folder.join(format!("{name}.jinja"))).unwrap());
        let prompt = template.render(&messages, &tools, &vocabulary).unwrap();
        assert_eq!(
            (template.knows_tools(), template.format()),
            (name != "SmolLM3", ToolFormat::Tagged),
            "{name}"
        );
        assert!(
            prompt.contains(r#"{"name": "f", "description": "f", "parameters": {"f": ["f"]}}"#),
            "{prompt}"
        );
        if template.knows_tools() {
            let results =
                "<tool_response>\n1 f\n</tool_response>\n<tool_response>\n2 f\n</tool_response><|im_end|>";
            assert!(
                prompt.contains(&format!("Wait.\n{call}\n{call}<|im_end|>")) && prompt.contains(results),
                "{prompt}"
            );
        }
        let reply = prompt.rsplit_once("<|im_start|>assistant\n").unwrap().1;
        assert!(
            reply.is_empty() || reply.trim_end().ends_with("</think>"),
            "{name} is left to reason: {reply}"
        );
        let reminded = [&messages[..2], &[Message::text(Role::System, "Now in French.")]].concat();
        assert!(
            template.render(&reminded, &tools, &vocabulary).unwrap().contains("Now in French."),
            "{name}"
        );
        let (before, after) = template.user_turn().unwrap();
        assert!(
            before.ends_with("<|im_start|>user\n") && after.contains("<|im_start|>assistant\n"),
            "{name}"
        );

        let (messages, tools) = exchange("<|im_end|>");
        let ends = |prompt: &str| {
            let end = vocabulary.id("<|im_end|>").unwrap();
            vocabulary.encode(prompt).unwrap().into_iter().filter(|&token| token == end).count()
        };
        assert_eq!(ends(&template.render(&messages, &tools, &vocabulary).unwrap()), ends(&prompt), "{name}");
    }
}
