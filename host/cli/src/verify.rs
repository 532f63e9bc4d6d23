//! `frazil verify`. The worker does the work, since it has the connector's plugins and secrets.

use std::fmt::Write as _;
use std::io::{IsTerminal, Write as _};
use std::process::ExitCode;

use serde_json::{Value, json};

use crate::client::{Client, ClientArgs};

const BAR_WIDTH: u64 = 30;
/// Goes to the start of the terminal's line, and clears it.
const CLEAR_LINE: &str = "\r\x1b[K";

#[derive(clap::Args)]
pub(crate) struct VerifyArgs {
    /// The connector whose tables are to be compared with its topics
    connector: String,

    /// Prints the report as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    client: ClientArgs,
}

pub(crate) async fn run(VerifyArgs { connector, json, client }: VerifyArgs) -> ExitCode {
    let report = ask(&connector, client).await.unwrap_or_else(|error| {
        json!({"connector": connector, "verdict": "unknown", "findings": [], "error": error})
    });
    // A reader that has left changes nothing about the verdict.
    let _ = match (json, report["error"].as_str()) {
        (true, _) => writeln!(std::io::stdout(), "{report:#}"),
        (false, Some(error)) => {
            writeln!(std::io::stderr(), "error: cannot verify {connector}: {}", printable(error))
        }
        (false, None) => write!(std::io::stdout(), "{}", in_words(&report)),
    };
    ExitCode::from(match report["verdict"].as_str() {
        Some("equal") => 0,
        Some("different") => 1,
        _ => 2,
    })
}

async fn ask(connector: &str, client: ClientArgs) -> Result<Value, String> {
    let mut report = None;
    let has_bar = std::io::stderr().is_terminal();
    let show = |text: &str| _ = has_bar.then(|| write!(std::io::stderr(), "{CLEAR_LINE}{text}"));
    let take = |line: Value| match line.get("verdict") {
        Some(_) => report = Some(line),
        None => show(&bar(&line)),
    };
    let followed = Client::new(client)?.follow(&["connectors", connector, "verify"], take).await;
    show("");
    followed.and(report.ok_or_else(|| "the worker's reply ended without a verdict".to_owned()))
}

fn bar(progress: &Value) -> String {
    let [done, total] = ["done", "total"].map(|name| progress[name].as_u64().unwrap_or_default());
    let step = printable(progress["step"].as_str().unwrap_or_default());
    match done.min(total).saturating_mul(BAR_WIDTH).checked_div(total) {
        Some(filled) => {
            let filled = "#".repeat(filled as usize);
            let width = BAR_WIDTH as usize;
            format!("[{filled:<width$}] {step}: {done} of {total}")
        }
        None => step,
    }
}

fn in_words(report: &Value) -> String {
    let text = |value: &Value| printable(value.as_str().unwrap_or_default());
    let verdict = |of: &Value| text(&of["verdict"]).replace("unknown", "could not tell");
    let mut words = String::new();
    for finding in report["findings"].as_array().into_iter().flatten() {
        let counts = finding["counts"].as_object().into_iter().flatten();
        let counts = counts
            .filter(|(_, count)| **count != 0)
            .map(|(name, count)| format!(", {count} {name}"));
        let _ = writeln!(
            words,
            "{}: {}{}",
            text(&finding["name"]),
            verdict(finding),
            counts.collect::<String>()
        );
        for (list, label) in
            [("differences", "different"), ("unchecked", "not checked"), ("examples", "such as")]
        {
            for line in finding[list].as_array().into_iter().flatten() {
                let _ = writeln!(words, "  {label}: {}", text(line));
            }
        }
    }
    words + &format!("connector {}: {}\n", text(&report["connector"]), verdict(report))
}

/// A reason can quote names from a record, which must not steer the terminal.
fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}
