// One case: what was asked, all of its runs, and one run in full with another beside it.

const runName = (run) => `${run.experiment.name}.${run.repeat}`;

/** The run that the address shows, and the one beside it, which by default is the baseline's. */
function shownRuns(runs, address) {
  const own = runs.byCase.get(address.get("open")) ?? [];
  const named = (key) => own.find((run) => runName(run) === address.get(key));
  const selected = own.filter(runs.selector(address));
  const shown = named("run") ?? (own.length ? worst(selected.length ? selected : own) : null);
  if (!shown) return [];
  const others = own.filter((run) => run.experiment !== shown.experiment);
  const reference = others.filter((run) => run.experiment.isReference);
  const usual = reference.find((run) => run.repeat === shown.repeat) ?? reference[0];
  const beside = address.params.has("beside") ? named("beside") : usual;
  return beside && beside !== shown ? [shown, beside] : [shown];
}

/** A line for each experiment, with a link to each of its repeats. */
function runChooser(own, shown, address) {
  const lines = [...Map.groupBy(own, (run) => run.experiment)].map(([experiment, repeats]) => {
    const run = shown.find((each) => each.experiment === experiment) ?? worst(repeats);
    const links = repeats.map((each) => element("a.chip", {
      id: `run:${runName(each)}`,
      class: each.outcome,
      href: address.with({ run: runName(each) }),
      "aria-current": each === shown[0] && "true",
    }, repeats.length > 1 ? `${each.repeat}: ${each.outcome}` : each.outcome));
    const title = experiment.of
      ? element("a", { href: new Address("", { of: experiment.of }) }, experiment.title)
      : experiment.title;
    return element("li",
      element("span.name", element("b", title), element("small", experiment.started)),
      element("span.chips", repeats.length > 1 && tally(repeats), links),
      element("span.gist", element("span.why", run.why)),
      element("span.usage", run.usage));
  });
  return element("ul.chooser", lines);
}

function runTitle(run, own) {
  const repeated = own.some((each) => each.repeat > 1);
  return run.experiment.title + (repeated ? `, repeat ${run.repeat}` : "");
}

/** `detail` holds the whole record and the trace, where they are at hand. */
function runView(run, detail, own, elsewhere) {
  const { output, error, scores: rows } = detail ?? run;
  const scores = rows.map(readScore);
  const missed = scores.filter((score) => score.verdict === "fail").map((score) => score.name);
  return element("section.card.run",
    element("header", badge(run.outcome), element("h2", runTitle(run, own)),
      element("span.usage", run.usage)),
    error && pane(run.outcome, element("pre", { class: run.outcome }, error)),
    !(error && output === null) && pane("Output", valueView(output, missed)),
    scoresView(scores),
    detail ? traceView(detail) : note(elsewhere));
}

function askedView({ input, expected, rubric, metadata }) {
  const parts = { Input: input, Expected: expected, Rubric: rubric, Metadata: metadata };
  return element("div.panes", Object.entries(parts).map(([title, value]) => (
    value !== null && pane(title, valueView(value))
  )));
}

/** Back to the list, and on to the neighbours in it. */
function caseSteps(runs, address) {
  const list = address.with({ open: null, run: null, beside: null }, "runs");
  const ids = runs.select(list).map(([run]) => run.case.id);
  const at = ids.indexOf(address.get("open"));
  const to = (id) => at >= 0 && id !== undefined && list.with({ open: id }, "case");
  return element("nav.pager", { "aria-label": "Cases" },
    stepLink("previous", "Previous case", to(ids[at - 1])),
    element("a", { href: list }, at < 0
      ? "Back to the list"
      : `${number(at + 1)} of ${counted(ids.length, "case")}`),
    stepLink("next", "Next case", to(ids[at + 1])));
}

async function caseView({ runs, elsewhere }, address, source) {
  const shown = shownRuns(runs, address);
  if (!shown.length) return card({ title: `There is no run of ${address.get("open")}` });
  const details = await Promise.all(shown.map((run) => source.detail(run)));
  const [run, beside] = shown;
  const own = runs.byCase.get(run.case.id);
  const related = ["tag", "fixture", "contestant"].flatMap((key) => (
    runs.values(run, key).map((value) => (
      element("a.chip", { href: addressOfRuns({ [key]: value }) }, `${key} `, element("b", value))
    ))
  ));
  const isHistory = address.get("as") === "case";
  const history = run.experiment.of && !isHistory && element("a.button", {
    href: new Address("case", { of: run.experiment.of, as: "case", open: run.case.id }),
  }, "History of this case");
  const besideMenu = own.length > 1 && menu("beside", "Run to show beside", [
    ["none", "Nothing beside it"],
    ...own.filter((each) => each !== run)
      .map((each) => [runName(each), `Beside: ${runTitle(each, own)} (${each.outcome})`]),
  ]);
  if (besideMenu) besideMenu.value = beside ? runName(beside) : "none";
  return [
    !isHistory && caseSteps(runs, address),
    element("section.card.case",
      element("header", element("h2", run.case.id), marks(runs, [run]), history),
      !isHistory && related.length > 0 && element("div.chips", related),
      askedView(details[0]?.case ? readCase(details[0].case) : run.case),
      own.length > 1 && [runChooser(own, shown, address), element("div.controls", besideMenu)]),
    element("div.sides", shown.map((each, at) => runView(each, details[at], own, elsewhere))),
  ];
}
