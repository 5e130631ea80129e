//! Asking for a capture, a trace or a hash.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use verbsim_api::Result;

use super::world::World;
use super::{Fabric, FabricBuilder, Mode};
use crate::record::{Files, Output, Process, Recorder, Sink};

#[derive(Clone, Debug, Default)]
pub(super) struct Recording {
    pcap: Option<PathBuf>,
    trace: Option<PathBuf>,
    hashes: bool,
}

impl FabricBuilder {
    /// Captures every packet in a pcapng file, which [`build`](Self::build) makes or empties.
    pub fn pcap(mut self, path: impl Into<PathBuf>) -> Self {
        self.recording.pcap = Some(path.into());
        self
    }

    /// Writes a timeline for Perfetto to a file, which [`build`](Self::build) makes or empties.
    pub fn trace(mut self, path: impl Into<PathBuf>) -> Self {
        self.recording.trace = Some(path.into());
        self
    }

    /// Whether to keep [`Fabric::trace_hash`]. By default it is not kept.
    pub fn trace_hash(mut self, hashes: bool) -> Self {
        self.recording.hashes = hashes;
        self
    }
}

impl Fabric {
    /// A hash of all that has happened so far, with its times and payloads, if the builder was
    /// asked for one. Within a release, a seeded run gives the same in every process and build.
    pub fn trace_hash(&self) -> Option<u64> {
        self.shared.with(|world| world.recorder.as_mut()?.hash())
    }

    /// Closes the capture and the trace, and says whether all of them was written. They are valid
    /// without this call, but an error is then only printed, when the fabric is dropped.
    pub fn finish_recording(&self) -> Result<()> {
        self.shared.with(|world| world.recorder.as_mut().map_or(Ok(()), |it| it.finish()))
    }

    pub(super) fn start_recording(&self, settings: &FabricBuilder) -> Result<()> {
        let Recording { pcap, trace, hashes } = &settings.recording;
        let outputs = Output::open_both([pcap.as_deref(), trace.as_deref()])?;
        let epoch = match settings.mode {
            Mode::Seeded => Duration::ZERO,
            Mode::Threaded => SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
        };
        let has_files = outputs.iter().any(Option::is_some);
        let sink = has_files.then(|| Files::begin(outputs, epoch)).transpose()?;
        if has_files || *hashes {
            let sink = sink.map(|files| Box::new(files) as Box<dyn Sink>);
            let recorder = Recorder::new(sink, *hashes, Process::default());
            self.shared.with(|world| world.start_recording(recorder));
        }
        Ok(())
    }
}

impl World {
    pub fn start_recording(&mut self, recorder: Recorder) {
        self.io.journal = recorder.keeps_timeline().then(Vec::new);
        self.io.is_recorded = true;
        self.recorder = Some(Box::new(recorder));
    }
}
