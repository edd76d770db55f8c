// Draws the view that the address names, whenever it changes or a running experiment grows.

const embedded = document.getElementById("model").textContent;
const source = embedded ? new FileSource(embedded) : new ServerSource();
const main = document.querySelector("main");

const LEAST_REFRESH_MS = 2000;
// How far down each address was, for Back and Forward.
const scrolled = new Map();
let drawn = null;
let latestTurn = 0;
let refresh = null;

/** Yields what to show: a title, the content, and whether it may still grow. */
async function* screens(address, again) {
  if (source.isServed && !address.params.has("of")) {
    const store = await source.store(again);
    yield ["Experiments · cefeval", () => storeView(store, address), store.running];
    return;
  }
  for await (const page of source.pages(address, again)) {
    const screen = (view) => () => [headingView(page, address, source), view()];
    if (page.runs && address.get("q")) await source.loadWords(page);
    if (address.view !== "case" && address.view !== "runs") {
      yield [page.tabTitle, screen(() => overviewView(page, address)), page.running];
    } else if (!page.runs) {
      yield [page.tabTitle, screen(loadingView)];
    } else if (address.view === "runs") {
      yield [`Cases · ${page.tabTitle}`, screen(() => listView(page, address)), page.running];
    } else {
      const view = await caseView(page, address, source);
      yield [`${address.get("open")} · ${page.tabTitle}`, screen(() => view)];
    }
  }
}

/** Replaces the content, and puts the keyboard's focus and the scrolling where they belong. */
function draw(address, title, content) {
  const focused = document.activeElement.id;
  const previous = drawn;
  if (previous) scrolled.set(String(previous), scrollY);
  drawn = address;
  document.title = visible(title);
  fill(main, content());
  if (!previous) return;
  const place = (each) => `${each.fresh(each.view)} ${each.get("page")} ${each.get("open")}`;
  const moved = place(previous) !== place(address);
  scrollTo(0, scrolled.get(String(moved ? address : previous)) ?? 0);
  const target = document.getElementById(focused)
    ?? document.getElementById(`case:${previous.get("open")}`)
    ?? (moved && main.querySelector("h1"));
  if (target) target.focus({ preventScroll: true });
}

async function show(again = false) {
  const address = Address.current();
  const turn = ++latestTurn;
  const started = performance.now();
  clearTimeout(refresh);
  try {
    for await (const [title, content, growing] of screens(address, again)) {
      if (turn !== latestTurn) return;
      // An open menu would close under the reader's hand.
      if (!(again && document.activeElement.matches("select:focus"))) draw(address, title, content);
      // A large experiment is asked for less often, so that the server is mostly idle.
      const wait = Math.max(LEAST_REFRESH_MS, 3 * (performance.now() - started));
      clearTimeout(refresh);
      if (growing) refresh = setTimeout(() => requestAnimationFrame(() => show(true)), wait);
    }
  } catch (error) {
    if (turn !== latestTurn) return;
    draw(address, "cefeval", () => [
      element("p.alert.bad", { role: "alert" }, error.message),
      element("a", { href: "#/" }, "Back to the start"),
    ]);
  }
}

history.scrollRestoration = "manual";
addEventListener("hashchange", () => show());
// A link leads to the top of its view. Only Back and Forward return to where the reader was.
addEventListener("click", ({ target }) => scrolled.delete(target.closest("a")?.getAttribute("href")));
show();
