//! The functions of the C library that the machine takes the place of, on 64-bit Linux.
//!
//! Each has the signature and the contract of the one that it replaces, so callers pass valid
//! pointers. For a thread that is not the machine's, each does what that one would.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_long, c_uint, c_void};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering::SeqCst};
use std::time::Duration;
use std::{io, mem, ptr};

use libc::{pthread_attr_t, pthread_t, timespec};

use super::{Gate, OWN_GATE, is_inside};

/// The time of day at which the machine's clock stands at zero: the start of 2026.
const EPOCH: Duration = Duration::from_secs(1_767_225_600);
/// A seed's process is ended after so much real time.
const MAX_SECONDS: c_uint = 120;
/// How often a thread looks for what nobody wakes it for.
const POLL: Duration = Duration::from_millis(1);

type Start = extern "C" fn(*mut c_void) -> *mut c_void;

/// Has a process start with the same addresses each time. It stays on the nth of our cores, where a
/// woken thread does not preempt its waker, since its threads hand over much faster that way.
pub(crate) fn prepare(command: &mut Command, core: usize) -> &mut Command {
    let before_start = move || {
        // SAFETY: these are plain system calls, as is allowed between fork and exec. A set of
        // cores is plain bits, and its size is given. A scheduler's parameters are plain numbers.
        unsafe {
            let mut cores = mem::zeroed();
            let size = size_of::<libc::cpu_set_t>();
            libc::sched_getaffinity(0, size, &mut cores);
            if let Some(own) = (0..8 * size).filter(|&n| libc::CPU_ISSET(n, &cores)).nth(core) {
                libc::CPU_ZERO(&mut cores);
                libc::CPU_SET(own, &mut cores);
                libc::sched_setaffinity(0, size, &cores);
            }
            libc::sched_setscheduler(0, libc::SCHED_BATCH, &mem::zeroed());
            match libc::personality(libc::ADDR_NO_RANDOMIZE as _) {
                -1 => Err(io::Error::last_os_error()),
                _ => Ok(()),
            }
        }
    };
    // SAFETY: the closure neither allocates nor takes a lock.
    unsafe { command.pre_exec(before_start) }
}

/// Ends the process should a thread never hand its turn on.
pub(super) fn confine() {
    // SAFETY: it takes no pointer.
    unsafe { libc::alarm(MAX_SECONDS) };
}

/// Gives a thread its turn.
pub(super) fn open(gate: Gate) {
    gate.store(1, SeqCst);
    // SAFETY: a gate is never freed.
    unsafe { kernel(libc::SYS_futex, [gate.as_ptr() as _, PRIVATE_WAKE, 1, 0, 0, 0]) };
}

/// Waits for this thread's turn.
pub(super) fn pass(gate: Gate) {
    while gate.swap(0, SeqCst) == 0 {
        // SAFETY: a gate is never freed.
        unsafe { kernel(libc::SYS_futex, [gate.as_ptr() as _, PRIVATE_WAIT, 0, 0, 0, 0]) };
    }
}

const PRIVATE_WAIT: c_long = (libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG) as _;
const PRIVATE_WAKE: c_long = (libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG) as _;

/// The C library's own function of this name, which must have the type `F`.
unsafe fn original<F>(name: &CStr, cache: &AtomicPtr<c_void>) -> F {
    // SAFETY: `F` is a pointer to a function, and the caller vouches for its signature.
    unsafe {
        if cache.load(SeqCst).is_null() {
            cache.store(libc::dlsym(libc::RTLD_NEXT, name.as_ptr()), SeqCst);
        }
        mem::transmute_copy(&cache.load(SeqCst))
    }
}

/// Makes a real system call, for whose arguments the caller vouches.
unsafe fn kernel(number: c_long, [a, b, c, d, e, f]: [c_long; 6]) -> c_long {
    static ORIGINAL: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
    // SAFETY: that is its signature.
    unsafe {
        original::<unsafe extern "C" fn(c_long, ...) -> c_long>(c"syscall", &ORIGINAL)(
            number, a, b, c, d, e, f,
        )
    }
}

/// Rust's locks, condition variables and channels all wait through this. On 64-bit Linux, its
/// variable arguments are passed as fixed ones are.
#[unsafe(no_mangle)]
unsafe extern "C" fn syscall(
    number: c_long,
    a: c_long,
    b: c_long,
    c: c_long,
    d: c_long,
    e: c_long,
    f: c_long,
) -> c_long {
    // SAFETY: the arguments are the caller's.
    unsafe {
        match number {
            libc::SYS_futex if is_inside() => futex(a as _, b as _, c as _, d as _),
            libc::SYS_getrandom if is_inside() => getrandom(a as _, b as _, 0) as _,
            _ => kernel(number, [a, b, c, d, e, f]),
        }
    }
}

/// `timeout` is looked at only for a wait.
unsafe fn futex(word: *mut u32, operation: c_int, value: u32, timeout: *const timespec) -> c_long {
    let operation = operation & !libc::FUTEX_PRIVATE_FLAG;
    if operation == libc::FUTEX_WAKE {
        return super::wake(word.addr(), value as usize) as _;
    }
    // SAFETY: a wait has a live word, and a time-out or null.
    let (now_held, timeout) =
        unsafe { (AtomicU32::from_ptr(word).load(SeqCst), timeout.as_ref().map(duration)) };
    let until = match operation {
        libc::FUTEX_WAIT => timeout.map(|timeout| super::now().saturating_add(timeout)),
        libc::FUTEX_WAIT_BITSET => timeout,
        other => panic!("the machine has no futex operation {other}"),
    };
    let error = match now_held == value {
        true if super::wait(Some(word.addr()), until.unwrap_or(Duration::MAX)) => return 0,
        true => libc::ETIMEDOUT,
        false => libc::EAGAIN,
    };
    // SAFETY: each thread has an `errno`.
    unsafe { *libc::__errno_location() = error };
    -1
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(
    clock: libc::clockid_t,
    out: &mut mem::MaybeUninit<timespec>,
) -> c_int {
    if !is_inside() {
        // SAFETY: the arguments are the caller's.
        return unsafe {
            kernel(libc::SYS_clock_gettime, [clock.into(), out.as_mut_ptr() as _, 0, 0, 0, 0])
        } as _;
    }
    let time = super::now() + if clock == libc::CLOCK_REALTIME { EPOCH } else { Duration::ZERO };
    out.write(timespec { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos().into() });
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clock_nanosleep(
    clock: libc::clockid_t,
    flags: c_int,
    time: &timespec,
    left: *mut timespec,
) -> c_int {
    if !is_inside() {
        let arguments = [clock.into(), flags.into(), ptr::from_ref(time) as _, left as _, 0, 0];
        // SAFETY: the arguments are the caller's.
        let has_failed = unsafe { kernel(libc::SYS_clock_nanosleep, arguments) } != 0;
        return io::Error::last_os_error().raw_os_error().filter(|_| has_failed).unwrap_or(0);
    }
    let since = if flags & libc::TIMER_ABSTIME == 0 { super::now() } else { Duration::ZERO };
    super::wait(None, since + duration(time));
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nanosleep(time: &timespec, left: *mut timespec) -> c_int {
    // SAFETY: the arguments are the caller's.
    -unsafe { clock_nanosleep(libc::CLOCK_MONOTONIC, 0, time, left) }.min(1)
}

#[unsafe(no_mangle)]
extern "C" fn sched_yield() -> c_int {
    if is_inside() {
        super::wait(None, super::now());
    }
    0
}

/// Threads of one worker take turns at a key index through this.
#[unsafe(no_mangle)]
extern "C" fn flock(file: c_int, operation: c_int) -> c_int {
    let polls = is_inside() && operation & libc::LOCK_NB == 0;
    let operation = if polls { operation | libc::LOCK_NB } else { operation };
    loop {
        // SAFETY: it takes no pointer.
        let result =
            unsafe { kernel(libc::SYS_flock, [file.into(), operation.into(), 0, 0, 0, 0]) };
        if result == 0 || !polls || io::Error::last_os_error().kind() != io::ErrorKind::WouldBlock {
            return result as _;
        }
        super::wait(None, super::now() + POLL);
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn getrandom(bytes: *mut u8, count: usize, flags: c_uint) -> isize {
    // SAFETY: the arguments are the caller's, and the bytes are set before a slice is made of them.
    unsafe {
        if !is_inside() || count == 0 {
            return kernel(libc::SYS_getrandom, [bytes as _, count as _, flags.into(), 0, 0, 0])
                as _;
        }
        bytes.write_bytes(0, count);
        super::fill_at_random(std::slice::from_raw_parts_mut(bytes, count));
    }
    count as _
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_create(
    id: *mut pthread_t,
    attributes: *const pthread_attr_t,
    start: Start,
    argument: *mut c_void,
) -> c_int {
    type Create =
        unsafe extern "C" fn(*mut pthread_t, *const pthread_attr_t, Start, *mut c_void) -> c_int;
    static ORIGINAL: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
    // SAFETY: that is its signature, and `run_thread` takes the box that it is given.
    unsafe {
        let create = original::<Create>(c"pthread_create", &ORIGINAL);
        if !is_inside() {
            return create(id, attributes, start, argument);
        }
        let gate = super::new_gate();
        let failure = create(
            id,
            attributes,
            run_thread,
            Box::into_raw(Box::new((gate, start, argument))).cast(),
        );
        assert_eq!(failure, 0, "a thread starts");
        super::adopt(gate, *id as usize);
    }
    0
}

/// It never returns, since the end of a thread would free memory out of turn.
extern "C" fn run_thread(boxed: *mut c_void) -> *mut c_void {
    // SAFETY: `pthread_create` has made this box, which is never freed.
    let (gate, start, argument) = unsafe { *boxed.cast::<(Gate, Start, *mut c_void)>() };
    pass(gate);
    OWN_GATE.set(Some(gate));
    start(argument);
    super::leave();
    loop {
        pass(gate);
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_join(id: pthread_t, result: *mut *mut c_void) -> c_int {
    type Join = unsafe extern "C" fn(pthread_t, *mut *mut c_void) -> c_int;
    static ORIGINAL: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
    if !is_inside() {
        // SAFETY: that is its signature, and the arguments are the caller's.
        return unsafe { original::<Join>(c"pthread_join", &ORIGINAL)(id, result) };
    }
    while super::is_running(id as usize) {
        super::wait(None, super::now() + POLL);
    }
    0
}

fn duration(time: &timespec) -> Duration {
    Duration::new(time.tv_sec.unsigned_abs(), time.tv_nsec as u32)
}
