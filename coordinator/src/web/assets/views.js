// Turns the server's answers into elements.

import { badge, bar, bytes, count, figure, make, moment, plural, table, time } from "./dom.js";
import { graph } from "./graph.js";

export const isActive = (query) => query.state === "queued" || query.state === "running";

const link = (id, text) => make("a", { href: `#/query/${encodeURIComponent(id)}` }, text);

export function figures({ executors, queries }) {
  const sum = (key) => executors.reduce((total, executor) => total + executor[key], 0);
  const inState = (state) => count(queries.filter((query) => query.state === state).length);
  return [
    figure("Executors", count(executors.length)),
    figure("Threads", count(sum("threads"))),
    figure("Memory in use", `${bytes(sum("reserved_bytes"))} of ${bytes(sum("memory_bytes"))}`),
    figure("Running", inState("running")),
    figure("Queued", inState("queued")),
  ];
}

export function executors(rows) {
  const memory = ({ reserved_bytes: used, memory_bytes: all }) => [`${bytes(used)} of ${bytes(all)}`, bar(used / all)];
  const columns = [
    ["id", (executor) => String(executor.id)],
    ["state", (executor) => badge(executor.state)],
    ["address", (executor) => executor.address, "code"],
    ["pid", (executor) => String(executor.pid), "number"],
    ["threads", (executor) => count(executor.threads), "number"],
    ["tasks", (executor) => count(executor.running_tasks), "number"],
    ["spill", (executor) => bytes(executor.spill_bytes), "number"],
    ["memory", memory, "number"],
  ];
  return table(columns, rows, "No executors");
}

function state(query) {
  return [badge(query.state), query.state === "running" && query.progress != null && bar(query.progress)];
}

export function queries(rows, filter) {
  const matches = (query) => `${query.state} ${query.user} ${query.sql} ${query.id}`.toLowerCase().includes(filter);
  const columns = [
    ["state", state],
    ["SQL", (query) => link(query.id, query.sql), "code.wide"],
    ["user", (query) => query.user],
    ["started", (query) => moment(query.started_at), "number"],
    ["time", (query) => time(query.elapsed_ms), "number"],
    ["rows", (query) => count(query.result_rows), "number"],
    ["scanned", (query) => bytes(query.scanned_bytes), "number"],
  ];
  return table(columns, rows.filter(matches), filter ? "No query matches" : "No queries yet");
}

export function query(report, kill) {
  const { query, totals, stages } = report;
  return [
    make(
      "div.heading",
      make("h1", "Query"),
      state(query),
      make("span.faint", `${query.id} · ${query.user} · ${moment(query.started_at)}`),
      isActive(query) && make("button.quiet", { onclick: kill }, "Kill"),
    ),
    make("pre.card", query.sql),
    report.error && make("pre.error", report.error),
    make(
      "div.figures",
      figure("Time", time(query.elapsed_ms)),
      figure("Planning", time(report.planning_ms)),
      report.queued_ms >= 1 && figure("Queued", time(report.queued_ms)),
      figure("Rows", count(query.result_rows)),
      figure("Scanned", bytes(query.scanned_bytes)),
      stages.length > 0 && [
        figure("Shuffled", bytes(totals.shuffled_bytes)),
        figure("Spilled", bytes(totals.spilled_bytes)),
        figure("Peak memory", bytes(totals.peak_memory_bytes)),
      ],
      report.retries > 0 && figure("Retries", count(report.retries)),
    ),
    stages.length > 0 && graph(stages, !isActive(query)),
  ].filter(Boolean);
}

export function result({ id, result, error }, milliseconds) {
  const details = id && link(id, "Details");
  if (error) return [make("pre.error", error), make("p.outcome", details)];
  const { columns, rows, is_cut: isCut, written_rows: written } = result;
  const outcome = (words) => make("p.outcome", `${words} in ${time(milliseconds)}`, details);
  if (columns.length === 0) return [outcome(written > 0 ? `Wrote ${plural(written, "row")}` : "Done")];
  const column = ({ name, is_number: isNumber }, place) => [
    name,
    (row) => row[place] ?? make("span.null", "NULL"),
    isNumber ? "code.number" : "code",
  ];
  return [
    outcome(`${isCut ? "The first " : ""}${plural(rows.length, "row")}`),
    make("div.card.scroll.rows", table(columns.map(column), rows, "No rows")),
  ];
}
