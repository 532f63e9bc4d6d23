//! A machine that runs one thread at a time, and on which a seed picks the next.
//!
//! The threads are real ones. [`system`] takes the place of the C library's ways to wait, to tell
//! the time and to get random bytes, and a thread that would wait hands the turn to another instead.
//! Time moves on when all are waiting.

mod system;

use std::cell::Cell;
use std::sync::atomic::AtomicU32;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

pub(crate) use self::system::prepare;

/// Threads that are frozen or killed together. A new thread belongs to the process of its parent.
pub(crate) type Process = usize;

/// The process of the thread that [starts](start) the machine. It runs only when no other can, so
/// it never finds one in the middle of a step.
const DIRECTOR: Process = 0;
/// Even a loop that only looks at the clock must get somewhere.
const TICK: Duration = Duration::from_micros(1);
/// How often a thread that wakes another lets the seed choose who goes on.
const PREEMPTION: f64 = 0.3;

static MACHINE: Mutex<Option<Machine>> = Mutex::new(None);

thread_local! {
    /// Set in the threads of the machine.
    static OWN_GATE: Cell<Option<Gate>> = const { Cell::new(None) };
}

/// A thread waits at its gate for its turn. The address also stands for the thread.
type Gate = &'static AtomicU32;

struct Machine {
    now: Duration,
    random: SmallRng,
    threads: Vec<Thread>,
    frozen: Vec<Process>,
}

struct Thread {
    gate: Gate,
    process: Process,
    /// The C library's name for it.
    id: usize,
    /// The address that it waits to be woken at, if any.
    awaits: Option<usize>,
    /// It can go on from this time.
    until: Duration,
}

/// Makes the calling thread the machine's first.
pub(crate) fn start(seed: u64) {
    system::confine();
    let thread =
        Thread { gate: new_gate(), process: DIRECTOR, id: 0, awaits: None, until: Duration::ZERO };
    let gate = thread.gate;
    let random = SmallRng::seed_from_u64(seed);
    *lock() = Some(Machine {
        now: Duration::from_secs(1),
        random,
        threads: vec![thread],
        frozen: Vec::new(),
    });
    OWN_GATE.set(Some(gate));
}

/// The time since the machine was started, give or take.
pub(crate) fn now() -> Duration {
    with(|machine| {
        machine.now += TICK;
        machine.now
    })
}

/// Starts the first thread of a process.
pub(crate) fn spawn(process: Process, work: impl FnOnce() + Send + 'static) {
    let thread = std::thread::Builder::new().stack_size(16 << 20);
    thread.spawn(work).expect("a thread starts");
    with(|machine| machine.threads.last_mut().expect("it is there").process = process);
}

/// Stops or resumes the threads of a process.
pub(crate) fn freeze(process: Process, is_frozen: bool) {
    with(|machine| {
        machine.frozen.retain(|&other| other != process);
        machine.frozen.extend(is_frozen.then_some(process));
    });
}

/// Stops them for good, where they are. Nothing of theirs is dropped.
pub(crate) fn kill(process: Process) {
    with(|machine| machine.threads.retain(|thread| thread.process != process));
}

/// The process of the calling thread.
pub(crate) fn own_process() -> Process {
    with(|machine| machine.own().process)
}

fn is_inside() -> bool {
    OWN_GATE.get().is_some()
}

fn new_gate() -> Gate {
    Box::leak(Box::default())
}

/// Takes in a thread that is waiting at its gate.
fn adopt(gate: Gate, id: usize) {
    with(|machine| {
        let process = machine.own().process;
        machine.threads.push(Thread { gate, process, id, awaits: None, until: Duration::ZERO });
    });
}

fn is_running(id: usize) -> bool {
    with(|machine| machine.threads.iter().any(|thread| thread.id == id))
}

/// Lets others run until this thread is woken at `address`, or until the time. Tells if it was woken.
fn wait(address: Option<usize>, until: Duration) -> bool {
    let (own, next) = with(|machine| {
        let thread = machine.own();
        (thread.awaits, thread.until) = (address, until);
        (thread.gate, machine.pick())
    });
    if !std::ptr::eq(own, next) {
        system::open(next);
        system::pass(own);
    }
    with(|machine| machine.own().awaits.take().is_none())
}

/// Wakes up to `count` of the threads that wait at an address, and says how many.
fn wake(address: usize, count: usize) -> usize {
    let (woken, yields) = with(|machine| {
        let waiting = machine.threads.iter_mut().filter(|thread| thread.awaits == Some(address));
        let woken = waiting
            .take(count)
            .map(|thread| (thread.awaits, thread.until) = (None, Duration::ZERO))
            .count();
        (woken, machine.own().process != DIRECTOR && machine.random.random_bool(PREEMPTION))
    });
    if yields {
        wait(None, Duration::ZERO);
    }
    woken
}

/// Hands the turn on for the last time.
fn leave() {
    let id = with(|machine| machine.own().id);
    system::open(with(|machine| {
        machine.threads.retain(|thread| thread.id != id);
        machine.pick()
    }));
}

fn fill_at_random(bytes: &mut [u8]) {
    with(|machine| machine.random.fill(bytes));
}

impl Machine {
    fn own(&mut self) -> &mut Thread {
        let gate = OWN_GATE.get().expect("only its own threads use the machine");
        self.threads.iter_mut().find(|thread| std::ptr::eq(thread.gate, gate)).expect("it is alive")
    }

    fn pick(&mut self) -> Gate {
        let Self { now, random, threads, frozen } = self;
        let thawed = || threads.iter().filter(|thread| !frozen.contains(&thread.process));
        *now = thawed().map(|thread| thread.until).min().expect("the director is there").max(*now);
        let ready = || thawed().filter(|thread| thread.until <= *now && thread.process != DIRECTOR);
        match ready().count() {
            0 => threads[0].gate,
            count => ready().nth(random.random_range(0..count)).expect("it was counted").gate,
        }
    }
}

/// Only the thread whose turn it is takes the lock, so none ever waits for it.
fn lock() -> MutexGuard<'static, Option<Machine>> {
    MACHINE.lock().expect("a panic ends the process")
}

fn with<T>(work: impl FnOnce(&mut Machine) -> T) -> T {
    work(lock().as_mut().expect("the machine has been started"))
}
