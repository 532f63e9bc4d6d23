"""Protocol bugs to plant, each as the edits that make it."""

from typing import NamedTuple


class Edit(NamedTuple):
    path: str
    sound: str
    faulty: str


SINK = "sinks/iceberg/src"
TABLE = "sinks/iceberg-table/src"

BUGS: dict[str, list[Edit]] = {
    "no offset check on a retry": [
        Edit(
            f"{SINK}/committer.rs",
            "let mut checkpoint = self.committer.compare(self.hold, table)?;",
            "let mut checkpoint = match !draft.attempts.is_empty() {"
            " true => self.committer.target.place.read(table)?.unwrap_or_default(),"
            " false => self.committer.compare(self.hold, table)? };",
        ),
        Edit(
            f"{TABLE}/draft.rs", "    attempts: BTreeSet<i64>,", "    pub attempts: BTreeSet<i64>,"
        ),
    ],
    "the floor before the commit": [
        Edit(
            "host/runtime/src/stint.rs",
            'fail_point!("round.before-commit");',
            "self.claim.save_floors(ends).await?;",
        )
    ],
    "files deleted after an unknown outcome": [
        Edit(
            f"{TABLE}/draft.rs",
            'fail_point!("snapshot.after-commit");',
            "if committed.is_err() { base.storage.discard(&list.location); }",
        )
    ],
    "other workers' offsets overwritten": [
        Edit(f"{SINK}/commit.rs", "None => Ok(stored),", "None => Ok(expected.clone()),")
    ],
    "stored records taken again": [
        Edit(f"{SINK}/write/check.rs", "if seen_again.is_empty() {", "if true {")
    ],
    "a rollback not read again": [
        Edit(
            f"{SINK}/checkpoint/mod.rs",
            "Some(property) if property.stamp() > summary.stamp() =>",
            "Some(property) if false =>",
        )
    ],
    "offsets lost with expired snapshots": [
        Edit(
            f"{SINK}/checkpoint/mod.rs",
            "&& !was_dropped => Ok(property),",
            "&& !was_dropped => Ok(Checkpoint::empty(property.epoch)),",
        )
    ],
    "rows before their dead letters": [
        Edit(
            f"{SINK}/session.rs",
            "dead_letters.commit(hold, read.clone(), None).await?;",
            "_ = dead_letters.commit(hold, read.clone(), None).await;",
        )
    ],
    "a key index that misses others' commits": [
        Edit(
            f"{SINK}/upsert/index/catch_up.rs",
            "if known.is_empty() && changed.is_empty() && links.is_empty() {",
            "if known.is_empty() && links.is_empty() && !files.is_empty() {",
        )
    ],
    "a compaction that misses new deletes": [
        Edit(
            f"{TABLE}/upkeep/replace.rs",
            "Some(now) if now.signature() == then.signature() => {}",
            "Some(_) if true => {}",
        )
    ],
    "expiry that deletes shared files": [
        Edit(
            f"{TABLE}/upkeep/reach.rs",
            "strike_out(table, &needed, known, &mut files).await?;",
            "",
        )
    ],
    "a watermark that overlooks other workers": [
        Edit(
            f"{SINK}/watermark/verdict.rs",
            "(None, _) => (frontier.time(), Reason::Elsewhere),",
            "(None, _) => continue,",
        )
    ],
}
