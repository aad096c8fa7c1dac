import { byId, count, element, paragraph, since, table } from "./dom.js";
import { Plot } from "./plot.js";

/**
 * @typedef {{subject: string, cause: string, fix: string}} Problem
 * @typedef {Record<string, number>} Counts
 * @typedef {{name: string, roles: string[], ingesting: boolean, started_at: string, problems: Problem[]}} Process
 * @typedef {{
 *   name: string, kafka: boolean, max_staleness_seconds: number, views: string[], problems: Problem[], roles: Counts,
 *   processes: Process[], shards: {shard: number, position: number, lag_seconds: number | null}[],
 *   totals: Counts, rates: Counts, hit_rate: number | null,
 *   last_repair: {finished_at: string, checked: number, drifted: number, repaired: number} | null,
 *   sales: {id: string, total: number, allocated: number, started: boolean, waiting: number}[],
 * }} Status
 */

const lagPlot = new Plot(byId("lag-plot"), (seconds) => `${count(seconds)} s`);
const hitPlot = new Plot(byId("hit-plot"), (share) => `${Math.round(100 * share)}%`);

/** @param {Problem[]} problems */
export function showProblems(problems) {
  const verdict = problems.length === 0 ? "All is well" : `${problems.length} ${problems.length === 1 ? "problem" : "problems"}`;
  Object.assign(byId("verdict"), { textContent: verdict, className: problems.length === 0 ? "good" : "bad" });
  if (byId("problems").dataset.shown === JSON.stringify(problems)) return; // so that a fix can be selected and copied
  byId("problems").dataset.shown = JSON.stringify(problems);
  byId("problems").replaceChildren(
    ...problems.map(({ subject, cause, fix }) => element("li", {}, element("b", {}, `${subject}: `), cause, paragraph(`Fix: ${fix}`, "faint"))),
  );
}

/** @param {Status} status */
export function showStatus(status) {
  byId("name").textContent = status.name;
  showProblems(status.problems);
  for (const show of [showPipeline, showPlots, showShards, showDrift, showSales, showProcesses]) show(status);
  if (status.shards.length === 0) {
    for (const id of ["shards", "drift", "sales"]) byId(id).replaceChildren(paragraph("Unknown until Redis answers.", "faint wide"));
    byId("processes").append(paragraph("Until Redis answers, only this process is known, and the rates are its own.", "faint"));
  }
}

/** @param {Status} status */
function showPipeline({ kafka, roles, rates, shards }) {
  /** @param {string} name @param {number} rate @param {string} unit @param {string} [role] */
  const stage = (name, rate, unit, role) => {
    const down = role !== undefined && roles[role] === 0 && shards.length > 0;
    const title = role !== undefined && roles[role] > 1 ? `${name} × ${roles[role]}` : name;
    return element("li", { className: down ? "bad" : "" }, title, element("b", {}, down ? "down" : count(rate)), element("small", {}, unit));
  };
  byId("pipeline").replaceChildren(
    stage("MySQL", rates.transactions, "commits a second"),
    stage("Ingest", rates.rows, "rows a second", "ingest"),
    stage(kafka ? "Kafka" : "In-process log", rates.frames, "frames a second"),
    stage("Projector", rates.changes, "changes a second", "projector"),
    stage("Cache", rates.hits, "hits a second"),
    stage("API", rates.reads, `reads a second; ${count(rates.loads)} loads; ${count(rates.failed_reads)} failed`, "api"),
  );
}

/** @param {Status} status */
function showPlots({ shards, hit_rate, max_staleness_seconds }) {
  const lags = shards.map((shard) => shard.lag_seconds);
  const lag = lags.length === 0 || lags.includes(null) ? null : Math.max(...lags);
  byId("lag").textContent = lag === null ? "unknown" : `${lag.toFixed(1)} s`;
  byId("hit-rate").textContent = hit_rate === null ? "no reads" : `${(100 * hit_rate).toFixed(1)}%`;
  lagPlot.add(lag, max_staleness_seconds, true);
  hitPlot.add(hit_rate, 1);
}

/** @param {Status} status */
function showShards({ shards, max_staleness_seconds }) {
  byId("shards").replaceChildren(
    ...shards.map(({ shard, position, lag_seconds }) => {
      const className = lag_seconds !== null && lag_seconds <= max_staleness_seconds ? "good" : "bad";
      return element("li", { className, title: `At position ${position}` }, element("small", {}, `#${shard}`), lag_seconds?.toFixed(1) ?? "none");
    }),
  );
}

/** @param {Status} status */
function showDrift({ last_repair: pass, totals }) {
  byId("drift").replaceChildren(
    paragraph(pass ? `The last repair, ${since(pass.finished_at)} ago:` : "No repair has finished yet."),
    pass ? table(["Checked", "Drifted", "Repaired"], [[pass.checked, pass.drifted, pass.repaired].map(count)]) : "",
    paragraph(`Repaired in the background since the start: ${count(totals.drifted)}`, "faint"),
  );
}

/** @param {Status} status */
function showSales({ sales, rates }) {
  byId("sales").replaceChildren(
    ...sales.flatMap(({ id, total, allocated, started, waiting }) => [
      paragraph(`Sale ${id}: ${count(allocated)} of ${count(total)}${started ? "" : ", not open"}${waiting ? `, ${count(waiting)} waiting` : ""}`),
      element("progress", { max: total, value: allocated }),
    ]),
    paragraph(sales.length ? `Each second, ${count(rates.allocated)} allocated and ${count(rates.refusals)} refused` : "No sale is running.", "faint"),
  );
}

/** @param {Status} status */
function showProcesses({ processes }) {
  const rows = processes.map(({ name, roles, ingesting, started_at, problems }) => [
    name,
    roles.map((role) => (role === "ingest" && !ingesting ? "ingest (standby)" : role)).join(", "),
    since(started_at),
    problems.length ? paragraph(problems.map((problem) => problem.subject).join(", "), "bad") : "none",
  ]);
  byId("processes").replaceChildren(table(["Process", "Roles", "Up for", "Problems"], rows));
}

/** @param {{id: number, time: string, shard: number, reason: string}[]} letters @param {number} total */
export function showDeadLetters(letters, total) {
  const rows = letters.toReversed().map(({ id, time, shard, reason }) => paragraph(`${id}: shard ${shard}, ${since(time)} ago: ${reason}`));
  const summary = total || rows.length ? `${count(total)} since the start. What they touched was invalidated.` : "Every frame has been applied.";
  byId("dead-letters").replaceChildren(paragraph(summary, total ? "bad" : "faint"), ...rows);
}
