//! Antiphon: a streaming voice assistant server that speaks OpenAI's protocols.

mod api;
mod check;
mod cloning;
mod core_groups;
mod engine;
mod flags;
mod hardware;
mod logging;
mod placement;
mod plan;
mod remote;
mod session_file;
mod voices;
mod warm_up;

use std::io::Write;
use std::process::ExitCode;

use antiphon_actors::faults::Fault;
use anyhow::{Result, ensure};
use clap::{Args, CommandFactory, Parser, Subcommand};
use tracing::Level;

use antiphon_bench::{Endpoint, bench, talk};
use antiphon_config::Config;

use crate::flags::{ModelFlags, ServerFlags};
use crate::logging::{FlushOnDrop, Log};

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve calls and OpenAI's REST routes
    Serve {
        #[command(flatten)]
        server: Box<ServerFlags>,
        /// For tests: crashes to plant, such as thinker.step
        #[arg(long, hide = true, value_delimiter = ',')]
        faults: Vec<Fault>,
        #[command(flatten)]
        models: ModelFlags,
    },
    /// Ask one spoken question, and print what was heard, what was said and how soon
    Talk {
        #[command(flatten)]
        options: talk::Options,
        #[command(flatten)]
        target: Target,
    },
    /// Load this or any OpenAI-compatible server with simulated callers and requests, and report its speed
    /// or its success at tasks
    Bench {
        #[command(flatten)]
        options: Box<bench::Options>,
        #[command(flatten)]
        target: Target,
    },
    /// Prove this machine's kernels against a plain reference, and print what was found
    Check(check::Options),
    /// Say what the models would take of a GPU's memory and how many calls would fit, from their configs alone
    Plan(plan::Options),
    /// Download or mend the models that `serve` would load with the same settings
    Pull(ModelFlags),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
#[command(next_help_heading = "The server")]
struct Target {
    /// A running server, such as http://127.0.0.1:8000; without one, the models run in this process
    #[arg(long)]
    url: Vec<String>,
    /// The server's key; with several servers, one for each in their order
    #[arg(long, env = "ANTIPHON_API_KEY", hide_env_values = true, value_delimiter = ',', value_name = "KEY")]
    api_key: Vec<String>,
    #[command(flatten)]
    models: ModelFlags,
}

impl Target {
    /// At least one.
    async fn endpoints(mut self) -> Result<Vec<Endpoint>> {
        if self.url.is_empty() {
            let config = Config { host: "127.0.0.1".into(), port: 0, ..self.models.resolve()? };
            self.url.push(format!("http://{}", api::start(config).await?.address));
        }
        let mut keys = self.api_key.iter().map(String::as_str);
        self.url.iter().map(|url| Endpoint::new(url, keys.next())).collect()
    }
}

async fn run(command: Command) -> Result<()> {
    match command {
        Command::Serve { server, faults, models } => {
            api::serve(server.over(models.resolve()?)?, &faults).await
        }
        Command::Talk { options, target } => {
            ensure!(target.url.len() <= 1, "talk takes one --url");
            let question = antiphon_bench::read_question(&options.question)?;
            talk::run(&options, &question, &target.endpoints().await?[0]).await
        }
        Command::Bench { options, target } => bench::run(*options, target.endpoints()).await,
        Command::Check(options) => check::run(options),
        Command::Plan(options) => tokio::task::spawn_blocking(move || plan::run(options)).await?,
        Command::Pull(models) => {
            let config = models.resolve()?;
            tokio::task::spawn_blocking(move || antiphon_models::pull(&config)).await?
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "antiphon", &mut script);
            Ok(std::io::stdout().write_all(&script)?)
        }
    }
}

fn main() -> std::io::Result<ExitCode> {
    antiphon_kernels::cpu::keep_host_libraries_single_threaded();
    let (Cli { command }, mut log) = (Cli::parse(), Log::open()?);
    let _flush = FlushOnDrop(log.clone());
    // A plan only pretends to load, so the log of loading would mislead.
    let level = if matches!(command, Command::Plan(_)) { Level::WARN } else { Level::INFO };
    let logging = log.subscribe(level, matches!(command, Command::Serve { .. }));
    match logging.and_then(|()| actix::System::new().block_on(run(command))) {
        Ok(()) => Ok(ExitCode::SUCCESS),
        Err(error) => log.write_all(format!("error: {error:#}\n").as_bytes()).map(|()| ExitCode::FAILURE),
    }
}
