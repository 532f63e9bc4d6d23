//! `frazil wait`.

use std::time::Duration;

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, Utc};
use serde_json::Value;
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::Failure;
use crate::client::{Client, ClientArgs};

/// Each look makes the worker load the table, so they get rarer.
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub(crate) struct WaitArgs {
    /// A connector that writes the table
    connector: String,

    /// The table, as namespace.table
    table: String,

    /// The time before which the table must have all rows, such as 2026-01-01T10:00:00Z; UTC unless
    /// it has a zone
    #[arg(long, value_name = "TIME", value_parser = time)]
    through: DateTime<Utc>,

    /// How long to wait, such as 30s or 2h
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = humantime::parse_duration)]
    timeout: Duration,

    #[command(flatten)]
    client: ClientArgs,
}

pub(crate) async fn run(args: WaitArgs) -> Result<(), Failure> {
    let WaitArgs { connector, table, through, timeout, client } = args;
    let deadline = Instant::now().checked_add(timeout).ok_or("--timeout is too long")?;
    let client = Client::new(client)?;
    let mut pause = FIRST_PAUSE;
    let path = ["connectors", &connector, "tables"];
    let query = [("table", &*table)];
    let mut obstacle = "the worker has not answered".to_owned();
    loop {
        // Even a time-out of zero allows one look.
        if let Ok(reply) = timeout_at(deadline + LONGEST_PAUSE, client.get(&path, &query)).await {
            match reply.and_then(|reply| check(&reply, through)) {
                Ok(()) => return Ok(()),
                Err(why) => obstacle = why,
            }
        }
        if Instant::now() >= deadline {
            return Err(format!("{table} is not complete through {through:?}: {obstacle}").into());
        }
        sleep_until(deadline.min(Instant::now() + pause)).await;
        pause = LONGEST_PAUSE.min(pause * 5 / 4);
    }
}

/// Fails unless each branch that the connector writes is complete.
fn check(reply: &Value, through: DateTime<Utc>) -> Result<(), String> {
    let branches =
        reply["tables"].as_array().filter(|all| !all.is_empty()).ok_or("the reply has no table")?;
    for watermark in branches.iter().map(|branch| &branch["watermark"]) {
        let reached = watermark["time"].as_str();
        if reached.and_then(|text| time(text).ok()) >= Some(through) {
            continue;
        }
        let state =
            reached.map_or("it has no watermark".to_owned(), |at| format!("its watermark is {at}"));
        let holder = &watermark["held_by"];
        let text = |field: &str| holder[field].as_str().unwrap_or_default();
        return Err(match &holder["partition"] {
            _ if holder.is_null() => state,
            Value::Null => format!("{state}, held by connector {}", text("connector")),
            number => format!(
                "{state}, held by topic {} partition {number} of connector {} ({})",
                text("topic"),
                text("connector"),
                text("reason")
            ),
        });
    }
    Ok(())
}

fn time(text: &str) -> Result<DateTime<Utc>, String> {
    let text = text.trim().replacen(' ', "T", 1);
    let zoned = text
        .parse()
        .ok()
        .or_else(|| Some(DateTime::parse_from_str(&text, "%FT%R%#z").ok()?.to_utc()));
    let plain = ["%FT%T%.f", "%FT%R"]
        .iter()
        .find_map(|form| NaiveDateTime::parse_from_str(&text, form).ok());
    let plain = plain.or(text.parse::<NaiveDate>().ok().map(|date| date.and_time(NaiveTime::MIN)));
    zoned
        .or(plain.map(|time| time.and_utc()))
        .ok_or_else(|| "must be a time such as 2026-01-01T10:00:00Z".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_without_a_zone_is_in_utc() {
        let forms = [
            "2026-01-02T00:00:00Z",
            "2026-01-02T05:30+05:30",
            "2026-01-02T00:00Z",
            "2026-01-02 00:00",
            "2026-01-02",
        ];
        assert_eq!(forms.map(|text| time(text).unwrap().timestamp()), [1_767_312_000; 5]);
        assert!(time("tomorrow").is_err());
    }
}
