//! What a running job reports. The runner prints nothing; whoever listens does.

use tokio::sync::mpsc;

use crate::results::Record;

pub enum Event {
    /// Slow work before a trial, such as an image build, has begun.
    Preparing(String),
    Warning(String),
    /// A trial, named by its folder, has moved on to a phase.
    Phase {
        trial: String,
        phase: &'static str,
    },
    /// An infrastructure fault ended a trial, and it will run again.
    Retrying {
        trial: String,
        cause: String,
    },
    Finished(Box<Record>),
}

/// Sends events to a listener that may have gone.
#[derive(Clone)]
pub struct Events(mpsc::UnboundedSender<Event>);

impl Events {
    pub fn channel() -> (Self, mpsc::UnboundedReceiver<Event>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self(sender), receiver)
    }

    pub fn send(&self, event: Event) {
        drop(self.0.send(event));
    }
}
