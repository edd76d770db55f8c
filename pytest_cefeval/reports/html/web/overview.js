// A page's heading, and its first screen: the verdict, the figures, then the worst cases.

const WORST_SHOWN = 8;
const MOST_TILES_IN_A_ROW = 7;

function headingView(page, address, source) {
  const tab = (view, text, ...current) => element("a", {
    id: `tab:${text}`,
    href: address.fresh(view),
    "aria-current": [view, ...current].includes(address.view) && "page",
  }, text);
  return element("header.top",
    element("p.eyebrow", source.isServed
      ? [element("a", { href: "#/" }, "Experiments"), ` / ${page.kind}`]
      : `cefeval ${page.kind}`),
    element("h1", { tabindex: -1 }, page.title),
    element("ul.about", page.about.map(([name, value]) => (
      element("li", `${name} `, element("b", value))
    ))),
    address.get("as") !== "case" && element("nav.tabs", { "aria-label": "Views" },
      tab("", "Overview"), tab("runs", "Cases", "case")));
}

function movedView({ text, tone, runs, names, more }) {
  const links = names.map((name, at) => [at > 0 && ", ", runsLink({ case: name }, name)]);
  return element("li", element("b", { class: tone }, runsLink(runs, text)), " ", links, more);
}

function verdictView({ tone, title, sentences, moved, gauge }) {
  return element("section.verdict", { class: tone },
    element("div",
      element("h2", title),
      sentences.map((sentence) => element("p", sentence)),
      moved.length > 0 && element("ul.moved", moved.map(movedView))),
    gauge && element("figure",
      element("div", { class: gauge.aboutZero && "about-zero" }, track(gauge.share, gauge.interval)),
      axis(gauge.ticks),
      element("figcaption", gauge.caption)));
}

function tilesView(facts) {
  const columns = Math.ceil(facts.length / Math.ceil(facts.length / MOST_TILES_IN_A_ROW));
  return facts.length > 0 && element("dl.tiles", { style: `--columns:${columns}` },
    facts.map(({ label, value, detail, tone, runs }) => element("div",
      element("dt", label),
      element("dd.figure", { class: tone ?? (/^[a-z]/i.test(value) && "silent") },
        runsLink(runs, value)),
      element("dd", detail))));
}

function worstView(runs, address) {
  const list = address.fresh("runs");
  const cases = runs.select(list);
  return cases.length > 0 && card({ title: "Cases, worst first" },
    caseList(runs, cases.slice(0, WORST_SHOWN), list),
    element("a.button", { href: list }, `All ${counted(cases.length, "case")}`));
}

const loadingView = () => element("p.note.loading", { role: "status" }, "Reading the runs…");

function overviewView(page, address) {
  return [
    page.verdict && verdictView(page.verdict),
    page.alerts.map(({ text, tone }) => element("p.alert", { class: tone }, text)),
    tilesView(page.facts),
    cardsView(page.cards),
    page.runs ? worstView(page.runs, address) : loadingView(),
  ];
}
