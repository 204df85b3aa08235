//! Guided replies in the thinker: their events, their batches, and their place in a full context.

use std::sync::{Arc, Mutex, mpsc};

use super::harness::{LIMITS, Server, answer, ms, request, simulate, together};
use super::simulated::{Kind, PHRASE_WORDS};
use crate::thinker::{
    Detokenizer, FinishReason, GrammarMatcher, Message, Overflow, ReplyDelta, Rewrite, RewriteKind, Role,
    SampledToken, Think, ThinkerLimits, ThinkerProcessor, TokenBitmask, Tool, ToolCall, ToolChoice,
    ToolResult, Tools,
};
use crate::{Failure, Priority, ThinkerPlacement};

fn tool(name: &str, parameters: &str) -> Tool {
    Tool { name: name.into(), description: String::new(), parameters: parameters.into() }
}

fn with_tools(question: &str, choice: ToolChoice) -> Think {
    let offered = [tool("weather", "{}"), tool("clock", "{}")].into();
    Think { tools: Tools { offered, choice, single_tool_call: false }, ..request(question) }
}

/// A tool call as the harness writes it.
fn call(name: &str) -> String {
    format!(r#"[Opened {{ name: "{name}", id: None }}][Arguments("{{}}")][Closed]"#)
}

#[test]
fn tool_calls_follow_the_text_and_obey_the_matchers_mask() {
    simulate(async {
        let server = Server::start(LIMITS);
        let reply = async |question, choice| {
            server.think(with_tools(question, choice), Priority::Upload).text().await
        };
        let both = reply("weather and clock", ToolChoice::Auto).await;
        let text = both.strip_suffix(&(call("weather") + &call("clock"))).expect(&both);
        assert_eq!(text.split_whitespace().count(), PHRASE_WORDS);
        assert_eq!(reply("hello", ToolChoice::Named("clock".into())).await, call("clock"));
        assert_eq!(reply("weather", ToolChoice::None).await, answer("weather"));
    });
}

#[test]
fn text_held_back_for_a_stop_string_comes_before_the_tool_call() {
    simulate(async {
        let server = Server::start(LIMITS);
        let reply = async |stop| {
            server
                .think(Think { stop, ..with_tools("weather", ToolChoice::Auto) }, Priority::Upload)
                .text()
                .await
        };
        assert_eq!(reply(vec![". never".into()]).await, reply(Vec::new()).await);
    });
}

#[test]
fn tools_that_cannot_be_used_are_refused_before_any_step() {
    simulate(async {
        let server = Server::start(LIMITS);
        let unenforceable: Arc<[Tool]> = [tool("weather", "unenforceable")].into();
        assert!(server.stages.check_tools(Arc::clone(&unenforceable)).await.is_err());
        let cases = [
            (Tools { offered: unenforceable, ..Tools::default() }, "cannot be enforced"),
            (Tools { choice: ToolChoice::Required, ..Tools::default() }, "no tools"),
            (with_tools("", ToolChoice::Named("radio".into())).tools, "radio"),
            (Tools { offered: [tool("huge", &"x".repeat(1 << 20))].into(), ..Tools::default() }, "context"),
        ];
        for (tools, cause) in cases {
            let refusal = server.think(Think { tools, ..request("hello") }, Priority::Upload).finish().await;
            assert!(refusal.unwrap_err().to_string().contains(cause), "{cause}");
        }
        assert!(server.steps(Kind::Think).is_empty());
    });
}

#[test]
fn guided_replies_miss_no_step_and_a_crashed_matcher_fails_only_its_own() {
    simulate(async {
        let server = Server::start(ThinkerLimits { prefill_chunk: 128, ..LIMITS });
        let guided = |question| with_tools(question, ToolChoice::Auto);
        let requests = [request("say 40"), guided("say 40"), guided("tell 40"), guided("garble")];
        let replies =
            together(requests.map(|request| server.think(request, Priority::Upload).finish())).await;
        assert!(matches!(replies[3], Err(Failure::Internal(_))));
        for reply in &replies[..3] {
            assert_eq!(reply.as_ref().unwrap().0.split_whitespace().count(), 40);
        }
        assert!(server.steps(Kind::Think).len() <= 44, "{} steps", server.steps(Kind::Think).len());
    });
}

/// A processor whose matchers do not answer until the other end of the channel is dropped.
#[derive(Clone)]
struct Stuck(Arc<dyn ThinkerProcessor>, Arc<Mutex<mpsc::Receiver<()>>>);

impl ThinkerProcessor for Stuck {
    fn limits(&self) -> ThinkerLimits {
        self.0.limits()
    }

    fn encode(&self, messages: &[Message], tools: &Tools) -> Result<Vec<u32>, Failure> {
        self.0.encode(messages, tools)
    }

    fn matcher(
        &self,
        _: &[Message],
        tools: &Tools,
        _: Option<&str>,
    ) -> Result<Option<Box<dyn GrammarMatcher>>, Failure> {
        Ok((!tools.offered.is_empty()).then(|| Box::new(self.clone()) as _))
    }

    fn is_eos(&self, token: u32) -> bool {
        self.0.is_eos(token)
    }

    fn detokenizer(&self) -> Box<dyn Detokenizer> {
        self.0.detokenizer()
    }
}

impl GrammarMatcher for Stuck {
    fn allowed(&mut self, _tokens_left: usize) -> Result<Option<TokenBitmask>, Failure> {
        Ok(None)
    }

    fn accept_token(&mut self, _token: SampledToken, _tokens_left: usize) -> Result<ReplyDelta, Failure> {
        self.1.lock().unwrap().recv().ok();
        Err(Failure::Invalid("released".into()))
    }
}

#[test]
fn a_slow_matcher_holds_up_nobody_else() {
    simulate(async {
        let (release, released) = mpsc::channel();
        let server = Server::start_with(LIMITS, |processors| {
            let stuck =
                Stuck(Arc::clone(processors.local_thinker().unwrap()), Arc::new(Mutex::new(released)));
            processors.thinker = Some(ThinkerPlacement::Local(Arc::new(stuck)));
        });
        let slow = server.think(with_tools("hello", ToolChoice::Auto), Priority::Live);
        // Work on the host keeps the virtual clock from moving by itself.
        let clock = actix::spawn(async {
            loop {
                tokio::time::advance(ms(1)).await;
                std::thread::sleep(ms(1) / 10);
            }
        });
        assert_eq!(server.think(request("say 30"), Priority::Upload).text().await, answer("say 30"));
        clock.abort();
        drop(release);
        assert_eq!(slow.finish().await.unwrap_err(), Failure::Invalid("released".into()));
    });
}

#[test]
fn a_full_context_drops_tool_calls_and_results_in_pairs() {
    simulate(async {
        let server = Server::start(ThinkerLimits { context: 96, ..LIMITS });
        let mut messages = request("hello").messages;
        for turn in 0..30 {
            // Ids repeat, results come out of order, and the caller may speak before they do.
            let call =
                |id: &str| ToolCall { id: id.into(), name: "clock".into(), arguments: format!("{id}{turn}") };
            let result = |id: &str| ToolResult { call_id: id.into(), output: format!("{id}{turn}") };
            messages.extend([Message::tool_call(call("a")), Message::tool_call(call("b"))]);
            messages.extend((turn % 3 == 0).then(|| Message::text(Role::User, "are you still there")));
            messages.extend([Message::tool_result(result("b")), Message::tool_result(result("a"))]);

            let think =
                Think { messages: messages.clone(), overflow: Overflow::DropOldest, ..Think::default() };
            server.think(think, Priority::Upload).text().await;
            let prompt = server.last_prompt();
            assert!(prompt.contains(&format!("<Result> a{turn} ")), "{prompt}");
            assert_eq!(prompt.matches("<Call>").count(), prompt.matches("<Result>").count(), "{prompt}");
            messages.push(Message::text(Role::User, "and ".repeat(1 + turn % 5)));
        }
        assert!(!server.last_prompt().contains("a0 "));
    });
}

/// A processor whose matchers let two tokens pass, and then take them back to ask another question.
#[derive(Clone)]
struct Redirecting {
    inner: Arc<dyn ThinkerProcessor>,
    kind: RewriteKind,
    tokens: usize,
}

impl ThinkerProcessor for Redirecting {
    fn limits(&self) -> ThinkerLimits {
        self.inner.limits()
    }

    fn encode(&self, messages: &[Message], tools: &Tools) -> Result<Vec<u32>, Failure> {
        self.inner.encode(messages, tools)
    }

    fn matcher(
        &self,
        _: &[Message],
        _: &Tools,
        _: Option<&str>,
    ) -> Result<Option<Box<dyn GrammarMatcher>>, Failure> {
        Ok(Some(Box::new(self.clone())))
    }

    fn is_eos(&self, token: u32) -> bool {
        self.inner.is_eos(token)
    }

    fn detokenizer(&self) -> Box<dyn Detokenizer> {
        self.inner.detokenizer()
    }
}

impl GrammarMatcher for Redirecting {
    fn allowed(&mut self, _tokens_left: usize) -> Result<Option<TokenBitmask>, Failure> {
        Ok(None)
    }

    fn accept_token(&mut self, token: SampledToken, _tokens_left: usize) -> Result<ReplyDelta, Failure> {
        let mut delta = ReplyDelta::default();
        self.tokens += 1;
        match self.tokens {
            1 => {}
            2 => {
                let append = self.encode(&request("say 9").messages, &Tools::default())?;
                delta.rewrite = Some(Rewrite { discard: 2, append, kind: self.kind });
            }
            _ if self.is_eos(token.id) => delta.finish_reason = Some(FinishReason::Stop),
            _ => delta.text = self.detokenizer().push(token.id),
        }
        Ok(delta)
    }
}

#[test]
fn a_rewrite_changes_what_the_model_reads_and_spoils_no_shared_page() {
    for kind in [RewriteKind::Note, RewriteKind::Prompt { instructions: 0 }] {
        simulate(async {
            let server = Server::start_with(LIMITS, |processors| {
                let inner = Arc::clone(processors.local_thinker().unwrap());
                processors.thinker =
                    Some(ThinkerPlacement::Local(Arc::new(Redirecting { inner, kind, tokens: 0 })));
            });
            // The later replies find the earlier ones' pages in the cache.
            for _ in 0..3 {
                let (text, usage) = server.think(request("say 40"), Priority::Upload).finish().await.unwrap();
                let prompt = server.last_prompt();
                assert_eq!(
                    prompt.contains("say 40 <Assistant> <System>"),
                    kind == RewriteKind::Note,
                    "{prompt}"
                );
                assert_eq!((text.split_whitespace().count(), usage.reply_tokens), (9, 10), "{text}");
            }
        });
    }
}
