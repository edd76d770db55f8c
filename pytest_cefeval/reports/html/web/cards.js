// Draws the view model's cards. Their figures come worded, and their places as shares of 0 to 1.

/** A bar from 0 to 1, or a dot within its interval. */
function track(share, interval) {
  if (!interval) {
    return element("span.track", element("i.bar", { style: `width:${percent(share)}` }));
  }
  const [low, high] = interval;
  return element("span.track",
    element("i.range", { style: `left:${percent(low)};right:${percent(1 - high)}` }),
    element("i.dot", { style: `left:${percent(share)}` }));
}

/** `ticks` are pairs of a place and a label. */
function axis(ticks) {
  return element("div.axis", { "aria-hidden": "true" },
    ticks.map(([place, label]) => element("b", { style: `left:${percent(place)}` }, label)));
}

function tableCell({ text, tone, share, interval, runs }, isText) {
  if (share === null) {
    const style = `${isText ? "text" : ""} ${tone ?? ""}`;
    return element("td", { class: style }, runsLink(runs, text));
  }
  return element("td.gauge",
    element("div", track(share, interval), element("b", runsLink(runs, text))));
}

function tableCard(table) {
  const isText = (column) => column < table.textColumns;
  return card(table, grid(
    table.headers.map((text, column) => element("th", { class: isText(column) && "text" }, text)),
    table.rows.map((row) => row.map((cell, column) => tableCell(cell, isText(column)))),
    table.style,
  ));
}

/** A table whose cells are shaded by their share: a confusion matrix or a heat map. */
function matrixCard(matrix) {
  const texts = matrix.textColumns;
  const headers = matrix.headers.map((text, at) => element("th", { class: at < texts && "text" }, text));
  const rows = matrix.rows.map((cells) => cells.map(({ text, tone, share, runs }, at) => {
    if (at < texts) return element("th.text", { scope: "row" }, runsLink(runs, text));
    return element("td.shade", {
      class: tone,
      style: `--depth:${percent(share ?? 0)}`,
      title: `${cells[0].text}: ${matrix.headers[at]}`,
    }, runsLink(runs, text));
  }));
  return card(matrix, grid(headers, rows, "matrix"));
}

function histogramCard(histogram) {
  const bars = histogram.bars.map(({ share, title, runs }) => element(runs ? "a" : "span",
    { href: runs && addressOfRuns(runs), title },
    runs && element("i", { style: `height:${percent(share)}` })));
  return card(histogram, element("div.histogram", bars), axis(histogram.ticks));
}

function line(points) {
  const drawing = document.createElementNS("http://www.w3.org/2000/svg", "svg");
  const path = document.createElementNS(drawing.namespaceURI, "polyline");
  drawing.setAttribute("viewBox", "0 0 1 1");
  drawing.setAttribute("preserveAspectRatio", "none");
  drawing.setAttribute("class", points[0].style);
  path.setAttribute("points", points.map(({ x, y }) => `${x},${1 - y}`).join(" "));
  return fill(drawing, path);
}

function plotCard(plot) {
  const target = ({ runs, of }) => (of ? new Address("", { of }) : runs && addressOfRuns(runs));
  const rules = plot.yTicks.map(([place, label]) => (
    element("span.rule", { style: `bottom:${percent(place)}` }, element("b", label))
  ));
  const whiskers = plot.points.map(({ x, interval, style }) => interval && element("i.whisker", {
    class: style,
    style: `left:${percent(x)};bottom:${percent(interval[0])};top:${percent(1 - interval[1])}`,
  }));
  const marks = plot.points.map((point) => element("a.mark", {
    class: `${point.style} ${point.mark ? "" : "small"}`,
    href: target(point),
    title: point.title,
    // The same links are in the legend or the table beside the plot.
    tabindex: -1,
    style: `left:${percent(point.x)};bottom:${percent(point.y)}`,
  }, point.mark));
  const legend = plot.legend.map((entry) => element("li",
    element("b.mark", { class: `${entry.style} ${entry.mark ? "" : "small"}` }, entry.mark),
    element("span", runsLink(entry.runs, entry.title))));
  const lane = plot.lane && element("span.lane",
    { style: `left:${percent(plot.lane[0])}` }, element("b", plot.lane[1]));
  const lines = plot.joined && [...Map.groupBy(plot.points, (point) => point.series).values()];
  return card(plot,
    element("div.plot", rules, lane, lines && lines.map(line), whiskers, marks.reverse(),
      axis(plot.xTicks)),
    legend.length > 0 && element("ul.legend", legend));
}

const CARDS = { table: tableCard, matrix: matrixCard, histogram: histogramCard, plot: plotCard };

const cardsView = (cards) => element("div.cards", cards.map((each) => CARDS[each.kind](each)));
