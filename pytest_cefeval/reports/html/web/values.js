// Inputs, outputs and scores.

const isObject = (value) => value?.constructor === Object;
const inline = (value) => JSON.stringify(value) ?? "";

const rounded = (value) => (
  typeof value === "number" && Math.abs(value) < 1000 ? String(+value.toPrecision(4)) : inline(value)
);

function pretty(value) {
  if (typeof value === "string") return value;
  return inline(value).length <= 48 ? inline(value) : JSON.stringify(value, null, 2);
}

/** Nested objects as dot paths, as expectations name them. A matcher stays whole. */
function flatten(object, prefix = "") {
  return Object.entries(object).flatMap(([key, value]) => {
    const keys = isObject(value) ? Object.keys(value) : [];
    const descend = keys.length && !keys[0].startsWith("$");
    return descend ? flatten(value, `${prefix}${key}.`) : [[prefix + key, value]];
  });
}

/** `missed` are the paths to mark. */
function valueView(value, missed = []) {
  if (value === null || value === undefined) return note("none");
  const fields = isObject(value) ? flatten(value) : [];
  if (!fields.length) return element("pre", pretty(value) || '""');
  const isMissed = (path) => missed.some((name) => `${path}.`.startsWith(`${name}.`));
  return element("dl.fields", fields.map(([path, item]) => element("div",
    element("dt", path),
    element("dd", { class: isMissed(path) && "bad" }, pretty(item) || '""'))));
}

function pane(title, ...content) {
  return element("div.pane", element("h3", title), element("div", { tabindex: 0 }, content));
}

function scoreView({ name, verdict, value, expected, actual, reason }) {
  const compared = expected !== null && verdict !== "pass";
  return element("li",
    verdict ? badge(verdict) : element("span.badge.unscored", value === null ? "n/a" : "value"),
    element("div",
      element("b", name),
      value !== null && element("span.value", { title: value }, rounded(value)),
      compared && element("p", "expected ", element("code", inline(expected)),
        ", got ", element("code", inline(actual))),
      reason && element("p.reason", reason)));
}

function scoresView(scores) {
  const failedFirst = Object.groupBy(scores, (score) => score.verdict === "fail");
  const sorted = [...(failedFirst.true ?? []), ...(failedFirst.false ?? [])];
  return scores.length > 0 && pane("Scores", element("ul.scores", sorted.map(scoreView)));
}
