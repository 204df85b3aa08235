//! The order of the measurements. Servers take turns at each one, so that a machine's drift touches them alike.

use std::time::Duration;

use anyhow::{Result, anyhow};

use super::capacity::Search;
use super::load::Load;
use super::manifest::Clip;
use super::options::Options;
use super::progress::Progress;
use super::questions::{self, Question};
use super::report::{Capacity, Measurement, Report, Results, Stage, lines, ms};
use super::routes::Server;
use super::tasks::{self, Folder};
use super::{run, stages, turn_taking, words};
use crate::Endpoint;
use crate::RANDOM_WEIGHTS;
use crate::endpoint::Transport;

/// Ctrl-C ends it early, with what has been measured.
pub async fn conduct(
    options: &Options,
    endpoints: Vec<Endpoint>,
    mut questions: Vec<Question>,
    clips: &[Clip],
    mut folders: Vec<Folder>,
) -> Result<Report> {
    let transports = &options.lines.transport;
    let (mut subjects, compared) = (Vec::new(), endpoints.len() * transports.len() > 1);
    let pairs =
        endpoints.iter().enumerate().flat_map(|server| transports.iter().map(move |&it| (server, it)));
    for ((index, endpoint), transport) in pairs {
        let mut name = options.output.name.get(index).map_or(endpoint.address(), String::as_str).to_owned();
        if transports[..] != [Transport::WebSocket] {
            name += &format!(" over {}", transport.name());
        }
        let mut endpoint = endpoint.clone();
        endpoint.dialling = options.dialling(transport);
        let server = Server::meet(endpoint, options).await?;
        let results = Results {
            models: server.models.clone(),
            random_weights: server.models.iter().any(|model| model.contains(RANDOM_WEIGHTS)),
            workload: if options.has_callers() { options.workload() } else { String::new() },
            ..Results::of(name)
        };
        let label = if compared { format!("{}: ", results.name) } else { String::new() };
        let subject = Subject { server, options, label, progress: Progress::default(), results };
        if subject.results.random_weights {
            subject.say(lines::RANDOM_WEIGHTS);
        }
        subjects.push(subject);
    }
    if questions.is_empty()
        && (options.has_callers() || options.stages || options.rest.iter().any(|route| route.uploads()))
    {
        questions = questions::spoken_by(&subjects[0].server).await?;
    }
    if transports.contains(&Transport::WebRtc) {
        questions.iter_mut().try_for_each(Question::encode_opus)?;
    }
    if options.content.speak {
        let first = &subjects[0];
        first.showing("speaking the tasks", tasks::speak(&mut folders, &first.server)).await?;
    }
    let loads = Load::all(options, &questions)?;
    tokio::select! {
        () = measure_all(&mut subjects, options, &questions, &loads, clips, &folders) => {}
        Ok(()) = tokio::signal::ctrl_c() => {
            subjects.iter_mut().for_each(|subject| subject.fail("the rest", &anyhow!("stopped by Ctrl-C")));
        }
    }
    Ok(Report::of(subjects.into_iter().map(|subject| subject.results).collect()))
}

async fn measure_all(
    subjects: &mut [Subject<'_>],
    options: &Options,
    questions: &[Question],
    loads: &[Load],
    clips: &[Clip],
    folders: &[Folder],
) {
    for streams in options.streams() {
        for subject in &mut *subjects {
            subject.decode(streams).await;
        }
    }
    for stage in [Stage::Transcription, Stage::Prefill, Stage::Speech].into_iter().filter(|_| options.stages)
    {
        for subject in &mut *subjects {
            subject.time(stage, questions).await;
        }
    }
    for callers in each_or_none(options.callers()) {
        for load in each_or_none(loads).into_iter().filter(|load| callers.is_some() || load.is_some()) {
            for subject in &mut *subjects {
                subject.run(questions, callers, load).await;
            }
        }
    }
    for folder in folders {
        for subject in &mut *subjects {
            subject.attempt(folder).await;
        }
    }
    for subject in subjects {
        if let Some(limit) = options.capacity {
            subject.find_capacity(questions, limit).await;
        }
        if options.turn_taking {
            subject.score_turn_taking(questions).await;
        }
        if !clips.is_empty() {
            subject.score(clips).await;
        }
        let (dealt, had) = (subject.server.dealt.get(), questions.len());
        if dealt > had {
            subject.fail("--distinct", &anyhow!("{dealt} questions were asked, and there are only {had}"));
        }
    }
}

fn each_or_none<T>(items: impl IntoIterator<Item = T>) -> Vec<Option<T>> {
    let items: Vec<_> = items.into_iter().map(Some).collect();
    if items.is_empty() { vec![None] } else { items }
}

/// A server, and what is known of it so far.
struct Subject<'a> {
    server: Server<'a>,
    options: &'a Options,
    /// What its lines start with.
    label: String,
    progress: Progress,
    results: Results,
}

impl Subject<'_> {
    fn say(&self, line: &str) {
        lines::print(&format!("{}{line}", self.label));
    }

    fn fail(&mut self, part: &str, error: &anyhow::Error) {
        self.results.failures.push(format!("{part}: {error:#}"));
    }

    async fn showing<T>(&self, title: &str, work: impl Future<Output = T>) -> T {
        self.progress.during(&format!("{}{title}", self.label), work).await
    }

    async fn decode(&mut self, streams: u32) {
        let title = format!("decoding {streams} at once");
        match self.showing(&title, stages::decoding(&self.server, streams)).await {
            Ok(decoding) => {
                self.say(&lines::decoding(&decoding));
                self.results.decoding.push(decoding);
            }
            Err(error) => self.fail(&title, &error),
        }
    }

    async fn time(&mut self, stage: Stage, questions: &[Question]) {
        match self.showing(stage.name(), stages::time(&self.server, stage, questions)).await {
            Ok(timing) => {
                self.say(&lines::stage(&timing));
                self.results.stages.push(timing);
            }
            Err(error) => self.fail(stage.name(), &error),
        }
    }

    async fn run(
        &mut self,
        questions: &[Question],
        callers: Option<u32>,
        load: Option<&Load>,
    ) -> &Measurement {
        let title = Measurement::title_of(callers, load.map(Load::empty_record).as_ref());
        let measure = run::measure(&self.server, self.options, questions, (callers, load), &self.progress);
        let measurement = self.showing(&title, measure).await;
        lines::run(&measurement).for_each(|line| self.say(&line));
        self.results.runs.push(measurement);
        &self.results.runs[self.results.runs.len() - 1]
    }

    async fn find_capacity(&mut self, questions: &[Question], limit: Duration) {
        let (mut search, mut obstacle) = (Search::up_to(self.options.habits.most_callers), None);
        while let Some(callers) = search.next() {
            let fault = self.run(questions, Some(callers), None).await.fault(ms(limit));
            search.note(callers, fault.is_none());
            obstacle = fault.or(obstacle);
        }
        self.results.runs.sort_by_key(|run| run.calls.as_ref().map(|calls| calls.callers));
        let capacity =
            Capacity { limit_ms: ms(limit), callers: search.carried, too_many: search.too_many, obstacle };
        self.say(&format!("capacity: {}", lines::capacity(&capacity)));
        self.results.capacity = Some(capacity);
    }

    async fn attempt(&mut self, folder: &Folder) {
        let score = tasks::score(&self.server, folder, self.options, &self.progress);
        let set = self.showing(&folder.name, score).await;
        self.say(&lines::tasks(&set));
        self.results.task_sets.push(set);
    }

    async fn score_turn_taking(&mut self, questions: &[Question]) {
        let score = turn_taking::score(&self.server, questions, self.options, &self.progress);
        match self.showing("turn-taking", score).await {
            Ok(scores) => self.results.turn_taking = scores,
            Err(error) => self.fail("turn-taking", &error),
        }
    }

    async fn score(&mut self, clips: &[Clip]) {
        match self
            .showing("word errors", words::score(&self.server, clips, self.options, &self.progress))
            .await
        {
            Ok(clips) => {
                self.results.set_clips(clips);
                self.results.word_errors.first().inspect(|all| self.say(&lines::word_errors(all)));
            }
            Err(error) => self.fail("word errors", &error),
        }
    }
}
