use frazil_api::Distribution;
use frazil_api::ErrorKind::{Reread, Retry};

use super::*;

fn to(table: &str, branch: Option<&str>) -> Option<Route> {
    let mut route = Route::to(table);
    route.branch = branch.map(Into::into);
    Some(route)
}

#[test]
fn a_transform_chooses_table_and_branch_and_a_crash_between_them_loses_nothing() {
    let lake = Lake::new();
    let read = |owner: &mut Owner<'_>| {
        owner.route(0..2, to("a.one", None)).route(2..4, to("a.one", Some("audit")));
        owner.route(4..6, to("a.one", None)).route(6..7, to("b.two", None));
    };
    let mut owner = lake.claim("", 0);
    read(&mut owner);
    // The branch commits first, and is the one to fail, so `main` gets ahead of it.
    *lake.catalog.fates.lock() = vec![Fate::Fail];
    assert_eq!(owner.commit(), Err(Retry));
    assert!(owner.session.can_go_on());
    drop(owner);

    let mut owner = lake.claim("", 0);
    read(&mut owner);
    owner.commit().unwrap();
    let rows = ["a.one", "a.one@audit", "b.two"].map(|name| lake.rows(name));
    assert_eq!(rows, [vec![0, 1, 4, 5], vec![2, 3], vec![6]]);
}

#[test]
fn a_quiet_table_pulls_nothing_back_and_the_busiest_is_the_witness() {
    let lake = Lake::new();
    let mut owner = lake.claim("", 0);
    owner.route(0..2, to("a.one", None)).commit().unwrap();
    owner.route(2..9, to("a.two", None)).commit().unwrap();

    let owner = lake.claim("", 0);
    assert_eq!((owner.progress().replay_from, owner.progress().highest), (None, Some(9)));
    assert_eq!(owner.session.witness(&owner.partition).unwrap(), "a.two@main");
}

#[test]
fn a_rollback_of_a_table_that_this_worker_had_not_met_is_replayed() {
    let mut lake = Lake::new();
    let mut owner = lake.claim("", 0);
    owner.route(0..2, to("a.one", None)).commit().unwrap();
    owner.route(2..5, to("a.one", None)).commit().unwrap();
    drop(owner);
    lake.roll_back("a.one", 1);

    let state = Arc::new(MemoryState::default());
    let memory = MemoryBudget::new(1 << 30);
    let runtime = lake.runtime.handle().clone();
    lake.context = Context::new("c", lake.context.data_dir(), state, memory, runtime);
    assert_eq!(lake.claim("", 0).route(5..6, to("a.one", None)).commit(), Err(Reread));
    assert_eq!(
        (lake.rows("a.one"), lake.claim("", 0).progress().replay_from),
        (vec![0, 1], Some(2))
    );
}

#[test]
fn a_transform_chooses_the_distribution_and_the_parallelism() {
    let lake = Lake::new();
    let mut owner = lake.claim("", 0);
    let cases = [
        ("a.one", Distribution::Forward, 0),
        ("a.two", Distribution::Hash, 2),
        ("a.three", Distribution::Hash, 0),
    ];
    for (start, (table, distribution, parallelism)) in (0..).step_by(100).zip(cases) {
        let mut route = Route::to(table);
        (route.distribution, route.parallelism) =
            (Some(distribution), std::num::NonZeroUsize::new(parallelism));
        owner.route(start..start + 100, Some(route));
    }
    owner.commit().unwrap();

    let files = cases.map(|(name, ..)| {
        assert_eq!(lake.rows(name).len(), 100);
        let table = lake.table(name);
        table.head("main").unwrap().summary().additional_properties["added-data-files"].clone()
    });
    assert_eq!(files, ["1", "2", "3"]);
}
