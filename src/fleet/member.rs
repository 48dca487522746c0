//! The side of an agent's supervisor: it joins the fleet, and listens to the hub.

use std::fs::File;
use std::io::BufReader;
use std::sync::Arc;

use rustix::process::{Signal, getpid, kill_process, set_parent_process_death_signal};
use stockade_sandbox::Starting;
use stockade_services::mail::Mailbox;
use stockade_services::mail::wire::{self, Down, Up};

use crate::error::{Error, Result};

pub struct Member {
    mailbox: Arc<Mailbox>,
    hub: BufReader<File>,
}

impl Member {
    /// Says that the box of the run `run` is planned, and waits until all are.
    pub fn join(mut link: File, run: &str) -> Result<Member> {
        wire::write(&mut link, &Up::Ready { run: run.into() })?;
        let mut hub = BufReader::new(link.try_clone()?);
        match wire::read(&mut hub) {
            Some(Down::Go(seat)) => Ok(Member { mailbox: Arc::new(Mailbox::new(seat, Box::new(link))), hub }),
            _ => Err(Error::new("the fleet ended before this agent was started")),
        }
    }

    /// Once the hub says so, or is gone, the run ends as for `stockade stop`.
    pub fn listen(self, starting: &Starting) -> Result<Arc<Mailbox>> {
        let (mailbox, mut hub) = (Arc::clone(&self.mailbox), self.hub);
        starting.spawn(move || {
            while let Some(word) = wire::read(&mut hub).filter(|word| !matches!(word, Down::Stop)) {
                mailbox.hear(word);
            }
            let _ = kill_process(getpid(), Signal::TERM);
        })?;
        // That thread now answers for the hub's death, and leaves time to guard repositories and close the record.
        set_parent_process_death_signal(None)?;
        Ok(self.mailbox)
    }
}
