//! One seed's run: records and faults for a while, and then calm until all is committed.

use std::fmt::Debug;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use frazil_api::internal::Journal;
use rand::{random_bool, random_range};
use tracing::Level;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

use crate::judge::trust_avro_names;
use crate::machine::{self, Process};
use crate::node::{self, Setup, nodes};
use crate::operator::Order;
use crate::outsider;
use crate::plan::{Plan, any};
use crate::services::SimJournal;
use crate::world::{self, Event, note, stamp, violate, world};

const LONGEST_STEP_MS: u64 = 60;
/// The odds of a fault at each step.
const FAULT_ODDS: f64 = 0.06;
/// Beyond the longest back-off and a stretched commit interval.
const CALM_LASTS: Duration = Duration::from_secs(120);

struct Story {
    plan: Arc<Plan>,
    setup: Setup,
    seats: Vec<Seat>,
    last_process: Process,
    /// The operators and outsiders who are at work.
    busy: Arc<AtomicUsize>,
    /// A partition that gets no records for now.
    quiet: Option<usize>,
}

/// The place of one worker.
struct Seat {
    process: Process,
    condition: Condition,
}

enum Condition {
    Running,
    Frozen { until: Duration },
    Stopping(mpsc::Receiver<Vec<String>>),
    Down { until: Duration, has_disk: bool },
}

/// A connector that fails logs an error, and nothing else does.
struct NoFailure;

impl<S: tracing::Subscriber> Layer<S> for NoFailure {
    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        if *event.metadata().level() == Level::ERROR {
            event.record(&mut |_: &_, why: &dyn Debug| {
                violate("progress", format_args!("the connector has {why:?}"))
            });
        }
    }
}

pub(crate) fn play(seed: u64) -> Result<(), String> {
    machine::start(seed);
    trust_avro_names();
    std::panic::set_hook(Box::new(|panic| violate("panic", panic.to_string().replace('\n', " "))));
    let timer: fn(&mut Writer<'_>) -> std::fmt::Result = |writer| writer.write_str(&stamp());
    let log = tracing_subscriber::fmt().with_timer(timer).with_ansi(false).with_target(false);
    log.finish().with(NoFailure).init();

    let mut story = Story::new(Plan::draw(seed));
    let calm_from = machine::now() + story.plan.faults_last();
    while machine::now() < calm_from {
        story.step();
        story.produce();
        if random_bool(FAULT_ODDS) {
            story.strike();
        }
    }
    world().bad_luck = 0.0;
    while let Some(why) = story.unfinished() {
        if machine::now() > calm_from + CALM_LASTS {
            violate("progress", why);
        }
        story.step();
    }
    println!("{} all is committed", stamp());
    // Other threads are waiting for turns that never come.
    std::process::exit(0)
}

impl Story {
    fn new(plan: Plan) -> Self {
        let journal = |_| Arc::new(SimJournal::default()) as Arc<dyn Journal>;
        let setup = Setup {
            config: plan.config(),
            journals: plan.is_cluster.then(|| std::array::from_fn(journal)),
        };
        println!("{plan:?}\n{:?}", setup.config);
        let down = |_| Seat {
            process: 0,
            condition: Condition::Down { until: Duration::ZERO, has_disk: false },
        };
        let seats = (0..plan.workers).map(down).collect();
        let plan = Arc::new(plan);
        world::create(plan.clone());
        Self { plan, setup, seats, last_process: 0, busy: Arc::default(), quiet: None }
    }

    fn step(&mut self) {
        let step = Duration::from_millis(random_range(1..LONGEST_STEP_MS));
        std::thread::sleep(step);
        for Seat { process, condition } in &mut self.seats {
            match *condition {
                Condition::Frozen { until } if machine::now() >= until => {
                    machine::freeze(*process, false)
                }
                Condition::Down { until, has_disk } if machine::now() >= until => {
                    self.last_process += 1;
                    node::start(
                        self.last_process,
                        self.setup.clone(),
                        has_disk.then_some(*process),
                    );
                    *process = self.last_process;
                }
                Condition::Stopping(ref answer) if answer.try_recv().is_ok() => {
                    node::kill(*process);
                    *condition = Condition::Down { until: within(1000), has_disk: true };
                    continue;
                }
                _ => continue,
            }
            *condition = Condition::Running;
        }

        let running = self
            .seats
            .iter()
            .filter(|seat| matches!(seat.condition, Condition::Running | Condition::Stopping(_)));
        let running: Vec<Process> = running.map(|seat| seat.process).collect();
        world().group.coordinate(self.plan.partitions, &running, step);
        world().land_late_commits();
    }

    fn produce(&mut self) {
        let (partition, mut world) = (random_range(0..self.plan.partitions), world());
        for _ in (0..random_range(0..3)).filter(|_| self.quiet != Some(partition)) {
            let message = random_bool(0.9)
                .then(|| self.plan.message(world.judge.messages.len() as u64, partition));
            world.judge.messages.extend(message.clone());
            world.topic[partition].push(message);
        }
    }

    fn strike(&mut self) {
        match random_range(0..20) {
            0..9 => self.strike_worker(),
            9 => world().group.shuffle(),
            10 => self.quiet = Some(random_range(0..=self.plan.partitions)),
            11 | 12 => self.order(),
            _ => self.meddle(),
        }
    }

    fn strike_worker(&mut self) {
        let Seat { process, condition } = &mut self.seats[random_range(0..self.plan.workers)];
        let node = nodes().iter().find(|node| node.process == *process).cloned();
        let (event, next) = match (&*condition, random_range(0..10), node) {
            (Condition::Running, 0..5, _) => {
                machine::freeze(*process, true);
                (Event::Freeze, Condition::Frozen { until: within(3000) })
            }
            (Condition::Running, 5, Some(node)) => {
                let stop = node
                    .begin(|worker| async move { worker.shut_down(Duration::from_secs(3)).await });
                (Event::Stop, Condition::Stopping(stop))
            }
            (Condition::Down { .. }, ..) => return,
            _ => {
                let has_disk = random_bool(0.7);
                node::kill(*process);
                (
                    if has_disk { Event::Crash } else { Event::LostDisk },
                    Condition::Down { until: within(1500), has_disk },
                )
            }
        };
        note(event, format_args!("p{process}"));
        *condition = next;
    }

    /// One order at most, once all tables are there, and only where one request reaches all workers.
    fn order(&mut self) {
        let mut world = world();
        let has_rows =
            |name| world.tables.get(name).is_some_and(|table| table.current_snapshot().is_some());
        if self.plan.is_cluster
            && world.judge.order.is_none()
            && self.plan.tables.iter().all(|table| has_rows(table.name))
        {
            let order = Order::draw(&world.topic);
            world.judge.order = Some(order.clone());
            self.aside(move || order.carry_out());
        }
    }

    fn meddle(&mut self) {
        let (name, mut world) = (any(&self.plan.tables).name, world());
        if !world.tables.contains_key(name) {
            return;
        }
        let hides_rollback = world.judge.has_unrecorded_rollback(name);
        match random_range(0..8) {
            0 => world.add_column(name),
            1 => world.change_spec(name),
            2 | 3 => world.roll_back(name),
            _ if hides_rollback => {}
            4 | 5 => world.expire(name),
            _ => self.aside(move || {
                let runtime = node::runtime();
                _ = runtime.block_on(outsider::compact(name));
                runtime.shutdown_background();
            }),
        }
    }

    /// Has somebody work beside the workers.
    fn aside(&mut self, work: impl FnOnce() + Send + 'static) {
        let busy = self.busy.clone();
        busy.fetch_add(1, SeqCst);
        self.last_process += 1;
        machine::spawn(self.last_process, move || {
            work();
            busy.fetch_sub(1, SeqCst);
        });
    }

    fn unfinished(&self) -> Option<String> {
        let is_settled = self.seats.iter().all(|seat| matches!(seat.condition, Condition::Running));
        match is_settled && self.busy.load(SeqCst) == 0 && world().late_commits.is_empty() {
            true => world().backlog(),
            false => Some("a worker, an operator or an outsider does not finish".into()),
        }
    }
}

/// A time in the next so many milliseconds.
fn within(longest_ms: u64) -> Duration {
    machine::now() + Duration::from_millis(random_range(0..longest_ms))
}
