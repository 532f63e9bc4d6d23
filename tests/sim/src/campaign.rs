//! Runs seeds side by side, and adds up what has happened in them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Mutex;
use std::time::Instant;

use crate::machine;
use crate::world::{EVENT, Event, VIOLATION};

/// One seed in ten runs twice, and must say the same each time. Beyond this one, one in a hundred.
const OFTEN_REPLAYED: u64 = 1000;
/// So many seeds must have had every kind of event between them.
const SEEDS_FOR_ALL_EVENTS: u64 = 100;
const MEMORY_DISK: &str = "/dev/shm";
/// One thread runs at a time and a process is short-lived, so one heap that only grows is fastest.
const MALLOC_TUNING: &str = "glibc.malloc.arena_max=1:glibc.malloc.tcache_count=60000:\
    glibc.malloc.top_pad=0x1000000:glibc.malloc.trim_threshold=0x40000000:\
    glibc.malloc.mmap_threshold=0x2000000:glibc.malloc.hugetlb=1";

#[derive(Default)]
struct Totals {
    seeds: u64,
    events: BTreeMap<String, u64>,
    failures: Vec<String>,
}

/// What a seed's process has printed, and why it failed if it did.
#[derive(PartialEq)]
struct Trace {
    text: String,
    failure: Option<String>,
}

pub(crate) fn replay(seed: u64) -> Result<(), String> {
    let Trace { text, failure } = play(seed, 0)?;
    print!("{text}");
    failure.map_or(Ok(()), Err)
}

pub(crate) fn run(seeds: Range<u64>, max_failures: usize) -> Result<(), String> {
    let began = Instant::now();
    let shared = Mutex::new((seeds, Totals::default()));
    let next = || {
        let (seeds, totals) = &mut *shared.lock().expect("no thread panics");
        seeds.next().filter(|_| totals.failures.len() < max_failures)
    };
    let work = |core| {
        while let Some(seed) = next() {
            let trace = check(seed, core);
            shared.lock().expect("no thread panics").1.add(seed, trace);
        }
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..cores).for_each(|core| _ = scope.spawn(move || work(core))));

    let (_, Totals { seeds, events, failures }) = shared.into_inner().expect("no thread panics");
    events.iter().for_each(|(name, count)| println!("{count:>10}  {name}"));
    println!("{seeds} seeds in {:.0?}, of which {} failed", began.elapsed(), failures.len());
    let lacking = Event::ALL.iter().find(|event| !events.contains_key(&format!("{event:?}")));
    match (failures.is_empty(), lacking) {
        (false, _) => Err("--replay SEED shows all that has happened".into()),
        (_, Some(event)) if seeds >= SEEDS_FOR_ALL_EVENTS => Err(format!("no seed had {event:?}")),
        _ => Ok(()),
    }
}

impl Totals {
    fn add(&mut self, seed: u64, trace: Result<Trace, String>) {
        let Trace { text, failure } =
            trace.unwrap_or_else(|why| Trace { text: String::new(), failure: Some(why) });
        self.seeds += 1;
        for line in text.lines().filter_map(|line| line.split_once(EVENT)) {
            *self.events.entry(line.1.split(' ').next().unwrap_or_default().into()).or_default() +=
                1;
        }
        if let Some(why) = failure {
            println!("seed {seed}: {why}");
            self.failures.push(why);
        }
    }
}

fn check(seed: u64, core: usize) -> Result<Trace, String> {
    let trace = play(seed, core)?;
    let replay_every = if seed <= OFTEN_REPLAYED { 10 } else { 100 };
    match seed.is_multiple_of(replay_every) && trace != play(seed, core)? {
        true => Err("replay: it does not go the same way twice".into()),
        false => Ok(trace),
    }
}

/// The process starts in the very same way each time, since even addresses can steer a program.
fn play(seed: u64, core: usize) -> Result<Trace, String> {
    let folder =
        tempfile::tempdir_in(MEMORY_DISK).map_err(|error| format!("{MEMORY_DISK}: {error}"))?;
    let mut command = Command::new("/proc/self/exe");
    command.arg0("frazil-sim").args(["--play", &seed.to_string()]).env_clear().current_dir(&folder);
    command.env("GLIBC_TUNABLES", MALLOC_TUNING);
    let output = machine::prepare(&mut command, core).output();
    let output =
        output.map_err(|error| format!("cannot start a process with fixed addresses: {error}"))?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    let text = text.replace(&*folder.path().to_string_lossy(), "");
    let violation = text.lines().find_map(|line| Some(line.split_once(VIOLATION)?.1.to_owned()));
    let failure =
        violation.or((!output.status.success()).then(|| format!("ended with {}", output.status)));
    Ok(Trace { text, failure })
}
