//! `ingle batch`.

mod requests;
mod results;

use std::path::PathBuf;

use anyhow::ensure;
use ingle_server::Order;

use self::results::Results;
use super::serve::ProfileFlags;
use crate::output::{Bars, note};

#[derive(clap::Args)]
#[command(after_help = "Each line is as in OpenAI's batches, with custom_id, url and body, or else only the body.\n\
    After an interruption, the same command goes on with the lines that have no result yet.")]
pub struct Batch {
    /// The model that answers every line, named as for `ingle run`
    #[arg(value_name = "MODEL")]
    name: PathBuf,
    /// The JSONL file of requests
    #[arg(value_name = "FILE")]
    input: PathBuf,
    /// The JSONL file of results [default: FILE, with .results.jsonl for its extension]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    profile: ProfileFlags,
}

impl Batch {
    pub fn run(self) -> anyhow::Result<()> {
        let requests = requests::read(&self.input, &self.name)?;
        let output = self.output.unwrap_or(self.input.with_extension("results.jsonl"));
        let mut results = Results::open(&output, &requests)?;
        let resumed = results.successes();
        if resumed > 0 {
            note(format_args!("{} has {resumed} of the {} results already.", output.display(), requests.len()));
        }

        let mut orders = Vec::new();
        for (index, request) in requests.iter().enumerate() {
            match &request.content {
                _ if results.has(index) => {}
                Ok((path, body)) => orders.push(Order { index, path, body: body.clone() }),
                Err(problem) => results.add_refusal(index, problem)?,
            }
        }
        if !orders.is_empty() {
            let (server, _) = self.profile.server_of(&self.name)?;
            let total = requests.len() as u64;
            let mut done = total - orders.len() as u64;
            let progress = Bars::default().requests("Answering");
            progress(done, total);
            server.answer_all(orders.into_iter(), |answer| {
                done += 1;
                progress(done, total);
                results.add_answer(&answer)
            })?;
        }

        let failures = requests.len() - results.successes();
        results.put_in_order()?;
        let output = output.display();
        ensure!(failures == 0, "{failures} of the {} requests failed. {output} has each one's error.", requests.len());
        note(format_args!("All {} results are in {output}.", requests.len()));
        Ok(())
    }
}
