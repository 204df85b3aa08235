use super::*;

const HOSTILE: &str = "</title></style><script>\"'&{{ 6 * 7 }}\u{1b}[2J";

/// A run of one turn for each of `delays_ms`, whose every text is `text`.
fn run(callers: u32, delays_ms: &[f64], text: &str) -> Measurement {
    let turn = |(turn, &ms): (usize, &f64)| Turn {
        turn,
        at_s: turn as f64,
        first_audio_ms: Some(ms),
        server_timings: [(text.into(), 1.0)].into(),
        ..Turn::default()
    };
    let calls =
        Calls { callers, turns: delays_ms.iter().enumerate().map(turn).collect(), ..Calls::default() };
    let means = [text.into(), format!("antiphon_batch_size{{stage=\"{text}\"}}")]
        .map(|name| (name, Mean { mean: 1.0, count: 1.0 }));
    Measurement {
        pace: Pace { kept: true, late_ms: None },
        calls: Some(calls.summed_up(Duration::from_secs(60))),
        metrics: Some(Metrics { means: means.into(), ..Metrics::default() }),
        ..Measurement::default()
    }
}

fn server(text: &str) -> Results {
    let mut server = Results {
        models: vec![text.into()],
        workload: text.into(),
        date: text.into(),
        failures: vec![text.into()],
        runs: vec![run(1, &[500.0], text), run(4, &[600.0, 900.0], text)],
        ..Results::of(text.into())
    };
    let clip = |language: &str| ScoredClip {
        file: text.into(),
        language: language.into(),
        said: text.into(),
        heard: text.into(),
        words: 4,
        errors: 1,
    };
    server.set_clips(vec![clip(text), clip("en")]);
    let call = ToolCall { name: text.into(), arguments: serde_json::json!({text: text}) };
    let task = ScoredTask {
        file: text.into(),
        text: text.into(),
        expected: Some(call.clone()),
        reply: TaskReply {
            heard: Some(text.into()),
            said: text.into(),
            calls: vec![call],
            ..TaskReply::default()
        },
        verdict: Verdict::WrongArguments,
        arguments: ArgumentFaults { wrong: vec![text.into()], ..ArgumentFaults::default() },
        ..ScoredTask::default()
    };
    server.task_sets.push(TaskSet::of(text.into(), 1, vec![task]));
    server
}

#[test]
fn percentiles_are_by_nearest_rank() {
    let of = |count: u32| {
        Spread::of((1..=count).rev().map(f64::from)).map(|all| [all.p50, all.p95, all.p99, all.max])
    };
    assert_eq!([of(0), of(1)], [None, Some([1.0; 4])]);
    assert_eq!([of(5), of(200)], [Some([3.0, 5.0, 5.0, 5.0]), Some([100.0, 190.0, 198.0, 200.0])]);
}

#[test]
fn figures_have_about_three_digits() {
    let figures = [0.0, 0.126, 7.0, 9.996, 54.32, 99.96, 1234.5678, 1e6].map(figure);
    assert_eq!(figures, ["0", "0.13", "7", "10.0", "54.3", "100", "1,235", "1,000,000"]);
}

#[test]
fn text_from_a_server_or_a_manifest_adds_no_markup() {
    let drawn = |text| {
        let report = Report::of(vec![server(text), server(text)]);
        [html::page(&report).unwrap(), plots::first_audio(&report).svg().unwrap()]
    };
    let markup = |text: &str| text.matches(['<', '>', '"']).count();
    // As long, so that it is laid out alike.
    let harmless = HOSTILE.replace(|character| character != '"', "x");
    for (hostile, harmless) in drawn(HOSTILE).iter().zip(drawn(&harmless)) {
        assert_eq!(markup(hostile), markup(&harmless));
        assert!(
            hostile.contains("&lt;script&gt;")
                && hostile.contains("{{ 6 * 7 }}")
                && !hostile.contains("<script")
        );
    }
    assert!(!drawn(HOSTILE)[1].contains('\u{1b}'));
}

#[test]
fn a_saved_report_draws_the_same_page_however_it_was_encoded() {
    let (report, file) = (Report::of(vec![server("Zoë")]), tempfile::NamedTempFile::new().unwrap());
    let json = format!("\u{feff}{}", serde_json::to_string_pretty(&report).unwrap());
    for bytes in
        [json.replace('\n', "\r\n").into_bytes(), json.encode_utf16().flat_map(u16::to_le_bytes).collect()]
    {
        std::fs::write(&file, bytes).unwrap();
        let read = Report::read(&[file.path().into()], &[]).unwrap();
        assert_eq!(html::page(&read).unwrap(), html::page(&report).unwrap());
    }
}

#[test]
fn a_report_from_before_tasks_still_opens() {
    let mut json = serde_json::to_value(Report::of(vec![server("old")])).unwrap();
    json["servers"][0].as_object_mut().unwrap().remove("task_sets").unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, json.to_string()).unwrap();
    let page = html::page(&Report::read(&[file.path().into()], &[]).unwrap()).unwrap();
    assert!(page.contains("Word errors") && !page.contains("Tasks"));
}

#[test]
fn capacity_asks_for_speed_and_no_trouble() {
    let mut measured = run(2, &[600.0, 1200.0], "");
    assert_eq!([measured.fault(1200.0), measured.fault(1000.0)], [None, Some("a p95 of 1,200 ms".into())]);
    let calls = measured.calls.as_mut().unwrap();
    (calls.stalled, calls.troubles.refusals) = (1, [("429".into(), 2)].into());
    measured.pace.kept = false;
    assert_eq!(measured.fault(1200.0).unwrap(), "1 stall, 2 refusals, while the harness itself fell behind");
    assert_eq!(run(2, &[], "").fault(1200.0).unwrap(), "no reply");
}
