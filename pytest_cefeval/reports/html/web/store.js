// The first screen of `cefeval view`: a store's experiments, and their scores and costs over time.

// The experiments that are ticked, which stay so across pages and searches.
const picked = new Set();

function compareLinks() {
  const to = (as) => picked.size > 1 && new Address("", [...picked].map((of) => ["of", of]))
    .with({ as });
  return [
    element("span.note", picked.size ? `${picked.size} picked` : "Pick two or more to compare"),
    stepLink("compare", "Compare", to(null)),
    stepLink("rank", "Rank", to("rivals")),
  ];
}

function experimentRow({ of, cells, remarks }, textColumns, actions) {
  const pick = ({ target }) => {
    picked[target.checked ? "add" : "delete"](of);
    fill(actions, compareLinks());
  };
  const [name, ...others] = cells;
  return [
    element("td", element("input", {
      id: `pick:${of}`,
      type: "checkbox",
      checked: picked.has(of) && "checked",
      "aria-label": `Pick ${name.text}`,
      onchange: pick,
    })),
    element("td.text.experiment",
      element("a", { id: `open:${of}`, href: new Address("", { of }) }, name.text),
      remarks.map((remark) => element("small", remark))),
    others.map((cell, at) => tableCell({ ...cell, runs: null }, at + 1 < textColumns)),
  ];
}

function storeView(store, address) {
  const chosen = address.get("dataset");
  const words = searchWords(address);
  const found = store.experiments.filter(({ dataset, cells, remarks }) => {
    const text = leaves([cells.map((cell) => cell.text), remarks]).toLowerCase();
    return (!chosen || dataset === chosen) && words.every((word) => text.includes(word));
  });
  const [shown, pager] = paged(found, "experiment");
  const actions = element("div.actions", compareLinks());
  const headers = ["", ...store.headers].map((text, column) => (
    element("th", { class: column <= store.textColumns && "text" }, text)
  ));
  const plotted = store.datasets.find(({ name }) => name === chosen) ?? store.datasets[0];
  return [
    element("header.top",
      element("p.eyebrow", "cefeval view"),
      element("h1", { tabindex: -1 }, "Experiments"),
      element("ul.about", element("li", "store ", element("b", store.location)))),
    store.alerts.map(({ text, tone }) => element("p.alert", { class: tone }, text)),
    store.datasets.length > 1 && element("div.chips", store.datasets.map(({ name, count }) => (
      element("a.chip", {
        id: `dataset:${name}`,
        href: address.with({ dataset: name === chosen ? null : name, page: null }),
        "aria-current": name === chosen && "true",
      }, element("b", name), " ", counted(count, "experiment"))
    ))),
    plotted && [
      cardsView(plotted.cards),
      card({},
        element("div.controls", searchBox("Search ids, notes and parameters"), actions),
        found.length
          ? grid(headers, shown.map((each) => experimentRow(each, store.textColumns, actions)), "store")
          : note("No experiment matches"),
        pager),
    ],
  ];
}
