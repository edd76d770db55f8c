// The view model's runs, and which of them an address selects.

// Also the order of "Worst first".
const LABELS = [
  ["change", "regressed"], ["outcome", "fault"], ["outcome", "error"], ["outcome", "timeout"],
  ["outcome", "missed"], ["flag", "flaky"], ["flag", "breach"], ["change", "fixed"],
  ["flag", "contended"], ["outcome", "unscored"], ["outcome", "passed"],
];

const largest = (runs, figure) => runs.reduce((most, run) => Math.max(most, run[figure] ?? -1), -1);
const worst = (runs) => runs.reduce((one, other) => (other.rank < one.rank ? other : one));
// Each gives the number by which a case's runs are sorted. Ties go by name.
const ORDERS = new Map([
  ["worst", (runs) => worst(runs).rank],
  ["name", () => 0],
  ["slowest", (runs) => -largest(runs, "ms")],
  ["costliest", (runs) => -largest(runs, "cost")],
]);

const readCase = ([id, input, expected, rubric, metadata, words]) => (
  { id, input, expected, rubric, metadata, words }
);
const readScore = ([name, verdict, value, expected, actual, reason]) => (
  { name, verdict, value, expected, actual, reason }
);

/** The texts and numbers in a value. Its keys and punctuation are not searched. */
function leaves(value) {
  if (value === null || value === undefined) return "";
  return typeof value === "object" ? Object.values(value).map(leaves).join("\n") : String(value);
}

class Runs {
  constructor({ experiments, facets, cases, rows }) {
    this.experiments = experiments;
    // Pairs of a key and a value. A run holds the numbers of those that it has.
    this.facets = facets;
    const known = cases.map(readCase);
    const ranks = facets.map(([key, value]) => {
      const rank = LABELS.findIndex((label) => label[0] === key && label[1] === value);
      return rank < 0 ? LABELS.length : rank;
    });
    this.all = rows.map((row, index) => {
      const [experiment, asked, repeat, has, ms, cost, usage, why, output, error, scores] = row;
      // The outcome is a run's first facet. It settles the order within a label.
      const rank = Math.min(...has.map((facet) => ranks[facet])) + ranks[has[0]] / 100;
      return {
        index, repeat, has, ms, cost, usage, why, output, error, scores, rank,
        experiment: experiments[experiment], case: known[asked], outcome: facets[has[0]][1],
      };
    });
    const byCase = Map.groupBy(this.all, (run) => run.case.id);
    this.byCase = new Map([...byCase].sort(([one], [other]) => byName(one, other)));
    // By run: the words of an output that was shortened, where the source has them.
    this.wholeOutputs = [];
  }

  values(run, key) {
    const own = run.has.map((facet) => this.facets[facet]);
    return own.filter((facet) => facet[0] === key).map((facet) => facet[1]);
  }

  text(run) {
    run.text ??= leaves([
      run.case, this.values(run, "tag"), run.output, run.error, this.wholeOutputs[run.index],
      run.scores.map((score) => readScore(score).reason),
    ]).toLowerCase();
    return run.text;
  }

  /** A test of whether a run passes the address's filters and search. */
  selector(address) {
    const filters = address.filters;
    const tests = [...filters].map(([key, values]) => {
      if (key === "case") return (run) => values.includes(run.case.id);
      if (key === "experiment") return (run) => values.includes(run.experiment.name);
      const fits = this.facets.map((facet) => facet[0] === key && values.includes(facet[1]));
      return (run) => run.has.some((facet) => fits[facet]);
    });
    // A baseline's runs are listed only when asked for; a removed case has no others.
    if (!filters.has("experiment") && !filters.has("change")) {
      tests.unshift((run) => run.experiment.listed);
    }
    tests.push(...searchWords(address).map((word) => (run) => this.text(run).includes(word)));
    return (run) => tests.every((test) => test(run));
  }

  /** For each case with a selected run, those runs, in the address's order. */
  select(address) {
    const isSelected = this.selector(address);
    const place = ORDERS.get(address.get("order")) ?? ORDERS.get("worst");
    return [...this.byCase.values()]
      .map((runs) => runs.filter(isSelected))
      .filter((runs) => runs.length)
      .map((runs) => ({ runs, place: place(runs) }))
      .sort((one, other) => one.place - other.place)
      .map(({ runs }) => runs);
  }

  /** For each value of `key`, the runs that choosing it would select. */
  choices(address, key) {
    const isSelected = this.selector(address.with({ [key]: null }));
    const found = new Map();
    for (const run of this.all.filter(isSelected)) {
      for (const facet of run.has) {
        if (this.facets[facet][0] !== key) continue;
        const value = this.facets[facet][1];
        if (!found.has(value)) found.set(value, []);
        found.get(value).push(run);
      }
    }
    return found;
  }
}
