// The list of cases, with its search and filters.

const FILTER_WORDS = new Map([
  ["passed", "passed"], ["failed", "failed"], ["unjudged", "no verdict on"], ["scored", "scored on"],
]);
// These are true of a case, not of one of its runs.
const CASE_LABELS = ["regressed", "fixed", "flaky"];
const MOST_OPTIONS = 200;

/** "2 of 3 passed" where a case ran more than once, or else its one outcome. */
function tally(runs) {
  const outcomes = new Set(runs.map((run) => run.outcome));
  if (runs.length === 1) return badge(runs[0].outcome);
  if (outcomes.size === 1 && outcomes.has("unscored")) {
    return element("span.badge.unscored", `${runs.length} unscored`);
  }
  const passed = runs.filter((run) => run.outcome === "passed").length;
  const style = passed === runs.length ? "passed" : passed ? "flaky" : "missed";
  return element("span.badge", { class: style }, `${passed} of ${runs.length} passed`);
}

/** The badges for what else is true of these runs. */
function marks(runs, own) {
  const words = own.flatMap((run) => [...runs.values(run, "change"), ...runs.values(run, "flag")]);
  return [...new Set(words)].map((word) => element("span.badge.outline", { class: word }, word));
}

function caseRow(runs, selected, address) {
  const run = worst(selected);
  const experiments = new Set(selected.map((each) => each.experiment));
  const repeats = runs.byCase.get(run.case.id).filter((each) => experiments.has(each.experiment));
  const href = address.with({ open: run.case.id }, "case");
  return element("li", element("a.row", { href, id: `case:${run.case.id}` },
    tally(repeats),
    element("span.name", element("b", run.case.id), marks(runs, selected)),
    element("span.gist",
      element("span.asked", leaves(run.case.input).slice(0, 300).replace(/\s*\n\s*/g, " · ")),
      run.why && element("span.why", run.why)),
    element("span.usage", run.usage)));
}

function caseList(runs, cases, address) {
  return element("ul.cases", cases.map((selected) => caseRow(runs, selected, address)));
}

function labelChips(runs, address) {
  const keys = new Set(LABELS.map(([key]) => key));
  const choices = new Map([...keys].map((key) => [key, runs.choices(address, key)]));
  return LABELS.map(([key, label]) => {
    const own = choices.get(key).get(label) ?? [];
    const chosen = address.params.getAll(key);
    const isOn = chosen.includes(label);
    const changed = isOn ? chosen.filter((each) => each !== label) : label;
    const count = CASE_LABELS.includes(label)
      ? counted(new Set(own.map((run) => run.case.id)).size, "case")
      : counted(own.length, "run");
    return (isOn || own.length > 0) && element("a.chip", {
      id: `${key}:${label}`,
      class: label,
      href: address.with({ [key]: changed, page: null }),
      "aria-current": isOn && "true",
    }, element("b", label), " ", count);
  });
}

/** The filters that came with a link. Each is removed by a click. */
function otherChips(address) {
  const hasChip = (key, value) => LABELS.some((label) => label[0] === key && label[1] === value);
  return [...address.filters]
    .filter(([key, values]) => !values.every((value) => hasChip(key, value)))
    .map(([key, values]) => element("a.chip", {
      href: address.with({ [key]: null, page: null }),
      title: "Remove this filter",
      "aria-current": "true",
    }, `${FILTER_WORDS.get(key) ?? key} `, element("b", values.join(" or ").slice(0, 200)), " ×"));
}

function facetMenu(runs, address, key, label, prefix) {
  const choices = runs.choices(address, key);
  const chosen = address.get(key);
  const commonest = [...choices.keys()]
    .sort((one, other) => choices.get(other).length - choices.get(one).length)
    .slice(0, MOST_OPTIONS);
  const options = [...new Set([...commonest, chosen ?? []].flat())].map((value) => (
    [value, `${prefix} ${value.slice(0, 60)} (${counted(choices.get(value)?.length ?? 0, "run")})`]
  ));
  return options.length > 0 && menu(key, label, [["", label], ...options]);
}

function listView({ runs, searchNote }, address) {
  const cases = runs.select(address);
  const [shown, pager] = paged(cases, "case");
  const runCount = cases.reduce((sum, selected) => sum + selected.length, 0);
  const found = `${counted(runCount, "run")} of ${counted(cases.length, "case")}`;
  return card({ note: address.get("q") && searchNote },
    element("div.controls",
      searchBox("Search ids, tags, inputs, outputs and reasons"),
      facetMenu(runs, address, "failed", "Any score", "Failed"),
      facetMenu(runs, address, "tag", "Any tag", "Tag"),
      menu("order", "Order", [
        ["", "Worst first"], ["name", "By name"],
        ["slowest", "Slowest first"], ["costliest", "Costliest first"],
      ])),
    element("div.chips", { role: "group", "aria-label": "Filters" },
      otherChips(address), labelChips(runs, address)),
    element("h2", { id: "found", "aria-live": "polite" }, runCount ? found : "No run matches"),
    caseList(runs, shown, address),
    pager);
}
