// Everything that a view shows is in its address: `#/runs?outcome=missed&q=refund&page=2`.

// Which experiments a served page is of.
const SUBJECT_KEYS = ["of", "as"];
// Every other key is a filter: a facet that a run must have.
const VIEW_KEYS = [...SUBJECT_KEYS, "q", "order", "page", "open", "run", "beside"];

class Address {
  constructor(view, params) {
    this.view = view;
    this.params = new URLSearchParams(params);
  }

  static current() {
    const [, view = "", query = ""] = location.hash.match(/^#\/(\w*)\??(.*)$/s) ?? [];
    return new Address(view, query);
  }

  get(key) {
    return this.params.get(key);
  }

  /** A copy with these keys replaced, each by a value, a list of values or nothing. */
  with(changes, view = this.view) {
    const changed = new Address(view, this.params);
    for (const [key, values] of Object.entries(changes)) {
      changed.params.delete(key);
      for (const value of [values ?? []].flat()) changed.params.append(key, value);
    }
    return changed;
  }

  /** Another view of the same experiments, with nothing chosen in it. */
  fresh(view) {
    return new Address(view, [...this.params].filter(([key]) => SUBJECT_KEYS.includes(key)));
  }

  /** Each filter's key, and the values of which a run must have one. */
  get filters() {
    const keys = [...this.params.keys()].filter((key) => !VIEW_KEYS.includes(key));
    return new Map(keys.map((key) => [key, this.params.getAll(key)]));
  }

  toString() {
    const query = String(this.params).replaceAll("%2F", "/");
    return `#/${this.view}${query && "?"}${query}`;
  }

  go({ replace = false } = {}) {
    if (replace) location.replace(this);
    else location.assign(this);
  }
}

/** Where the runs that the view model names as `runs` are shown. One case opens at once. */
function addressOfRuns(runs) {
  const { case: caseId, ...others } = runs;
  const here = Address.current();
  if (typeof caseId === "string") return here.fresh("case").with({ ...others, open: caseId });
  return here.fresh("runs").with(runs);
}

/** A link to the runs that something counts; if it counts none, the bare content. */
function runsLink(runs, ...content) {
  return runs ? element("a", { href: addressOfRuns(runs) }, content) : content;
}

/** A search box that keeps its words in the address. A whole search is one step for Back. */
function searchBox(placeholder) {
  const search = ({ target }) => {
    const here = Address.current();
    here.with({ q: target.value || null, page: null }).go({ replace: here.params.has("q") });
  };
  // The box that is being typed in is kept, and with it the caret and any letters typed since.
  const inUse = document.activeElement.id === "search" && document.activeElement;
  const box = inUse || element("input", {
    id: "search", type: "search", placeholder, "aria-label": "Search", oninput: search,
  });
  box.value = Address.current().get("q") ?? "";
  return box;
}

const searchWords = (address) => (address.get("q") ?? "").toLowerCase().match(/\S+/g) ?? [];

/** A menu for one key of the address. `options` are pairs of a value and its text. */
function menu(key, label, options) {
  const choose = ({ target }) => {
    Address.current().with({ [key]: target.value || null, page: null }).go();
  };
  const chosen = Address.current().get(key);
  return element("select", { id: key, "aria-label": label, onchange: choose },
    options.map(([value, text]) => (
      Object.assign(element("option", text), { value, selected: value === chosen })
    )));
}

/** A link that stays focusable when there is nowhere left to go, so that focus is not lost. */
function stepLink(id, text, address) {
  const href = address || Address.current();
  return element("a.button", { id, href, "aria-disabled": !address && "true" }, text);
}

const PAGE_SIZE = 50;

/** The items on the address's page, and the controls that lead to the other pages. */
function paged(items, noun) {
  const here = Address.current();
  const last = Math.max(1, Math.ceil(items.length / PAGE_SIZE));
  const page = Math.min(last, Math.max(1, parseInt(here.get("page")) || 1));
  const start = (page - 1) * PAGE_SIZE;
  const shown = items.slice(start, start + PAGE_SIZE);
  const position = `${number(start + 1)} to ${number(start + shown.length)}`;
  const pager = last > 1 && element("nav.pager", { "aria-label": "Pages" },
    stepLink("previous", "Previous", page > 1 && here.with({ page: page - 1 })),
    element("output", { id: "position" }, `${position} of ${counted(items.length, noun)}`),
    stepLink("next", "Next", page < last && here.with({ page: page + 1 })));
  return [shown, pager];
}
