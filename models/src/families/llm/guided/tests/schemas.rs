//! Which schemas are enforced, and which are refused.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde_json::Map;

use super::random_schemas::{fits, random_root};
use super::*;

/// Takes any allowed token, and half the time one of a single byte, which is what JSON's structure is made of.
fn random_tokens<'a>(
    tokens: &'a TokEnv,
    rng: &'a mut StdRng,
) -> impl FnMut(Option<&TokenBitmask>) -> u32 + 'a {
    let trie = tokens.tok_trie();
    move |allowed| {
        let all: Vec<_> = (0..trie.vocab_size() as u32).filter(|&token| is_allowed(allowed, token)).collect();
        let short: Vec<_> =
            all.iter().copied().take(300).filter(|&token| trie.token(token).len() == 1).collect();
        *if !short.is_empty() && rng.random() { &short } else { &all }.choose(rng).unwrap()
    }
}

#[test]
fn whatever_a_model_prefers_its_arguments_and_its_json_fit_the_schema() {
    let guidance = guidance(ToolFormat::Tagged, false);
    let (tokens, mut in_time) = (guidance.grammars.tokens(), 0);
    for seed in 0..120 {
        let mut rng = StdRng::seed_from_u64(seed);
        let (schema, max_tokens) = (random_root(&mut rng), rng.random_range(60..180));
        let check = |text: &str| match text.parse() {
            Ok(value) => assert!(fits(&value, &schema, &schema), "seed {seed}: {text} does not fit {schema}"),
            // JSON allows 1e999, which `Value` cannot hold.
            Err(error) => assert!(error.to_string().contains("number out of range"), "seed {seed}: {text}"),
        };
        let reply = ReplyMatcher::new(&guidance, &[], &required(&schema), None).unwrap();
        let written = generate(reply, max_tokens, random_tokens(&tokens, &mut rng)).0;
        assert!(
            written.calls.len() == 1 || written.finish_reason == Some(FinishReason::Length),
            "seed {seed}"
        );
        written.calls.iter().for_each(|(_, arguments)| check(arguments));
        in_time += usize::from(written.finish_reason == Some(FinishReason::Stop));

        let reply = ReplyMatcher::new(&guidance, &[], &Tools::default(), Some(&schema.to_string())).unwrap();
        check(&generate(reply, max_tokens / 4, random_tokens(&tokens, &mut rng)).0.text);
    }
    assert!(in_time >= 90, "only {in_time} calls were finished within their token budget");
}

#[test]
fn schemas_as_pydantic_and_zod_write_them_are_enforced() {
    let guidance = guidance(ToolFormat::Tagged, false);
    let pet = |kind| json!({"type": "object", "properties": {"kind": {"const": kind}}, "required": ["kind"]});
    let pets = json!({"oneOf": [{"$ref": "#/$defs/Cat"}, {"$ref": "#/$defs/Dog"}], "discriminator": {"propertyName": "kind"}});
    let part = |name: &str| json!({"properties": {name: {"type": "integer"}}, "required": [name]});
    let cases = [
        (
            json!({"$defs": {"Cat": pet("cat"), "Dog": pet("dog")}, "properties": {"x": pets}}),
            r#"{"x": {"kind": "dog"}}"#,
            r#"{"x": {"kind": "eel"}}"#,
        ),
        (
            json!({"$schema": "http://json-schema.org/draft-07/schema#", "title": "T", "properties": {"x": {"type": "string", "format": "path", "deprecated": true}}}),
            r#"{"x": "/"}"#,
            r#"{"x": 1}"#,
        ),
        (
            json!({"properties": {"x": {"type": "array", "maxItems": 1_000_000_000}}}),
            r#"{"x": [1]}"#,
            r#"{"x": [1], "y": 1}"#,
        ),
        (json!({"allOf": [part("x"), part("y")]}), r#"{"x": 1, "y": 2}"#, r#"{"x": 1}"#),
        (json!({"type": "object", "x-guidance": {"lenient": true}}), r#"{"any": 1}"#, "[]"),
    ];
    for (schema, good, bad) in cases {
        let takes = |arguments: &str| {
            let call = ToolFormat::Tagged.call("act", arguments).replace("</tool_call>", "");
            let grammar = guidance.grammars.call(&[tool("act", &schema)]).unwrap();
            JsonConstraint::new(grammar, guidance.grammars.tokens()).admit(call.as_bytes()).unwrap().len()
                == call.len()
        };
        assert!(takes(good) && !takes(bad), "{schema}");
    }
}

#[test]
fn a_schema_that_cannot_be_enforced_is_refused_with_its_tool_and_the_cause() {
    let guidance = guidance(ToolFormat::Tagged, false);
    let field = |schema: Value| json!({"properties": {"x": schema}, "required": ["x"]});
    let cases = [
        (json!({"type": "string"}), "arguments are an object"),
        (field(json!({"type": "text"})), "text"),
        (field(json!({"not": {"type": "null"}})), "not"),
        (field(json!({"type": "array", "uniqueItems": true})), "uniqueItems"),
        (field(json!({"type": "array", "minItems": 1e9})), "minItems is over the limit"),
        (field(json!({"type": "string", "pattern": "(?=a)b"})), "look-around"),
        (field(json!({"type": "integer", "minimum": 2, "maximum": 1})), "nsatisfiable"),
        (field(json!({"oneOf": [{"type": "number"}, {"minimum": 1}]})), "oneOf"),
        (field(json!({"$ref": "#/$defs/absent"})), "absent"),
        (field(json!({"$ref": "other.json"})), "within the schema"),
    ];
    for (schema, cause) in cases {
        let refusal = guidance
            .grammars
            .call(&[tool("good", &json!({})), tool("bad", &schema)])
            .err()
            .unwrap()
            .to_string();
        assert!(refusal.starts_with("the parameters of bad cannot") && refusal.len() < 300, "{refusal}");
        assert!(refusal.split_once("enforced: ").unwrap().1.contains(cause), "{refusal}");
    }
    let huge = guidance.grammars.text(&json!({"enum": (0..40_000).collect::<Vec<_>>()}).to_string());
    assert!(huge.err().unwrap().to_string().contains("over the limit of 131072"));
}

#[test]
fn a_small_schema_that_would_grow_huge_is_refused_uncompiled() {
    let chain = |length: usize, link: fn(Value) -> Value| {
        let links = (0..length)
            .map(|index| link(json!({"$ref": format!("#/$defs/{}", index + 1), "type": "object"})));
        let links: Map<_, _> =
            links.chain([json!({})]).zip(0..).map(|(link, index)| (format!("{index}"), link)).collect();
        json!({"$ref": "#/$defs/0", "$defs": links})
    };
    let many = |count: usize, schema: Value| {
        (0..count).map(|index| (index.to_string(), schema.clone())).collect::<Map<_, _>>()
    };
    let cases = [
        (chain(2000, |next| next), "levels deep"),
        (chain(40, |next| json!({"properties": {"a": next, "b": next}})), "50000 values"),
        (
            json!({"allOf": vec![json!({"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}); 40]}),
            "50000 values",
        ),
        (json!({"properties": many(300, json!({"maxItems": 1000}))}), "50000 values"),
        (json!({"properties": many(401, json!({}))}), "401 properties"),
    ];
    let guidance = guidance(ToolFormat::Tagged, false);
    for (schema, cause) in cases {
        let refusal = guidance.grammars.text(&schema.to_string()).err().unwrap().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
    let widest = json!({"type": "object", "properties": many(400, json!({}))}).to_string();
    let reply = ReplyMatcher::new(&guidance, &[], &Tools::default(), Some(&widest)).unwrap();
    assert_eq!(
        generate(reply, 30, script(&guidance, r#"{"0": 1, "399": 2}"#, 40)).0.finish_reason,
        Some(FinishReason::Stop)
    );
}

#[test]
fn the_most_required_properties_are_closed_at_the_limit_and_any_bounds_are_taken() {
    let guidance = guidance(ToolFormat::Tagged, false);
    let kinds = [
        json!({"type": "string"}),
        json!({"type": "integer", "minimum": i64::MIN, "maximum": i64::MAX}),
        json!({"type": "integer", "minimum": 0, "exclusiveMaximum": u64::MAX}),
        json!({"type": "number", "minimum": -f64::MAX, "maximum": f32::MAX}),
    ];
    for (kind, count) in kinds.into_iter().zip([400, 2, 2, 2]) {
        let names: Vec<_> = (0..count).map(|number| format!("a_rather_long_name_{number}")).collect();
        let properties: Map<_, _> = names.iter().map(|name| (name.clone(), kind.clone())).collect();
        let schema = json!({"type": "object", "properties": properties, "required": names}).to_string();
        let reply = ReplyMatcher::new(&guidance, &[], &Tools::default(), Some(&schema)).unwrap();
        let written =
            generate(reply, 8, random_tokens(&guidance.grammars.tokens(), &mut StdRng::seed_from_u64(0))).0;
        let value: Value = written.text.parse().unwrap_or_else(|_| panic!("{kind}: {}", written.text));
        assert_eq!(value.as_object().unwrap().len(), count, "{kind}");
    }
}

#[test]
fn a_schema_with_no_finite_value_ends_at_the_limit() {
    let guidance = guidance(ToolFormat::Tagged, false);
    let schema = json!({"type": "object", "properties": {"a": {"$ref": "#"}}, "required": ["a"]}).to_string();
    let reply = ReplyMatcher::new(&guidance, &[], &Tools::default(), Some(&schema)).unwrap();
    let written =
        generate(reply, 20, random_tokens(&guidance.grammars.tokens(), &mut StdRng::seed_from_u64(0))).0;
    assert_eq!(written.finish_reason, Some(FinishReason::Length));
}
