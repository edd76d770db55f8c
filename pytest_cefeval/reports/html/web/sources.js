// Where the view model comes from: this file, or the server of `cefeval view`.

/** Keeps long whole numbers as they were written, where the browser can: doubles lose long ids. */
function parseExactly(text) {
  if (!JSON.rawJSON || !/[:,[]-?\d{16}/.test(text)) return JSON.parse(text);
  return JSON.parse(text, (key, value, { source }) => (
    Number.isInteger(value) && !Number.isSafeInteger(value) ? JSON.rawJSON(source) : value
  ));
}

function readPage(text) {
  const page = parseExactly(text);
  return { ...page, runs: page.runs && new Runs(page.runs) };
}

class FileSource {
  isServed = false;

  constructor(text) {
    this.held = readPage(text);
    for (const [index, { output }] of Object.entries(this.held.details)) {
      this.held.runs.wholeOutputs[index] = output;
    }
  }

  async* pages() {
    yield this.held;
  }

  detail(run) {
    return this.held.details[run.index];
  }

  loadWords() {}
}

class ServerSource {
  isServed = true;
  // The last page, so that moving about in it asks the server nothing.
  held = null;

  async text(path, params) {
    const reply = await fetch(`api/${path}?${new URLSearchParams(params)}`).catch(() => {
      throw new Error("The server does not answer. Is `cefeval view` still running?");
    });
    if (!reply.ok) throw new Error(await reply.text());
    return reply.text();
  }

  async store(again) {
    if (again || !this.listed) this.listed = JSON.parse(await this.text("store", { again }));
    return this.listed;
  }

  /** The first screen from the stored summary, if the runs are slow to come; then the whole page. */
  async* pages(address, again) {
    const { params } = address.fresh("");
    if (address.get("as") === "case") params.set("case", address.get("open"));
    const query = String(params);
    // Whatever was seen here may be newer than the list.
    this.listed = null;
    if (again || this.held?.query !== query) {
      const isNew = this.held?.query !== query;
      const summary = isNew && await this.text("summary", query);
      if (this.loading?.query !== query) {
        const text = this.text("page", query).finally(() => { this.loading = null; });
        this.loading = { query, page: text.then(readPage) };
      }
      const { page } = this.loading;
      const moment = new Promise((resolve) => { setTimeout(resolve, 150); });
      if (isNew && !await Promise.race([page, moment])) yield readPage(summary);
      this.held = Object.assign(await page, { query });
    }
    yield this.held;
  }

  async detail(run) {
    const params = { of: run.experiment.of, case: run.case.id, repeat: run.repeat };
    return parseExactly(await this.text("run", params));
  }

  async loadWords(page) {
    page.wordsLoaded ??= this.text("words", page.query).then((text) => {
      const byRun = new Map(JSON.parse(text).map(([of, id, repeat, words]) => (
        [`${of} ${id} ${repeat}`, words]
      )));
      page.runs.wholeOutputs = page.runs.all.map((run) => (
        byRun.get(`${run.experiment.of} ${run.case.id} ${run.repeat}`)
      ));
    });
    await page.wordsLoaded;
  }
}
