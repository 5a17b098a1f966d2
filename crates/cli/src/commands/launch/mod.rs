//! `ingle launch`.

mod agents;

use std::{
    ffi::OsString,
    fmt,
    net::{Ipv4Addr, TcpListener},
    path::PathBuf,
    process::Command,
};

use anyhow::anyhow;
use indicatif::HumanCount;

use self::agents::{Agent, Endpoint};
use super::serve::ProfileFlags;
use crate::output::note;

/// An agent's instructions and tools alone take up to half of this many tokens.
const LEAST_USEFUL_CONTEXT: usize = 32_768;

#[derive(clap::Args)]
#[command(after_help = "The server stops with the agent, whose own settings are left as they are.")]
pub struct Launch {
    /// The agent, which must be installed
    agent: Agent,
    /// A model that was trained to call tools, named as for `ingle run`
    #[arg(value_name = "MODEL")]
    name: PathBuf,
    /// Arguments for the agent
    #[arg(last = true, value_name = "ARGUMENT")]
    arguments: Vec<OsString>,
    #[command(flatten)]
    profile: ProfileFlags,
}

/// The status of an agent that has failed, and has said why. It becomes this program's.
#[derive(Debug)]
pub struct AgentStatus(pub u8);

impl fmt::Display for AgentStatus {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "The agent ended with the status {}.", self.0)
    }
}

impl Launch {
    pub fn run(self) -> anyhow::Result<()> {
        let program = self.agent.program();
        let path = which::which(program).map_err(|_| {
            anyhow!("{program} is not on the PATH. Install it, as with `npm install -g {}`.", self.agent.package())
        })?;
        let (server, served) = self.profile.server_of(&self.name)?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let endpoint = Endpoint {
            url: format!("http://{}", listener.local_addr()?),
            model: served.name.clone(),
            context: served.model.context_size().min(served.token_capacity),
            takes_images: served.model.sees(),
        };
        let context = HumanCount(endpoint.context as u64);
        note(format_args!(
            "Starting {program} on {}: {}; {context} tokens of context.",
            served.name,
            served.model.setup()
        ));
        if endpoint.context < LEAST_USEFUL_CONTEXT {
            let least = HumanCount(LEAST_USEFUL_CONTEXT as u64);
            note(format_args!(
                "An agent needs about {least} tokens or more, so its prompts may be refused as too long."
            ));
        }
        drop(served);

        let mut command = Command::new(path);
        let _settings_file = self.agent.point_at(&endpoint, &mut command)?;
        command.args(&self.arguments);
        // The terminal sends Ctrl-C to both programs, and it is meant for the agent.
        ctrlc::set_handler(|| {})?;
        let status = server.run_for(listener, move || command.status())?;
        match status.map_err(|error| anyhow!("{program} cannot be started: {error}."))?.code() {
            Some(0) => Ok(()),
            code => Err(anyhow::Error::msg(AgentStatus(code.and_then(|code| code.try_into().ok()).unwrap_or(1)))),
        }
    }
}
