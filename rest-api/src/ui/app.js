// The status page. Whatever the worker sends reaches the document as text nodes, never as markup.

/**
 * @typedef {{name: string, labels: Record<string, string>, value: number}} Sample
 * @typedef {{time: number, lag?: number, behind?: number, read?: number, bytes?: number}} Reading
 * @typedef {{state: string, trace?: string, waiting_for?: string[], warnings?: string[]}} State
 * @typedef {{connector: State, tasks: State[]}} Status
 * @typedef {{connector: string, topic: ?string, partition: ?number, reason: string}} Holder
 * @typedef {{time: ?string, finalized_through: ?string, late_records: number, held_by: ?Holder}} Watermark
 * @typedef {object} Table
 * @property {string} name
 * @property {string} branch
 * @property {?{time: string, records: number}} last_commit
 * @property {?{time: string, message: string}} last_error
 * @property {?{time: string, errors: string[]}} last_upkeep
 * @property {?Record<string, number>} health
 * @property {?Watermark} [watermark]
 * @typedef {Node | string | false | null | undefined} Child
 */

const ROOT = new URL("..", import.meta.url);
const POLL_MS = 2000;
const TABLES_POLL_MS = 10_000;
const TIMEOUT_MS = 10_000;
const HISTORY_MS = 600_000;
const FIRST_TABLES = 10;
/** In the order in which connectors are listed. */
const STATES = ["failed", "waiting", "running", "paused", "stopped"];
/** @type {Record<string, string>} */
const REASONS = {
  active: "the slowest active partition",
  lagging: "still being read",
  elsewhere: "not read by this worker",
  unreachable: "its broker does not answer",
  snapshot: "initial snapshot under way",
  "no-event-time": "no event time seen yet",
};

/** @type {Map<string, Card>} */
const cards = new Map();
/** @type {number | undefined} */
let lastAnswer;

// Reading the worker

/** @param {string} path @returns {Promise<Response>} */
async function get(path) {
  // `fetch` refuses a URL with credentials. The browser sends those it has been given.
  const url = Object.assign(new URL(path, ROOT), { username: "", password: "" });
  const reply = await fetch(url, { cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (!reply.ok) throw new Error(`HTTP ${reply.status}`);
  return reply;
}

/** @param {string} text OpenMetrics @returns {Sample[]} */
function parseMetrics(text) {
  return text.split("\n").flatMap((line) => {
    const [, name, pairs = "", value] = /^(\w+)(?:\{(.*)\})? (\S+)/s.exec(line) ?? [];
    const labels = [...pairs.matchAll(/(\w+)="((?:[^"\\]|\\.)*)"/g)].map(([, key, escaped]) =>
      [key, escaped.replace(/\\(.)/g, (_, next) => (next === "n" ? "\n" : next))]);
    return name ? [{ name, labels: Object.fromEntries(labels), value: Number(value) }] : [];
  });
}

/** @param {Sample[]} samples @param {string} name @param {(a: number, b: number) => number} [fold] */
function total(samples, name, fold = (a, b) => a + b) {
  const values = samples.filter((sample) => sample.name === name).map((sample) => sample.value);
  return values.length ? values.reduce((a, b) => fold(a, b)) : undefined;
}

// Units

/** @param {number} step @param {string[]} units @returns {(value?: number) => string} */
const scaled = (step, units) => (value) => {
  if (value === undefined) return "–";
  let unit = 0;
  for (; value >= 999.5 && unit < units.length - 1; unit++) value /= step;
  return Number(value.toPrecision(3)) + units[unit];
};
const count = scaled(1000, ["", "k", "M", "G", "T"]);
const size = scaled(1024, [" B", " KiB", " MiB", " GiB", " TiB", " PiB"]);
/** @param {number} number @param {string} noun */
const some = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
/** @param {string | number} time */
const stamp = (time) => new Date(time).toISOString().slice(0, 19).replace("T", " ");
/** @param {string} time */
const age = (time) => duration(Math.max(0, Math.round((Date.now() - Date.parse(time)) / 1000)));

/** @param {number} [seconds] */
function duration(seconds) {
  if (seconds === undefined) return "–";
  const unit = durationUnit(seconds);
  return `${Number((seconds / unit).toFixed(1))} ${{ 1: "s", 60: "min", 3600: "h", 86400: "d" }[unit]}`;
}

/** @param {number} seconds */
function durationUnit(seconds) {
  return seconds >= 86400 ? 86400 : seconds >= 3600 ? 3600 : seconds >= 60 ? 60 : 1;
}

// Elements

/** @param {string} selector @param {ParentNode} [parent] */
const find = (selector, parent = document) => /** @type {HTMLElement} */ (parent.querySelector(selector));

/** @param {string} tag @param {string} className @param {...Child} children */
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  for (const child of children) if (child) node.append(child);
  return node;
}

/** @param {string} tag @param {Record<string, string | number>} attributes @param {...(Node | string)} children */
function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, String(value));
  node.append(...children);
  return node;
}

/** Leaves alone what is selected, so that it can be copied. @param {Element} parent @param {Child[]} children */
function fill(parent, children) {
  const selection = getSelection();
  if (selection?.isCollapsed === false && parent.contains(selection.anchorNode)) return;
  parent.replaceChildren(...element("div", "", ...children).childNodes);
}

/** @param {Child} text @param {string} [tone] */
const small = (text, tone = "") => text && element("small", tone, text);
/** @param {string} label @param {string} value @param {string} [tone] */
const figure = (label, value, tone = "") => element("div", "", element("dt", "", label), element("dd", tone, value));
/** @param {string} tone @param {string} label @param {string} text */
const notice = (tone, label, text) => element("p", `notice ${tone}`, element("b", "", label), element("span", "", text));

/**
 * @param {string} title
 * @param {[number, number | undefined][]} points Times and values. A missing value breaks the line.
 * @param {(value?: number) => string} format
 * @param {(value: number) => number} [unitOf] The unit in which the axis gets round numbers.
 */
function plot(title, points, format, unitOf = () => 1) {
  const [left, right, top, bottom] = [56, 264, 14, 96];
  const [end, latest] = points.at(-1) ?? [0, undefined];
  const minutes = [1, 2, 4].find((span) => end - points[0][0] <= span * 60_000) ?? HISTORY_MS / 60_000;
  const peak = Math.max(2, ...points.map(([, value]) => value ?? 0));
  const power = unitOf(peak) * 10 ** Math.floor(Math.log10(peak / unitOf(peak)));
  const ceiling = power * ([1, 2, 4, 6, 8].find((step) => step * power >= peak) ?? 10);
  /** @param {number} time */
  const x = (time) => (right - ((end - time) / (minutes * 60_000)) * (right - left)).toFixed(1);
  /** @param {number} value */
  const y = (value) => (bottom - (value / ceiling) * (bottom - top)).toFixed(1);

  const svg = shape("svg", { viewBox: "0 0 266 116", role: "img", "aria-label": `${title}: ${format(latest)}` });
  for (const part of [0, 0.5, 1]) {
    const level = y(part * ceiling);
    const anchor = ["end", "middle", "start"][part * 2];
    svg.append(
      shape("path", { class: "grid", d: `M${left},${level}H${right}` }),
      shape("text", { x: left - 6, y: level, dy: 3, "text-anchor": "end" }, format(part * ceiling)),
      shape("text", { x: x(end - part * minutes * 60_000), y: 111, "text-anchor": anchor },
        part ? `−${duration(part * minutes * 60)}` : "now"),
    );
  }
  /** @type {string[][]} */
  const runs = [[]];
  for (const [time, value] of points) {
    if (value === undefined) runs.unshift([]);
    else runs[0].push(`${x(time)},${y(value)}`);
  }
  for (const run of runs.filter((run) => run.length)) {
    const line = `M${run.join("L")}`;
    svg.append(
      shape("path", { class: "area", d: `${line}V${bottom}H${parseFloat(run[0])}Z` }),
      shape("path", { class: "line", d: `${line}h0` }),
    );
  }
  return element("figure", "", element("figcaption", "", title, element("b", "", format(latest))), svg);
}

// Tables

/** Whether no commit has followed the last error. @param {Table} table */
const isFailing = ({ last_error: error, last_commit: commit }) => !!error && !(commit && commit.time > error.time);
/** @param {Table} table */
const urgency = (table) => (isFailing(table) ? 2 : table.last_upkeep?.errors.length ? 1 : 0);

/** @param {Watermark | null | undefined} watermark @returns {Child[]} */
function watermarkCell(watermark) {
  if (!watermark) return ["–"];
  const { time, finalized_through: final, late_records: late } = watermark;
  // The year 1 stands for a watermark that was taken back.
  const known = time && !time.startsWith("0001") && time;
  const lateRows = element("span", "warn", known && " · ", some(late, "late row"));
  return [
    known ? stamp(known) : element("span", "faint", "none yet"),
    element("small", "", known && `${age(known)} behind`, late > 0 && lateRows),
    small(known && final && `final through ${stamp(final).slice(0, 16)}`),
  ];
}

/** @param {Holder | null | undefined} holder @param {string} connector @returns {Child[]} */
function holderCell(holder, connector) {
  if (!holder) return ["–"];
  const names = holder.topic === null ? [] : [`${holder.topic}, partition ${holder.partition}`];
  if (holder.connector !== connector || !names.length) names.unshift(`connector ${holder.connector}`);
  return [names.join(": "), small(REASONS[holder.reason] ?? holder.reason, holder.reason === "unreachable" ? "warn" : "")];
}

/** @param {Table} table @param {string} connector @returns {HTMLElement[]} */
function tableRows(table, connector) {
  const { last_commit: commit, last_error: error, last_upkeep: upkeep, health, watermark } = table;
  const row = element("tr", "table",
    element("td", "name", table.name, small(table.branch !== "main" && `branch ${table.branch}`)),
    element("td", "", commit ? `${age(commit.time)} ago` : "–", small(commit && some(commit.records, "row"))),
    element("td", "number", size(health?.data_bytes),
      small(health && `${some(health.data_files, "file")}, median ${size(health.median_file_bytes)}`)),
    element("td", "number", count(health?.delete_files), small(!!health?.deleted_rows && some(health.deleted_rows, "row"))),
    element("td", "number", count(health?.snapshots), small(health && some(health.manifests, "manifest"))),
    element("td", "", ...watermarkCell(watermark)),
    element("td", "", ...holderCell(watermark?.held_by, connector)));
  const remarks = upkeep?.errors.length ? [notice("warn", `Upkeep, ${age(upkeep.time)} ago`, upkeep.errors.join("\n"))] : [];
  if (error) remarks.unshift(notice(isFailing(table) ? "bad" : "faint", `Last error, ${age(error.time)} ago`, error.message));
  return [row, ...remarks.map((remark) => wideRow("remark", remark))];
}

/** @param {string} className @param {Child} content */
const wideRow = (className, content) => element("tr", className, Object.assign(element("td", "", content), { colSpan: 7 }));

// Connectors

/** One connector's part of the page, with the readings behind its plots. */
class Card {
  /** @type {Reading[]} */ readings = [];
  /** @type {Table[] | undefined} */ tables;
  state = "";
  tablesProblem = "";
  tablesDue = 0;
  showsAll = false;

  /** @param {string} name */
  constructor(name) {
    this.name = name;
    const template = /** @type {HTMLTemplateElement} */ (find("#connector"));
    this.root = /** @type {HTMLElement} */ (find("section", template.content).cloneNode(true));
    this.filter = /** @type {HTMLInputElement} */ (find("input", this.root));
    this.filter.addEventListener("input", () => this.showTables());
    find("button", this.root).addEventListener("click", () => {
      this.showsAll = !this.showsAll;
      this.showTables();
    });
  }

  /** @param {Status} status @param {Sample[]} samples This connector's. */
  show({ connector, tasks }, samples) {
    const state = connector.state === "RUNNING" && connector.waiting_for ? "waiting" : connector.state.toLowerCase();
    const tone = { running: "good", waiting: "warn", failed: "bad" }[state] ?? "faint";
    this.state = state;
    fill(find("header", this.root), [
      element("h2", "", this.name), element("span", `badge ${tone}`, state), small(some(tasks.length, "task")),
    ]);
    fill(find(".notices", this.root), [
      state === "failed" && notice("bad", "Error", connector.trace ?? ""),
      ...(connector.waiting_for ?? []).map((cause) => notice("warn", "Waiting for", cause)),
      ...(connector.warnings ?? []).map((warning) => notice("warn", "Warning", warning)),
    ]);
    /** @param {string} label @param {string} name @param {string} [tone] For a count above zero. */
    const counter = (label, name, tone) => {
      const value = total(samples, name) ?? 0;
      return figure(label, count(value), value ? tone : "");
    };
    fill(find(".figures", this.root), [
      counter("Records read", "frazil_records_read_total"),
      counter("Rows committed", "frazil_rows_committed_total"),
      counter("Commits", "frazil_commits_total"),
      counter("Commit conflicts", "frazil_commit_conflicts_total"),
      counter("Dead letters", "frazil_records_rejected_total", "warn"),
      counter("Late rows", "frazil_late_records_total", "warn"),
    ]);
    this.note({
      time: Date.now(),
      lag: total(samples, "frazil_lag_records"),
      behind: total(samples, "frazil_lag_seconds", Math.max),
      read: total(samples, "frazil_records_read_total"),
      bytes: total(samples, "frazil_read_bytes_total"),
    });
    fill(find(".plots", this.root), [
      plot("Lag, records", this.readings.map(({ time, lag }) => [time, lag]), count),
      plot("Lag, time", this.readings.map(({ time, behind }) => [time, behind]), duration, durationUnit),
      plot("Records per second", this.rates("read"), count),
      plot("Bytes per second", this.rates("bytes"), size, (peak) => 1024 ** Math.floor(Math.log2(peak) / 10)),
    ]);
    this.showTables();
    this.pollTables();
  }

  /** @param {Reading} reading */
  note(reading) {
    this.readings = [...this.readings.filter(({ time }) => time > reading.time - HISTORY_MS), reading];
  }

  /** A counter that fell was reset, and gives no rate. @param {"read" | "bytes"} key @returns {[number, number | undefined][]} */
  rates(key) {
    return this.readings.map((reading, index) => {
      const before = this.readings[index - 1];
      const rate = (((reading[key] ?? NaN) - (before?.[key] ?? NaN)) * 1000) / (reading.time - before?.time);
      return [reading.time, rate >= 0 && rate < Infinity ? rate : undefined];
    });
  }

  /** This route may wait for the catalog, so nothing else waits for it. */
  async pollTables() {
    if (Date.now() < this.tablesDue || document.hidden) return;
    this.tablesDue = Infinity;
    try {
      this.tables = (await (await get(`connectors/${encodeURIComponent(this.name)}/tables`)).json()).tables;
      this.tablesProblem = "";
    } catch (error) {
      this.tablesProblem = /** @type {Error} */ (error).message;
    }
    this.tablesDue = Date.now() + (this.tables?.length ? TABLES_POLL_MS : 0);
    this.showTables();
  }

  showTables() {
    const all = this.tables ?? [];
    const wanted = this.filter.value.trim().toLowerCase();
    const matches = all.filter(({ name }) => name.toLowerCase().includes(wanted)).sort((a, b) => urgency(b) - urgency(a));
    const shown = this.showsAll ? matches : matches.slice(0, FIRST_TABLES);
    find(".tools", this.root).hidden = all.length <= FIRST_TABLES && !wanted;
    find(".count", this.root).textContent = `${shown.length} of ${all.length} tables, those with errors first`;
    find("button", this.root).textContent = this.showsAll ? "Show fewer" : "Show all";
    find("button", this.root).hidden = matches.length <= FIRST_TABLES;
    find("thead", this.root).hidden = !shown.length;
    const nothing = all.length ? "No table matches." : this.tables ? "No tables yet." : "Loading the tables…";
    fill(find("tbody", this.root), [
      this.tablesProblem
        ? wideRow("remark", notice("warn", "Cannot refresh the tables", this.tablesProblem))
        : !shown.length && wideRow("remark faint", nothing),
      ...shown.flatMap((table) => tableRows(table, this.name)),
    ]);
  }
}

/** @param {Record<string, {status: Status}>} connectors @param {Sample[]} samples */
function show(connectors, samples) {
  for (const [name, card] of cards) {
    if (!Object.hasOwn(connectors, name)) {
      card.root.remove();
      cards.delete(name);
    }
  }
  const shown = Object.keys(connectors).sort().map((name) => {
    const card = cards.get(name) ?? new Card(name);
    cards.set(name, card);
    card.show(connectors[name].status, samples.filter(({ labels }) => labels.connector === name));
    return card;
  });
  const list = find("#connectors");
  shown.sort((a, b) => STATES.indexOf(a.state) - STATES.indexOf(b.state)).forEach(({ root }, index) => {
    // Moving a card takes the focus from its filter.
    if (list.children[index] !== root) list.insertBefore(root, list.children[index] ?? null);
  });
  /** @param {string} label @param {string} tone */
  const tally = (label, tone) => {
    const number = shown.filter(({ state }) => state === label.toLowerCase()).length;
    return figure(label, String(number), number ? tone : "faint");
  };
  fill(find("#worker"), [
    tally("Running", "good"), tally("Waiting", "warn"), tally("Failed", "bad"), tally("Paused", ""),
    figure("Resident memory", size(total(samples, "process_resident_memory_bytes"))),
    figure("Spills and key indexes", size(total(samples, "frazil_disk_used_bytes"))),
  ]);
  find("#version").textContent = samples.find(({ name }) => name === "frazil_build_info")?.labels.version ?? "";
  find("#worker").hidden = false;
  find("#empty").hidden = shown.length > 0;
}

async function poll() {
  let problem = "";
  try {
    const [connectors, metrics] = await Promise.all([get("connectors?expand=status"), get("metrics")]);
    show(await connectors.json(), parseMetrics(await metrics.text()));
    lastAnswer = Date.now();
  } catch (error) {
    const since = lastAnswer ? ` What is shown dates from ${stamp(lastAnswer)}.` : "";
    problem = `Cannot reach the worker (${/** @type {Error} */ (error).message}).${since} Trying again…`;
    for (const card of cards.values()) card.note({ time: Date.now() });
  }
  const trouble = find("#trouble");
  // Screen readers announce each change.
  if (trouble.textContent !== problem) trouble.textContent = problem;
  trouble.hidden = !problem;
  document.body.classList.toggle("stale", !!problem);
  setTimeout(poll, POLL_MS);
}

poll();
