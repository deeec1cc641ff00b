//! The threads that wait for the disk on others' behalf.

use std::{
    io,
    sync::{Arc, mpsc},
    thread,
};

use parking_lot::Mutex;

use crate::disk::SectorBuffer;

const THREADS: usize = 2;

type Job = Box<dyn FnOnce(&mut SectorBuffer) + Send>;

/// Takes jobs for the threads, which end when it is dropped.
pub(crate) struct Readers(mpsc::Sender<Job>);

/// The jobs that wait for a thread.
pub(crate) struct Jobs(pub mpsc::Receiver<Job>);

impl Jobs {
    pub fn start_threads(self) -> io::Result<()> {
        let jobs = Arc::new(Mutex::new(self.0));
        for _ in 0..THREADS {
            let jobs = jobs.clone();
            thread::Builder::new().name("yizhan-read".into()).spawn(move || {
                let mut buffer = SectorBuffer::lasting();
                std::iter::from_fn(|| jobs.lock().recv().ok()).for_each(|job| job(&mut buffer));
            })?;
        }
        Ok(())
    }
}

impl Readers {
    pub fn new() -> (Self, Jobs) {
        let (sender, jobs) = mpsc::channel();
        (Self(sender), Jobs(jobs))
    }

    /// Runs a job, lending it the thread's own buffer.
    pub fn run(&self, job: impl FnOnce(&mut SectorBuffer) + Send + 'static) {
        let _ = self.0.send(Box::new(job));
    }
}
