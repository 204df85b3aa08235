//! A conversation as the `messages` of a chat request, in the order that hosted providers insist on.
//!
//! They refuse any request in which a tool call is not followed at once by its result, or a result follows no call. A
//! live conversation has both: the caller speaks while a tool is running, and items are deleted.

use std::collections::HashMap;

use antiphon_actors::thinker::{Message, Part, Role, ToolCall, ToolResult};
use serde_json::{Value, json};

/// Stands in for a result until it comes.
const PENDING: &str = "This call is still running, and has no result yet. Do not make it again.";

/// One speaker's message, with the results of its tool calls.
struct Turn<'a> {
    role: Role,
    texts: Vec<String>,
    calls: Vec<(&'a ToolCall, Option<&'a str>)>,
}

/// `extra_content` gives what a provider has attached to a tool call and wants back.
pub fn write(
    messages: &[Message],
    is_realtime: bool,
    extra_content: impl Fn(&ToolCall) -> Option<Value>,
) -> Vec<Value> {
    let mut wire = Vec::new();
    for Turn { role, texts, calls } in turns(messages, is_realtime) {
        let role = match role {
            Role::System => "system",
            Role::User => "user",
            Role::Assistant => "assistant",
        };
        // Anthropic refuses an empty text.
        let content =
            (calls.is_empty() || texts.iter().any(|text| !text.is_empty())).then(|| texts.join("\n"));
        let mut message = json!({"role": role, "content": content});
        let write_call = |&(call @ ToolCall { id, name, arguments }, _): &(&ToolCall, _)| {
            let mut written =
                json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}});
            extra_content(call).into_iter().for_each(|extra| written["extra_content"] = extra);
            written
        };
        if !calls.is_empty() {
            message["tool_calls"] = calls.iter().map(write_call).collect();
        }
        wire.push(message);
        wire.extend(calls.iter().map(|(call, output)| {
            json!({"role": "tool", "tool_call_id": call.id, "content": output.unwrap_or(PENDING)})
        }));
    }
    wire
}

/// A Realtime history has an item for each tool call, and often two user messages in a row. There, neighbours of one
/// role are joined, since some chat templates demand that roles alternate.
fn turns(messages: &[Message], is_realtime: bool) -> Vec<Turn<'_>> {
    // Where each call is: its turn, and its place there. Ids can repeat, so a result goes to the latest.
    let (mut turns, mut places) = (Vec::<Turn>::new(), HashMap::new());
    for Message { role, parts } in messages {
        let (mut texts, mut calls, mut has_result) = (Vec::new(), Vec::new(), false);
        for part in parts {
            match part {
                Part::Text(text) => texts.push(text.clone()),
                Part::ToolCall(call) => calls.push((call, None)),
                Part::ToolResult(ToolResult { call_id, output }) => {
                    has_result = true;
                    let Some(&(turn, place)): Option<&(usize, usize)> = places.get(call_id) else {
                        texts.push(format!("(A tool has given this result: {output})"));
                        continue;
                    };
                    turns[turn].calls[place].1 = Some(output);
                    // The assistant has spoken without it since, and must be told that there is news.
                    if turns[turn + 1..].iter().any(|later| later.role == Role::Assistant) {
                        texts.push(format!(
                            "(The call to {} has now finished: {output})",
                            turns[turn].calls[place].0.name
                        ));
                    }
                }
                // Without an encoder, the routes let none in.
                Part::Media(_) => {}
            }
        }
        if has_result && texts.is_empty() {
            continue;
        }
        let is_open =
            |last: &Turn| last.role == *role && last.calls.iter().all(|(_, output)| output.is_none());
        if !turns.last().is_some_and(|last| (is_realtime || has_result) && is_open(last)) {
            turns.push(Turn { role: *role, texts: Vec::new(), calls: Vec::new() });
        }
        let index = turns.len() - 1;
        places.extend(
            calls.iter().zip(turns[index].calls.len()..).map(|((call, _), place)| (&call.id, (index, place))),
        );
        turns[index].texts.append(&mut texts);
        turns[index].calls.append(&mut calls);
    }
    turns
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `u` is the user, `a` the assistant, a capital its tool call, and `=` and that capital the call's result.
    fn outline(items: &str) -> String {
        let message = |item: &str| match item {
            "u" => Message::text(Role::User, "u"),
            "a" => Message::text(Role::Assistant, "a"),
            _ if item.len() == 1 => {
                Message::tool_call(ToolCall { id: item.into(), name: item.into(), arguments: "{}".into() })
            }
            _ => Message::tool_result(ToolResult { call_id: item[1..2].into(), output: item.into() }),
        };
        let describe = |message: &Value| {
            let calls =
                message["tool_calls"].as_array().into_iter().flatten().filter_map(|call| call["id"].as_str());
            let content = message["content"].as_str().unwrap_or_default().replace(PENDING, "pending");
            format!("{}:{content}{}", &message["role"].as_str().unwrap()[..1], calls.collect::<String>())
        };
        let wire = write(&items.split(' ').map(message).collect::<Vec<_>>(), true, |_| None);
        wire.iter().map(describe).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn every_call_is_followed_at_once_by_its_result_or_a_stand_in() {
        let cases = [
            ("u a A B =B =A", "u:u a:aAB t:=A t:=B"),
            ("u A =A B =B a", "u:u a:A t:=A a:B t:=B a:a"),
            ("u A u", "u:u a:A t:pending u:u"),
            ("u A u =A", "u:u a:A t:=A u:u"),
            ("u A B =A u", "u:u a:AB t:=A t:pending u:u"),
            ("u A u a =A", "u:u a:A t:=A u:u a:a u:(The call to A has now finished: =A)"),
            ("u A =A1 =A2", "u:u a:A t:=A2"),
            ("u =A", "u:u\n(A tool has given this result: =A)"),
        ];
        for (items, expected) in cases {
            assert_eq!(outline(items), expected, "{items}");
        }
    }
}
