"use strict";
// Pages through the embedded runs. Users' text enters the page only as text nodes.

const PAGE_SIZE = 50;
// Also the order of "Worst first".
const LABELS = [
  "regressed", "fault", "error", "timeout", "missed", "flaky", "breach",
  "fixed", "new", "edited", "contended", "unscored", "passed",
];
const ORDERS = {
  worst: (a, b) => a.rank - b.rank || a.stateRank - b.stateRank || a.index - b.index,
  name: (a, b) => (a.name < b.name ? -1 : 1),
  slowest: (a, b) => (b.ms ?? -1) - (a.ms ?? -1),
  costliest: (a, b) => (b.cost ?? -1) - (a.cost ?? -1),
};

const byId = (id) => document.getElementById(id);
const isSuite = byId("runs").dataset.of === "suite";
const isObject = (value) => value instanceof Object && !Array.isArray(value);
const count = (number) => number.toLocaleString("en");

function visible(text) {
  const spell = (found) => "\\u" + found.charCodeAt(0).toString(16).padStart(4, "0");
  return text.replace(/(?![\t\n])[\p{Cc}\p{Bidi_Control}]/gu, spell);
}

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children.filter(Boolean).map((c) => (typeof c === "string" ? visible(c) : c)));
  return made;
}

// Keeps a number as it was written, where the browser can: doubles lose long ids.
function exactly(key, value, context) {
  const differs = typeof value === "number" && context && context.source !== String(value);
  return differs && JSON.rawJSON ? JSON.rawJSON(context.source) : value;
}

function parseSide(side) {
  if (!side) return null;
  const [state, error, output, rows] = side;
  const scores = rows.map(([key, passed, isLimit, expected, actual, reason, value]) => (
    { key, passed, isLimit, expected, actual, reason, value }
  ));
  return { state, error, output, scores };
}

function parseRun(line, reviver) {
  const [name, marks, ms, tokens, cost, input, expected, tags, rubric, now, before] =
    JSON.parse(line, reviver);
  return {
    name, marks, ms, tokens, cost, input, expected, tags, rubric,
    now: parseSide(now), before: parseSide(before),
  };
}

function indexRun(line, index) {
  const { name, marks, ms, tokens, cost, now } = parseRun(line);
  const failed = now.scores.filter((score) => score.passed === false);
  const labels = [now.state, ...marks, ...(failed.some((s) => s.isLimit) ? ["breach"] : [])];
  const ranks = labels.map((label) => LABELS.indexOf(label));
  const missed = failed.map((score) => score.key);
  return {
    line, index, name, ms, tokens, cost, labels, missed,
    rank: Math.min(...ranks), stateRank: ranks[0],
  };
}

const inline = (value) => JSON.stringify(value) ?? "";
const plain = (value) => (typeof value === "string" ? value : inline(value));

function pretty(value) {
  if (typeof value === "string") return value;
  return inline(value).length <= 48 ? inline(value) : JSON.stringify(value, null, 2);
}

function duration(ms) {
  return ms < 999.5 ? `${+ms.toPrecision(3)} ms` : `${+(ms / 1000).toPrecision(3)} s`;
}

function usage(run) {
  const cost = run.cost === null ? isSuite && "unpriced" : `$${+run.cost.toPrecision(3)}`;
  const tokens = run.tokens !== null && `${count(run.tokens)} tokens`;
  return [run.ms !== null && duration(run.ms), tokens, cost].filter(Boolean).join(" · ");
}

function gist({ now, input }) {
  if (now.error) return now.error.split("\n")[0];
  const miss = now.scores.find((score) => score.passed === false && !score.isLimit);
  if (miss?.expected === null && miss.reason) return `${miss.key}: ${miss.reason}`;
  if (miss) return `${miss.key}: expected ${inline(miss.expected)}, got ${inline(miss.actual)}`;
  if (isSuite) return `composite ${Number(inline(now.output?.composite ?? 0)).toFixed(3)}`;
  return isObject(input) ? Object.values(input).map(plain).join(" · ") : plain(input ?? "");
}

// Nested objects as dot paths, as expectations name them. A matcher stays whole.
function flatten(object, prefix = "") {
  return Object.entries(object).flatMap(([key, value]) => {
    const keys = isObject(value) ? Object.keys(value) : [];
    const descend = keys.length && !keys[0].startsWith("$");
    return descend ? flatten(value, `${prefix}${key}.`) : [[prefix + key, value]];
  });
}

function valueView(value, side) {
  if (value === null || value === undefined) return element("p", "note", "none");
  if (!isObject(value)) return element("pre", "", pretty(value));
  const missed = side?.scores.filter((score) => score.passed === false) ?? [];
  const tone = (path) => (missed.some(({ key }) => `${path}.`.startsWith(`${key}.`)) ? "bad" : "");
  return element("dl", "", ...flatten(value).map(([path, item]) => element("div", "",
    element("dt", "", path),
    element("dd", tone(path), pretty(item) || '""'),
  )));
}

function pane(title, ...content) {
  return element("div", "pane", element("h3", "", title), ...content);
}

function sidePane(title, side, value = side.output) {
  const error = side.error && element("pre", "bad", side.error);
  return pane(title, error, !(error && value == null) && valueView(value, side));
}

function commitsView(side) {
  const commits = side.output?.commits;
  if (!commits?.length) return valueView(null);
  return element("pre", "", commits.map(plain).join("\n"));
}

function panes({ input, expected, rubric, now, before }) {
  if (isSuite) {
    const graded = ({ output }) => output && { composite: output.composite, ...output.metrics };
    return [
      pane("Cell", valueView(input)),
      pane("Commits", commitsView(now)),
      sidePane("Metrics", now, graded(now)),
      before && sidePane(`Baseline: ${before.state}`, before, graded(before)),
    ];
  }
  return [
    pane("Input", valueView(input)),
    pane("Expected", (expected || !rubric) && valueView(expected), rubric && valueView({ rubric })),
    sidePane("Actual", now),
    before && sidePane(`Baseline: ${before.state}`, before),
  ];
}

function verdictCell(score) {
  if (!score) return element("td", "text");
  const failure = score.isLimit ? ["warn", "breach"] : ["bad", "fail"];
  const [tone, word] = score.passed ? ["good", "pass"] : score.passed === null ? ["", "n/a"] : failure;
  return element("td", `text ${tone}`, word, score.value !== null && ` ${inline(score.value)}`);
}

function scoresView({ now, before }) {
  if (!now.scores.length) return null;
  const headers = ["score", "verdict", before && "baseline", "expected", "actual", "why"];
  const shown = (value, score) => (value === null && score.expected === null ? "" : inline(value));
  const rows = now.scores.map((score) => element("tr", "",
    element("td", "text", score.key),
    verdictCell(score),
    before && verdictCell(before.scores.find((old) => old.key === score.key)),
    element("td", "text code", shown(score.expected, score)),
    element("td", "text code", shown(score.actual, score)),
    element("td", "text", score.reason),
  ));
  const head = element("tr", "", ...headers.map((text) => text && element("th", "text", text)));
  const table = element("table", "", element("thead", "", head), element("tbody", "", ...rows));
  return element("div", "scroll", table);
}

function runView(entry, open) {
  const run = parseRun(entry.line, exactly);
  const [state, ...marks] = entry.labels.map((label) => element("span", `badge ${label}`, label));
  const view = element("details", "run", element("summary", "",
    state,
    element("span", "name", element("b", "", entry.name), ...marks),
    element("span", "gist", gist(run).slice(0, 300)),
    element("span", "usage", usage(entry)),
  ));
  const fill = () => view.children.length > 1 || view.append(element("div", "detail",
    element("div", "panes", ...panes(run)),
    scoresView(run),
    Array.isArray(run.tags) && element("p", "note", `Tags: ${run.tags.join(", ")}`),
  ));
  view.addEventListener("toggle", fill);
  view.open = open;
  if (open) fill();
  return view;
}

const entries = byId("data").textContent.split("\n").filter(Boolean).map(indexRun);
let label = "all";
let page = 0;
let matching = [];

function showPage() {
  const start = page * PAGE_SIZE;
  const shown = matching.slice(start, start + PAGE_SIZE);
  byId("list").replaceChildren(...shown.map((entry, at) => runView(entry, at + start === 0)));
  byId("position").textContent = shown.length
    ? `${count(start + 1)} to ${count(start + shown.length)} of ${count(matching.length)}`
    : "No run matches";
  byId("previous").disabled = page === 0;
  byId("next").disabled = start + PAGE_SIZE >= matching.length;
}

function filter() {
  // The lines are searched as they are, so the words are spelled as JSON spells them.
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean)
    .map((word) => inline(word).slice(1, -1).replaceAll("<", "\\u003c"));
  const field = byId("field").value;
  matching = entries.filter((entry) => (label === "all" || entry.labels.includes(label))
    && (!field || entry.missed.includes(field))
    && words.every((word) => (entry.folded ??= entry.line.toLowerCase()).includes(word)));
  matching.sort(ORDERS[byId("order").value]);
  for (const button of byId("filters").children) {
    button.setAttribute("aria-pressed", button.value === label);
  }
  page = 0;
  showPage();
}

function tally(lists) {
  const counts = new Map();
  for (const key of lists.flat()) counts.set(key, (counts.get(key) ?? 0) + 1);
  return counts;
}

function addControls() {
  const labelled = tally(entries.map((entry) => entry.labels)).set("all", entries.length);
  for (const each of ["all", ...LABELS].filter((known) => labelled.has(known))) {
    const button = element("button", "", each, element("b", "", count(labelled.get(each))));
    button.value = each;
    button.addEventListener("click", () => { label = each; filter(); });
    byId("filters").append(button);
  }
  const missed = [...tally(entries.map((entry) => entry.missed))].sort((a, b) => b[1] - a[1]);
  for (const [key, runs] of missed.slice(0, 200)) {
    byId("field").add(new Option(visible(`Missed ${key.slice(0, 80)} (${count(runs)})`), key));
  }
  byId("field").hidden = !missed.length;
  for (const id of ["search", "field", "order"]) byId(id).addEventListener("input", filter);
  for (const [id, step] of [["previous", -1], ["next", 1]]) {
    byId(id).addEventListener("click", () => {
      page += step;
      showPage();
      byId("runs").scrollIntoView();
    });
  }
}

addControls();
filter();
